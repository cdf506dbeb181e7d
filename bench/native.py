"""Calls that a loop in C repeats, so that Python's overhead is not in their time."""

import ctypes
import functools
from dataclasses import dataclass

from kernels import ROOT


@functools.cache
def peers() -> ctypes.CDLL:
    library = ctypes.CDLL(str(ROOT / "out/bench/peers.so"))
    for name in ("new_product", "new_convolution", "pthreadpool_create"):
        getattr(library, name).restype = ctypes.c_void_p
    return library


@dataclass
class Native:
    function: ctypes._CFuncPtr
    argument: object

    def __call__(self) -> None:
        self.function(self.argument)

    def repeat(self, count: int) -> None:
        peers().repeat(self.function, self.argument, ctypes.c_long(count))


def native(call: functools.partial) -> Native:
    return Native(call.func, *call.args)


def address(tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())
