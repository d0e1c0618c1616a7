"""Triton's kernels as calls. Without a GPU they run in Triton's own interpreter."""

import importlib
import importlib.util
from unittest import mock

import pytest
import torch

import torchtap
from commands import here, only
from forks import DEVICE, forked, sim_only, stderr

ON = "cpu" if DEVICE == "sim" else DEVICE

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton"),
    pytest.mark.skipif(
        ON == "cpu" and torch.__version__ < "2.10", reason="needs a newer interpreter of Triton"
    ),
]


def load_kernels():
    return importlib.import_module("triton_kernels")


@forked
def test_a_users_kernel_is_a_call_that_fills_what_empty_has_made():
    kernels = load_kernels()
    x = torch.tensor([4.0, -1.0, 9.0], device=ON)
    with torchtap.record(values=True) as trace:
        out = torch.empty_like(x)
        _, line = kernels.root[(1,)](x, target=out, count=3, BLOCK=4), here()
        out.sum().item()
    assert [call.op for call in trace][:3] == ["aten::empty_like", "triton::root", "aten::sum"]
    call = only(trace, "root")
    assert (call.user_file, call.user_line, call.fused, call.args[2:]) == (
        __file__,
        line,
        None,
        [3, 4],
    )
    source, target = call.inputs
    assert (source.summary.max, source.written, target.summary) == (9, None, None)
    assert (target.written.max, target.written.nan) == (3, 1)
    assert not only(trace, "sum").inputs[0].summary.maybe_uninitialised
    assert (trace.nan().origin, trace.nan().cause) == (call, "computed")


@forked
def test_the_tensors_that_a_kernel_writes_are_found_from_its_source():
    kernels = load_kernels()
    source, index = torch.tensor([1.0, 2.0], device=ON), torch.tensor([3, 0], device=ON)
    with torchtap.record(values=True) as trace:
        target, total = torch.full((4,), -1.0, device=ON).sqrt(), torch.zeros(1, device=ON)
        kernels.scatter[(1,)](source, index, target, total)
        target.sum().item()
    written = [one.written and one.written.max for one in only(trace, "scatter").inputs]
    assert written == [None, None, 2, 3]
    assert trace.nan().origin.op == "aten::sqrt"
    assert "torchtap" not in stderr()


@forked
def test_an_autotuners_trials_are_not_calls():
    trials = []

    def benchmark(launch, quantiles):
        trials.append(launch())
        return [float(len(trials))] * len(quantiles)

    tuned, x = load_kernels().tuned_root(benchmark), torch.ones(3, device=ON)
    with torchtap.record(values=True) as trace:
        tuned[(1,)](x, x.clone(), 3)
    assert (len(trials), only(trace, "triton::*").op) == (2, "triton::root")


@forked
def test_a_kernel_that_raises_does_so_as_it_would_bare():
    kernels, x = load_kernels(), torch.ones(1, device=ON)
    with torchtap.record(values=True) as trace:
        with pytest.raises(Exception, match="planted") as caught:
            kernels.fail[(1,)](x)
        x.neg()
    failed, after = trace.calls(op=["fail", "neg"])
    assert (failed.raised, failed.error.type, after.depth) == (True, caught.typename, 0)
    with torchtap.record() as plain:
        kernels.root[(1,)](x, x, 1, 1)
    assert not list(plain.calls(op="root"))


@sim_only
@forked
def test_inductors_triton_kernels_are_calls_with_their_lines():
    def function(x, weight):
        hidden = (x @ weight).relu()
        return (hidden - 0.1).sqrt().sum(-1)

    interpreted = staticmethod(load_kernels().InterpretedKernel)
    torch.manual_seed(0)
    x, weight = torch.randn(4, 8), torch.randn(8, 8, requires_grad=True)
    with (
        torch._inductor.config.patch(cpu_backend="triton", compile_threads=1),
        mock.patch("torch._inductor.async_compile.AsyncCompile.triton", interpreted),
        mock.patch("torch.utils._triton.triton_hash_with_backend", str),
        torchtap.record(values=True) as trace,
    ):
        torch.compile(function)(x, weight).sum().backward()
    assert {call.phase for call in trace.calls(op="inductor::triton_*")} == {"forward", "backward"}
    assert not list(trace.calls(op="triton::*"))
    report = trace.nan()
    assert [(op.op, op.line) for op in report.suspects] == [
        ("aten::sqrt", function.__code__.co_firstlineno + 2)
    ]
    assert report.origin.inputs[0].summary == only(trace, "mm", phase="forward").outputs[0].summary
