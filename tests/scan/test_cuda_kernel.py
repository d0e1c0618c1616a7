"""NVRTC compiles the fused kernel, which needs no GPU. tests/scan/fused_test.cpp runs its code."""

import ctypes
import os
import site
from pathlib import Path

import pytest
import torch

from forks import forked
from torchtap._adapter.loading import import_torch, load_adapter
from torchtap._adapter.sources import RECORDER

ELF = b"\x7fELF"


def find_nvrtc():
    """The recorder must find a CUDA build's own, which older ones reach only with a driver."""
    if torch.version.cuda and (
        torch.cuda.is_available() or hasattr(ctypes.CDLL("libtorch_cuda.so"), "nvrtcVersion")
    ):
        return None
    packages = map(Path, site.getsitepackages())
    library = max(path for folder in packages for path in folder.glob("nvidia/*/lib/libnvrtc.so.*"))
    return ctypes.CDLL(library)._handle


def compile_for(capability):
    """Returns the file that the code is kept in."""
    recorder = load_adapter(RECORDER, import_torch())
    recorder.torchtap_set_kernel_cache(os.fsencode(Path("cache").absolute()))
    recorder.torchtap_compile_kernel.restype = ctypes.c_char_p
    size = ctypes.c_size_t()
    nvrtc = ctypes.c_void_p(find_nvrtc())
    if failure := recorder.torchtap_compile_kernel(nvrtc, capability, ctypes.byref(size)):
        raise RuntimeError(failure.decode())
    (file,) = Path("cache").glob(f"sm_{capability}-*")
    assert file.stat().st_size == size.value + 8
    return file


@pytest.mark.parametrize("capability", [80, 90])
@forked
def test_it_compiles_to_a_cubin(capability):
    code = compile_for(capability).read_bytes()
    assert (code[:4], b"torchtap_summarise" in code) == (ELF, True)


@forked
def test_a_gpu_newer_than_nvrtc_gets_ptx_and_the_cache_is_used_unless_damaged():
    file = compile_for(990)
    code, made = file.read_bytes(), file.stat().st_ino
    assert b".entry torchtap_summarise" in code
    assert compile_for(990).stat().st_ino == made
    file.write_bytes(code[:1000] + code[1001:])
    assert compile_for(990).read_bytes() == code


@forked
def test_a_gpu_that_is_too_old_gives_nvrtcs_reason():
    with pytest.raises(RuntimeError, match=r"NVRTC cannot compile the kernel: .*architecture"):
        compile_for(20)
