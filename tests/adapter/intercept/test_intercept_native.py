"""The C++ API from an extension, in a Python process."""

import ctypes
import fcntl
import os
from pathlib import Path

import pytest
import torch
from intercept_sweep import sweep
from torch.fx.experimental.proxy_tensor import make_fx

import native_mode
import torchtap
from commands import ROOT, python

HERE = Path(__file__).parent
# Quick programs that a TorchDispatchMode is apt to disturb.
QUICK_PROGRAMS = ("as_subclass", "complex_pinv", "gradient_buffer", "own_dispatch", "prod_cumprod")


@pytest.fixture(scope="session")
def extension_path(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with (folder / "extension.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path := folder / "extension.so").exists():
            native_mode.build(path, HERE / "extension.cpp", "-O0")
    return path


@pytest.fixture(scope="session")
def extension(extension_path):
    return native_mode.load(extension_path)


@pytest.mark.usefixtures("own_torch_state")
def test_a_seeded_part_of_opinfo_is_bit_identical_under_a_pass_through_mode(extension):
    counts, failures = sweep(lambda: native_mode.pass_through(extension), 1, share=0.3)
    assert failures == []
    assert counts["same"] > 300
    assert counts["conjugate"] > 80


def test_the_transparency_programs_print_the_same_under_it(extension_path, folder):
    programs = sorted((ROOT / "tests/cases/transparency").glob("*.py"))
    assert len(programs) >= 24
    if not os.environ.get("TORCHTAP_TEST_ALL"):
        programs = [program for program in programs if program.name.startswith(QUICK_PROGRAMS)]
        assert len(programs) == len(QUICK_PROGRAMS)
    search = {"PYTHONPATH": str(ROOT / "benchmarks")}
    done = python(HERE / "forked_programs.py", extension_path, *programs, env=search)
    assert done.returncode == 0, done.stderr
    for program in programs:
        bare, mode = (Path(f"{program.stem}.{kind}").read_text() for kind in ("bare", "mode"))
        assert mode == bare.replace("the mode saw: False", "the mode saw: True"), program.name


def test_an_extension_shares_the_stack_of_modes_with_python(extension):
    before = extension.pass_through_calls()
    with native_mode.pass_through(extension), torchtap.intercept(lambda *_: NotImplemented):
        assert extension.active_mode_count() == 2
        torch.ones(1)
    assert extension.pass_through_calls() == before + 1


def test_functionalize_uses_a_functional_variant(extension):
    def accumulate(total, count, value):
        total.add_(value)
        if count is not None:
            count.add_(1)
        return total.sum()

    def program(total, value):
        count = torch.zeros(())
        return torch.ops.tapped.accumulate_(total[1:], count, value), count

    extension.functional_variant.restype = ctypes.c_void_p
    with torch.library._scoped_library("tapped", "FRAGMENT") as library:
        library.define("accumulate_(Tensor(a!) total, Tensor(b!)? count, Tensor value) -> Tensor")
        library.impl("accumulate_", accumulate, "CPU")
        variant = ctypes.c_void_p(extension.functional_variant(b"tapped::accumulate_"))
        try:
            total, value = torch.ones(3), torch.full((2,), 2.0)
            result, count = torch.func.functionalize(program)(total, value)
            graph = make_fx(torch.func.functionalize(program))(total.clone(), value).code
        finally:
            extension.drop_functional_variant(variant)
    assert (result.item(), count.item(), total.tolist()) == (6, 1, [1, 3, 3])
    assert "tapped.accumulate_functional" in graph
    assert "tapped.accumulate_." not in graph
