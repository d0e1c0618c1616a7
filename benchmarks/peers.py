"""The ways to watch a program. Each is a function from a scratch folder to a context manager."""

import contextlib
import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import torch
from torch.utils._debug_mode import DebugMode
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap
from text_mode import TextMode
from torchtap._adapter import compiler
from torchtap._adapter.torch_install import find_torch


@functools.cache
def _floor_library():
    install = find_torch()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "floor.so")
        source = Path(__file__).with_name("floor.cpp")
        command = compiler.compile_command(compiler.find_compiler(), install)
        subprocess.run([*command, source, "-o", output, *compiler.link_flags(install)], check=True)
        library = ctypes.CDLL(str(output))
    library.floor_start.restype = ctypes.c_uint64
    library.floor_stop.argtypes = (ctypes.c_uint64,)
    return library


@contextlib.contextmanager
def floor(_):
    handle = _floor_library().floor_start()
    try:
        yield
    finally:
        _floor_library().floor_stop(handle)


class _IdleMode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


def profiler(_):
    activities = [torch.profiler.ProfilerActivity.CPU]
    return torch.profiler.profile(activities=activities, record_shapes=True, with_stack=True)


def profiler_with_memory(_):
    activities = [torch.profiler.ProfilerActivity.CPU]
    return torch.profiler.profile(activities=activities, profile_memory=True, with_stack=True)


@contextlib.contextmanager
def execution_trace(scratch):
    observer = torch.profiler.ExecutionTraceObserver()
    observer.register_callback(str(scratch / "execution.json"))
    observer.start()
    try:
        yield
    finally:
        observer.stop()
        observer.unregister_callback()


@contextlib.contextmanager
def debug_mode_hashes(_):
    with DebugMode(record_ids=True), DebugMode.log_tensor_hashes():
        yield


PEERS = {
    "bare": lambda _: contextlib.nullcontext(),
    "floor": floor,
    "torchtap": lambda scratch: torchtap.record(scratch / "benchmark.ttap", force=True),
    "torchtap values": lambda scratch: torchtap.record(
        scratch / "benchmark.ttap", values=True, force=True
    ),
    "torchtap memory": lambda scratch: torchtap.record(
        scratch / "benchmark.ttap", memory=True, force=True
    ),
    "idle mode": lambda _: _IdleMode(),
    "profiler": profiler,
    "profiler memory": profiler_with_memory,
    "execution trace": execution_trace,
    "logging mode": lambda _: TextMode(),
    "DebugMode hashes": debug_mode_hashes,
    "DebugMode stacks": lambda _: DebugMode(
        record_ids=True, record_nn_module=True, record_stack_trace=True
    ),
}
