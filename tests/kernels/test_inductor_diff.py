"""`diff` of an eager run against one that Inductor has compiled."""

import pytest
import torch
from torch import nn

import torchtap


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.scale, None


class Model(nn.Module):
    def __init__(self, activation=nn.GELU, scale=1.5):
        super().__init__()
        # Batch norm cancels the first bias, so that gradient is nothing but rounding.
        self.stem = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
        self.inner, self.activation, self.head = nn.Linear(8, 8), activation(), nn.Linear(8, 8)
        self.scale = scale

    def forward(self, x):
        x = self.activation(self.inner(self.stem(x)))
        return ScaleGradient.apply(self.head(x), self.scale).log_softmax(-1)


def record(compiled, steps=6, limit=9.0, factor=1.0, logs=False, **options):
    torch.compiler.reset()
    torch.manual_seed(0)
    model = Model(**options)
    batches = torch.randn(6, 16, 8)[:steps].clamp(max=limit)
    optimizer = torch.optim.Adam(model.parameters())
    called = torch.compile(model) if compiled else model
    with torchtap.record(values=True) as trace:
        for batch in batches:
            loss = called(batch)[:, 0].mean() * factor
            if logs:
                batch.std().item()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
    return trace


# One test, so that the kernels are compiled once.
def test_the_first_kernel_without_a_match_is_named():
    eager, compiled = record(False), record(True)
    for a, b in ((eager, compiled), (compiled, eager), (eager, record(True, logs=True))):
        report = a.diff(b)
        assert (report.identical, report.json["extras"]) == (True, []), str(report)
    assert report.json["matched"] > 5 * report.json["only_in_b"] > 0
    assert "agree up to rounding" in str(report)
    assert compiled.diff(record(True)).json["compiled_run"] is None

    other = record(False, activation=nn.SiLU)
    for report, run, theirs in ((other.diff(compiled), "b", "a"), (compiled.diff(other), "a", "b")):
        assert (report.kind, report.json["run"]) == ("no_match", run), str(report)
        assert report.first.op.startswith("inductor::cpp_fused_gelu")
        assert [(op.op, op.module) for op in report.suspects] == [("aten::gelu", "activation")]
        assert report.json[theirs]["op"] == "aten::silu"

    report = record(False, scale=-1.5).diff(compiled)
    assert (report.first.phase, report.first.step) == ("backward", 0), str(report)
    line = ScaleGradient.backward.__code__.co_firstlineno + 2
    if torch.__version__ < "2.10":
        line = Model.forward.__code__.co_firstlineno + 2
    assert ("aten::mul", line) in [(op.op, op.line) for op in report.suspects]

    report = record(False, limit=1.0).diff(compiled)
    assert (report.kind, report.first.op) == ("inputs", "aten::addmm"), str(report)
    report = record(False, factor=2.0).diff(compiled)
    assert (report.first.op, report.first.fused) == ("aten::mul", None), str(report)
    with pytest.warns(torchtap.TraceWarning, match="the eager run ends in step 2"):
        assert record(False, steps=2).diff(compiled).identical


def test_inductors_own_random_numbers_cannot_be_compared():
    def run(function):
        torch.manual_seed(0)
        with torchtap.record(values=True) as trace:
            function(torch.ones(64)).square().sum().item()
        return trace

    def noisy(x):
        return x + torch.rand_like(x)

    with pytest.raises(torchtap.TraceError, match="fallback_random"):
        run(noisy).diff(run(torch.compile(noisy)))


def test_a_result_that_is_far_off_is_listed_even_if_the_output_hides_it():
    def run(scale, wrap):
        def function(x):
            small = x * scale
            return small @ x + x

        x = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
        with torchtap.record(values=True) as trace:
            wrap(function)(x).norm().item()
        return trace

    report = run(1e-8, lambda function: function).diff(run(2e-8, torch.compile))
    assert report.identical
    assert [extra["call"]["op"] for extra in report.json["extras"]] == ["inductor::cpp_fused_mul_0"]
    assert "but not in all that leads to them" in str(report)
