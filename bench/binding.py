"""Runs LuaJIT within this process, so that the binding is timed on the same tensors as everything else."""

import ctypes
import functools
from ctypes import c_char_p, c_void_p

from kernels import ROOT


@functools.cache
def opened() -> tuple[ctypes.CDLL, c_void_p]:
    luajit = ctypes.CDLL("libluajit-5.1.so.2")
    luajit.luaL_newstate.restype, luajit.lua_tolstring.restype = c_void_p, c_char_p
    state = c_void_p(luajit.luaL_newstate())
    luajit.luaL_openlibs(state)
    return luajit, state


def run(source: str) -> None:
    luajit, state = opened()
    if luajit.luaL_loadstring(state, source.encode()) or luajit.lua_pcall(state, 0, 0, 0):
        raise RuntimeError(luajit.lua_tolstring(state, -1, None).decode())


class InLuaJIT:
    """The last of some requests, through the binding. Only the newest of these can be called."""

    def __init__(self, result_count: int, *requests):
        self.requests = requests
        addresses = ", ".join(f"{ctypes.addressof(request)}ULL" for request in requests)
        run(f"package.path = [[{ROOT}/out/lib/?.lua;{ROOT}/bench/?.lua]]")
        run(f"timed = require('binding')({result_count}, {addresses})")

    def __call__(self) -> None:
        self.repeat(1)

    def repeat(self, count: int) -> None:
        run(f"timed({count})")
