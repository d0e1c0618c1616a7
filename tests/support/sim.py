"""Importing this registers the test accelerator, "sim", whose sources are in device/.

It gives the CPU's results, but behaves as a GPU does: work runs later, on streams, in memory that
the host cannot read. A device cannot be unregistered, so only a test's subprocess may import this,
and it must do so before its first backward pass, when autograd starts its device threads.

Two environment variables make the device worse:
  SIM_LACKS  Operators that raise NotImplementedError, with commas: `aten::arange.start_out`.
             `float64` among them makes every allocation of that dtype raise, and
             `statistics` takes those from its allocator.
  SIM_WRONG  An operator whose first result is off by one in its first element.
Either also takes `torchtap::launch_summaries`, the fused kernel for summaries.
"""

import atexit
import contextlib
import ctypes
import types
from collections import Counter
from dataclasses import dataclass, field

import torch

import sim_build

_library = ctypes.CDLL(str(sim_build.library()))
for _name in ("sim_register", "sim_write", "sim_synchronize", "sim_counts"):
    getattr(_library, _name).restype = ctypes.c_char_p
_library.sim_current_stream.restype = ctypes.c_int64


@dataclass(frozen=True)
class Counts:
    # Kernels, which include copies within the device.
    launches: int = 0
    # Copies between the host and the device, and those of them that waited.
    copies: int = 0
    blocking_copies: int = 0
    event_records: int = 0
    # Times that a stream was told to wait for an event, which does not stop the host.
    event_blocks: int = 0
    # Waits of the host for a stream or an event, even if there was no work to wait for. A blocking
    # copy has one, and so has an operator such as item or nonzero.
    waits: int = 0
    device_synchronizes: int = 0
    # Launches by name, such as "aten::add.Tensor".
    operators: Counter = field(default_factory=Counter)


def _check(error):
    if error is not None:
        raise RuntimeError(error.decode())


def counts():
    """What all threads have asked of the device since `reset_counts`."""
    tallies = {"counter": Counter(), "launch": Counter()}
    for line in _library.sim_counts().decode().splitlines():
        kind, _, rest = line.partition(" ")
        name, _, times = rest.rpartition(" ")
        tallies[kind][name] = int(times)
    return Counts(tallies["launch"].total(), **tallies["counter"], operators=tallies["launch"])


def reset_counts():
    _library.sim_reset_counts()


def synchronize():
    """Waits for all streams. Unlike torch.accelerator.synchronize(), this is not counted."""
    _check(_library.sim_synchronize())


@contextlib.contextmanager
def held():
    """No stream runs anything until the block ends.

    If this thread waits for unfinished work, the wait raises. Other threads, autograd's among
    them, wait until the block ends.
    """
    _library.sim_add_hold()
    try:
        yield
    finally:
        _library.sim_remove_hold()


@contextlib.contextmanager
def capturing():
    """The current stream says that it is capturing a graph. It still runs its work."""
    stream = ctypes.c_int64(_library.sim_current_stream())
    _library.sim_set_capturing(stream, True)
    try:
        yield
    finally:
        _library.sim_set_capturing(stream, False)


def write(tensor, offset, values):
    """Queues a kernel that writes float32 values, `offset` elements after the tensor's first.

    Like a C++ extension's kernel, it calls no operator and leaves the version counter alone.
    """
    array = (ctypes.c_float * len(values))(*values)
    impl = ctypes.c_void_p(tensor._cdata)
    _check(_library.sim_write(impl, ctypes.c_int64(offset), array, ctypes.c_int64(len(array))))


def _device_module():
    """What torch expects to find as `torch.sim`."""
    module = types.ModuleType("torch.sim")
    module.is_available = module.is_initialized = lambda: True
    module.device_count = lambda: 1
    module.current_device = lambda: 0
    module.device = lambda device: contextlib.nullcontext()
    module.synchronize = torch.accelerator.synchronize
    module.current_stream = torch.accelerator.current_stream
    module.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    # The device draws from the CPU's generator, which torch.manual_seed seeds anyway.
    module._is_in_bad_fork = lambda: False
    module.manual_seed_all = lambda seed: None
    module.get_rng_state = lambda device=None: torch.get_rng_state()
    module.set_rng_state = lambda state, device=None: torch.set_rng_state(state)
    return module


torch.utils.rename_privateuse1_backend("sim")
torch._register_device_module("sim", _device_module())
_check(_library.sim_register())
atexit.register(_library.sim_drain)
