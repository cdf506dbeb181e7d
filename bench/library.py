"""Calls libopforge on PyTorch tensors, through its requests."""

import contextlib
import ctypes
import functools
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_void_p

import torch
from binding import InLuaJIT
from kernels import ROOT, TYPES

ELEMENTS = [TYPES[name] for name in ("f32", "f64", "f16", "i64", "i32", "i8", "u8", "bool")]
SINGLE, LISTED = [c_int64, c_double, c_bool, c_char_p], [c_int64, c_double, c_char_p]


def structure(**members):
    return type("Structure", (Structure,), {"_fields_": list(members.items())})


Tensor = structure(data=c_void_p, type=c_int, rank=c_int, shape=c_int64 * 8, storage=c_void_p, age=c_uint32, own=c_bool)
Attribute = structure(name=c_char_p, kind=c_int, offset=c_size_t, unset=c_bool, required=c_bool, choices=c_void_p)
Items = structure(at=c_void_p, count=c_int)
Op = structure(
    name=c_char_p,
    input_count=c_int,
    inputs=POINTER(c_char_p),
    result_count=c_int,
    attribute_count=c_int,
    attributes=POINTER(Attribute),
    options_size=c_size_t,
    defaults=c_void_p,
)
Request = structure(
    op=POINTER(Op),
    options=c_void_p,
    is_backward=c_bool,
    source_count=c_int,
    target_count=c_int,
    sources=POINTER(POINTER(Tensor)),
    targets=POINTER(POINTER(Tensor)),
)


@functools.cache
def opened() -> tuple[ctypes.CDLL, c_void_p]:
    library = ctypes.CDLL(str(ROOT / "out/lib/libopforge.so"))
    library.opf_context_new.restype, library.opf_message.restype = c_void_p, c_char_p
    library.opf_op_named.restype = POINTER(Op)
    for name in ("graph_new", "variable", "graph_apply", "eval"):
        getattr(library, f"opf_{name}").restype = c_void_p
    return library, c_void_p(library.opf_context_new(None))


def wrapped(tensors: list):
    def one(tensor):
        shape = (c_int64 * 8)(*tensor.shape)
        return ctypes.pointer(Tensor(tensor.data_ptr(), ELEMENTS.index(tensor.dtype), tensor.dim(), shape))

    return (POINTER(Tensor) * len(tensors))(*(None if tensor is None else one(tensor) for tensor in tensors))


class Call:
    """A case as one call, which writes into tensors of the caller's."""

    def __init__(self, case: dict, inputs: dict, result_count: int):
        self.library, self.context = opened()
        self.op = self.library.opf_op_named(case["op"].encode())
        op, self.held = self.op.contents, []
        names = {case["op"]: lambda *positional, **keywords: (list(positional), keywords), **case["sizes"], **inputs}
        positional, keywords = eval(case["call"], names)
        count = len(positional) if op.input_count < 0 else op.input_count
        attributes = {attribute.name.decode(): attribute for attribute in op.attributes[: op.attribute_count]}
        keywords |= dict(zip(attributes, positional[count:]))
        given = positional[:count] + [keywords.pop(name.decode(), None) for name in op.inputs[len(positional) : count]]
        self.inputs = [x if x is None or torch.is_tensor(x) else self.literal(x, given) for x in given]
        self.options = ctypes.create_string_buffer(ctypes.string_at(op.defaults or b"", op.options_size))
        for name, value in keywords.items():
            self.set_option(attributes[name], value)
        # As in a graph, the backward pass gets the mask or the indices that it would otherwise have to compute again.
        result_count = op.result_count if case["op"] in ("dropout", "topk") else result_count
        shapes = [Tensor() for _ in range(result_count)]
        request = self.request(False, self.inputs, [])
        request.target_count, request.targets = (
            result_count,
            (POINTER(Tensor) * result_count)(*map(ctypes.pointer, shapes)),
        )
        self.check(self.library.opf_infer(self.context, byref(request)))
        self.results = [torch.zeros(y.shape[: y.rank], dtype=ELEMENTS[y.type]) for y in shapes]
        self.requests = []
        self.forward = self.entry(False, self.inputs, self.results)

    @staticmethod
    def literal(value, inputs: list) -> torch.Tensor:
        typed = [x.dtype for x in inputs if torch.is_tensor(x) and x.dtype != torch.bool]
        is_own = (
            isinstance(value, list) or not typed or isinstance(value, int) and any(isinstance(x, float) for x in inputs)
        )
        return torch.tensor(value, dtype=None if is_own else typed[0])

    def set_option(self, attribute, value) -> None:
        encoded = [x.encode() if isinstance(x, str) else x for x in (value if isinstance(value, list) else [value])]
        if attribute.kind < len(SINGLE):
            member = SINGLE[attribute.kind](*encoded)
        else:
            self.held.append((LISTED[attribute.kind - len(SINGLE)] * len(encoded))(*encoded))
            member = Items(ctypes.addressof(self.held[-1]), len(encoded))
        self.held.append(member)
        ctypes.memmove(byref(self.options, attribute.offset), byref(member), ctypes.sizeof(member))

    def request(self, is_backward: bool, sources: list, targets: list):
        options = ctypes.addressof(self.options)
        return Request(self.op, options, is_backward, len(sources), len(targets), wrapped(sources), wrapped(targets))

    def entry(self, is_backward: bool, sources: list, targets: list):
        self.held += sources + targets
        self.requests.append(self.request(is_backward, sources, targets))
        return functools.partial(self.library.opf_apply, self.context, byref(self.requests[-1]))

    def backward(self, seeds: list, wanted: list):
        """`wanted` has the inputs whose gradients it computes. They go to `gradients`."""
        self.gradients = [torch.zeros_like(x) if any(x is other for other in wanted) else None for x in self.inputs]
        remaining = iter(seeds)
        seeds = [next(remaining, None) if y.is_floating_point() else None for y in self.results]
        # Like autograd and generated code, it starts from what the forward pass saved.
        self.saved = Tensor()
        saving = functools.partial(self.library.opf_saving, self.context, byref(self.saved))
        backward = self.entry(True, self.inputs + self.results + seeds, self.gradients)

        def with_saved(entry=backward) -> int:
            saving()
            return entry()

        self.check(with_saved(self.forward))
        return with_saved

    def in_luajit(self) -> InLuaJIT:
        """The pass that was made last."""
        return InLuaJIT(len(self.results), *self.requests)

    @contextlib.contextmanager
    def as_node(self, seeds: list | None = None):
        """The forward pass in a graph whose inputs are variables; or, with a seed, the backward one.

        A graph takes one seed, so there is none for an op with several.
        """
        library = self.library
        graph = c_void_p(library.opf_graph_new(self.context))
        wanted = [bool(seeds) and self.gradients[position] is not None for position in range(len(self.inputs))]
        variables = [
            library.opf_variable(graph, b"x", x, is_wanted) if x else None
            for x, is_wanted in zip(wrapped(self.inputs), wanted)
        ]
        inputs = (c_void_p * len(variables))(*variables)
        node = c_void_p(library.opf_graph_apply(graph, self.op, len(inputs), inputs, self.options))
        for position in range(1, len(self.results)):
            library.opf_node_result(node, position)
        self.check(library.opf_graph_status(graph) or not library.opf_eval(node, True))
        if not seeds:
            yield functools.partial(library.opf_eval, node, True)
        elif len(seeds) == 1:
            backward = functools.partial(library.opf_backward, node, wrapped(seeds)[0])
            self.check(backward())
            yield backward
        else:
            yield None
        library.opf_graph_free(graph)

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.library.opf_message(self.context).decode())
