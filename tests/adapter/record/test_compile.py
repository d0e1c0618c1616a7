"""torch.compile under the recorder."""

import math

import numpy
import pytest
import torch
from torch import nn

import torchtap
from commands import here, only


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        x = self.layer(x).sin()
        torch._dynamo.graph_break()
        return x.cos() * x.shape[0]


def test_it_compiles_the_same_graphs_as_unwatched():
    def compile_and_run():
        graphs = []
        torch.compiler.reset()
        model = torch.compile(Broken(), backend=lambda graph, _: graphs.append(graph.code) or graph)
        for rows in (2, 2, 4, 5):
            model(torch.ones(rows, 3))
        return graphs

    bare = compile_and_run()
    with torchtap.record(values=True):
        assert compile_and_run() == bare
    assert len(bare) == 4


def test_compiled_calls_are_marked_and_the_compiler_s_own_are_hidden():
    function = torch.compile(lambda x: x.sin().exp(), backend="aot_eager")
    x = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        function(x).sum().backward()
    shown = [(c.op, c.compiled, c.phase) for c in trace.calls(op=["sin", "exp", "sum", "cos"])]
    assert shown == [
        ("aten::sin", True, "forward"),
        ("aten::exp", True, "forward"),
        ("aten::sum", False, "forward"),
        ("aten::cos", True, "backward"),
    ]
    assert all(tensor.device == "cpu" for call in trace for tensor in call.inputs)
    hidden = [call for call in trace.calls(compiling=True) if call.compiling]
    assert any(tensor.device == "meta" for call in hidden for tensor in call.inputs)
    assert sum(row.calls for row in trace.stats(compiling=True)) == len(trace) + len(hidden)
    assert [c.phase for c in trace.calls("all", op="compiled_region")] == ["forward", "backward"]


def test_a_nan_from_kernels_that_are_not_seen_is_reported_as_the_region_s():
    def opaque(graph, _):
        return lambda x: [torch.from_dlpack(numpy.full(4, math.nan))]

    function = torch.compile(lambda x: x.log(), backend=opaque)
    with torchtap.record(values=True) as trace:
        line = here() + 1
        function(torch.ones(4)).sum().item()
    assert only(trace, "sum").compiled is False
    report = trace.nan()
    assert (report.cause, report.origin.op) == ("compiled_region", "torchtap::compiled_region")
    assert report.origin.file == __file__
    assert report.origin.line in (line, line - 2)
