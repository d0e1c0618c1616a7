"""The C++ API from an extension, in a Python process."""

import ctypes
import fcntl
import gc
import os
from pathlib import Path

import pytest
import torch
from intercept_sweep import sweep
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode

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


@pytest.fixture
def native(extension):
    """The operators that extension.cpp defines."""
    extension.define_operators.restype = ctypes.c_void_p
    operators = ctypes.c_void_p(extension.define_operators())
    yield torch.ops.native
    del torch.ops.native
    gc.collect()  # While a wrapper tensor lives, every operator is hooked.
    extension.drop_operators(operators)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_keeps_an_unused_call_only_with_conservative_alias_analysis(native):
    source = "def f():\n    torch.ops.native.removable()\n    torch.ops.native.kept()\n"
    graph = str(torch.jit.CompilationUnit(source).f.graph)
    assert ("native::kept" in graph, "native::removable" in graph) == (True, False)


def test_a_definition_computes_with_symbolic_and_plain_integers(native):
    rows, columns = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(2, 3)).shape
    area = native.area([rows, columns, 5], rows)
    assert area.node.expr == (5 * rows * rows * columns).node.expr
    assert native.area([2, 3]) == 6


def targets(graph):
    return [str(node.target) for node in graph.graph.nodes if node.op == "call_function"]


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_traces_the_inner_calls_of_a_wrapper_forward_and_backward(native, mode):
    def program(x, y, wrap=native.wrap, unwrap=native.unwrap):
        x = wrap(x).requires_grad_()
        z = torch.nn.functional.linear(x, y).exp().t().reshape(-1)
        (gradient,) = torch.autograd.grad(z.sum(), x)
        return unwrap(z.detach()), unwrap(gradient), y + y

    traced = make_fx(lambda x, y: program(x, y), tracing_mode=mode)(
        torch.ones(2, 3), torch.ones(4, 3)
    )
    assert not [node for node in traced.graph.nodes if node.op == "get_attr"]
    x, y = torch.linspace(0, 1, 30).view(-1, 3).split([6, 4])
    x = x if mode == "symbolic" else x[:2]
    torch.testing.assert_close(traced(x, y), program(x, y, torch.clone, lambda same: same))


def test_a_wrapper_answers_with_symbolic_sizes_and_strides(native):
    def program(x):
        whole, row = native.wrap(x), native.first_row(x)
        assert whole.is_contiguous()
        assert not whole.permute(2, 1, 0).is_contiguous()
        return whole.shape, whole.numel(), row.shape, row.stride(), row.numel(), row.dim()

    traced = make_fx(program, tracing_mode="symbolic")(torch.ones(2, 3, 4))
    expected = ((5, 6, 7), 210, (6, 7), (7, 1), 42, 2)
    assert traced(torch.ones(5, 6, 7)) == program(torch.ones(5, 6, 7)) == expected


def test_a_wrapper_that_is_an_input_of_make_fx_is_one_tensor_of_the_graph(native):
    def program(x):
        return torch.autograd.grad(x.exp().sum(), x)[0]

    traced = make_fx(program)(native.wrap(torch.zeros(2)).requires_grad_())
    assert targets(traced).count("aten.exp.default") == 1
    assert torch.equal(native.unwrap(traced(native.wrap(torch.ones(2)))), torch.ones(2).exp())


def test_a_programs_own_mode_sees_a_wrapper_before_make_fx_sees_its_inner_tensors(native):
    class Doubling(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args) * 2

    def program(x):
        wrapper = native.wrap(x)
        with Doubling():
            result = wrapper.sin()
        return native.unwrap(result)

    with torchtap.intercept(lambda op, args, kwargs: op(*args, **kwargs)):
        traced = make_fx(program)(torch.ones(2))
    assert targets(traced) == ["aten.sin.default", "aten.mul.Tensor"]
