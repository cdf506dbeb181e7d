"""Calls libopforge on NumPy arrays, which it reads and writes where they lie. Usage: from_numpy.py [LIBRARY]"""

import ctypes
import sys

import numpy

# In the order of opf_element.
ELEMENTS = [numpy.dtype(name) for name in ("f4", "f8", "f2", "i8", "i4", "i1", "u1", "?")]
RANK_LIMIT = 8


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * RANK_LIMIT),
        ("storage", ctypes.c_void_p),
        ("generation", ctypes.c_uint32),
        ("is_result", ctypes.c_bool),
    )


class DenseOptions(ctypes.Structure):
    _fields_ = (("activation", ctypes.c_char_p),)


library = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libopforge.so.0")
library.opf_context_new.restype, library.opf_message.restype = ctypes.c_void_p, ctypes.c_char_p
context = ctypes.c_void_p(library.opf_context_new(None))


def wrap(array: numpy.ndarray) -> Tensor:
    if not (array.flags.c_contiguous and array.flags.aligned) or array.dtype not in ELEMENTS:
        raise ValueError("the library needs a dense, row-major array of one of its types")
    return Tensor(array.ctypes.data, ELEMENTS.index(array.dtype), array.ndim, array.shape)


def call(name: str, *arguments: numpy.ndarray | ctypes.Structure | None) -> None:
    """The arguments are those of the function in opforge.h, after the context."""
    structures = [wrap(given) if isinstance(given, numpy.ndarray) else given for given in arguments]
    if getattr(library, f"opf_{name}")(context, *(given and ctypes.byref(given) for given in structures)):
        raise RuntimeError(library.opf_message(context).decode())


def main() -> None:
    draw = numpy.random.default_rng(1)
    x, w, b, grad_y = (draw.standard_normal(shape, "f4") for shape in ((64, 300), (300, 100), 100, (64, 100)))
    y, grad_w, with_relu = numpy.empty_like(grad_y), numpy.empty_like(w), DenseOptions(b"relu")

    call("dense", x, w, b, with_relu, y)
    numpy.testing.assert_allclose(y, numpy.maximum(x @ w + b, 0), atol=1e-4)

    call("dense_backward", x, w, b, with_relu, y, grad_y, None, grad_w, None)
    numpy.testing.assert_allclose(grad_w, x.T @ (grad_y * (y > 0)), atol=1e-4)

    # An output may be the input, here a view of some rows.
    wanted = numpy.concatenate([numpy.tanh(x[:8]), x[8:]])
    call("tanh", x[:8], x[:8])
    numpy.testing.assert_allclose(x, wanted, atol=1e-6)
    print("A dense layer, its gradient and a tanh in place agree with NumPy.")

    try:
        call("add", x, w, y)
    except RuntimeError as refusal:
        print(f"A mistake is refused: {refusal}")
    library.opf_context_free(context)


if __name__ == "__main__":
    main()
