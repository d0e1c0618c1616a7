"""Builds and enters the pass-through mode of native_mode.cpp."""

import contextlib
import ctypes
import subprocess
from pathlib import Path

import torch  # noqa: F401  (The extension binds to the libtorch in memory.)

import torchtap
from torchtap._adapter.compiler import find_compiler

SOURCE = Path(__file__).with_suffix(".cpp")


def build(output, source=SOURCE, optimisation="-O2"):
    compile_flags, link_flags = torchtap.extension_flags()
    command = [*find_compiler(), optimisation, "-fPIC", *compile_flags, source, "-o", output]
    subprocess.run([*command, *link_flags], check=True)
    return output


def load(path):
    library = ctypes.CDLL(str(path))
    library.pass_through_enter.restype = ctypes.c_void_p
    library.pass_through_leave.argtypes = (ctypes.c_void_p,)
    library.pass_through_calls.restype = ctypes.c_uint64
    return library


@contextlib.contextmanager
def pass_through(library):
    scope = library.pass_through_enter()
    try:
        yield
    finally:
        library.pass_through_leave(scope)
