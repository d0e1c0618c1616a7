"""Importing this registers "few", the real backend with seven kernels in few_kernels.cpp.

A device cannot be unregistered, so only a test's subprocess may import this.
"""

import collections
import ctypes
import types
from pathlib import Path

import torch

import sim_build

_library = ctypes.CDLL(str(sim_build.build("few", [Path(__file__).with_suffix(".cpp")])))
_library.few_kernels_take_reached.restype = ctypes.c_char_p

_module = types.ModuleType("torch.few")
_module.is_available = lambda: True
_module.device_count = lambda: 1
_module.current_device = lambda: 0
_module._is_in_bad_fork = lambda: False
_module.manual_seed_all = lambda seed: None
_module.get_amp_supported_dtype = list
torch.utils.rename_privateuse1_backend("few")
torch._register_device_module("few", _module)
_library.few_kernels_register()
torch.autograd.set_multithreading_enabled(False)

add_fallback = _library.few_kernels_add_fallback
add_convolution = _library.few_kernels_add_convolution


def add_kernel(name):
    """Gives the backend a kernel of its own, which computes on the CPU."""
    _library.few_kernels_add_kernel(name.encode())


def take_reached():
    """Counts the calls that went to the fallback or to `add_convolution`'s kernels, and resets."""
    return collections.Counter(_library.few_kernels_take_reached().decode().split())
