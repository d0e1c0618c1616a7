"""Inductor's kernels as calls: what they read and write, where they come from, and the caches."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import torchtap
from commands import cli, here, only, write
from forks import forked, in_fork


def kernels_of(trace, **filters):
    return list(trace.calls(op="inductor::*", **filters))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.gate = nn.Linear(8, 8), Log()

    def forward(module, x):
        return module.gate(module.linear(x).exp())


class Log(nn.Module):
    def forward(self, x):
        return (x - 0.01).log()


LOG_LINE = here() - 3


def test_a_kernel_that_layers_share_has_the_module_of_each_call_in_forward_and_backward():
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block())
    for block in model:
        block.compile()
    x = torch.randn(4, 8, requires_grad=True)
    with torchtap.record(values=True) as trace:
        model(x).sum().backward()
    with_log = [c for c in kernels_of(trace) if any(op.line == LOG_LINE for op in c.fused)]
    found = [
        (call.phase, {(op.file, op.module) for op in call.fused if op.line == LOG_LINE})
        for call in with_log
    ]
    assert found == [
        (phase, {(__file__, f"{index}.gate")})
        for phase, index in (("forward", 0), ("forward", 1), ("backward", 1), ("backward", 0))
    ]
    first, second = with_log[:2]
    assert first.op == second.op
    assert [op.op for op in first.fused] == ["aten::exp", "aten::sub", "aten::log"]
    assert [[op.module for op in call.fused] for call in trace.calls(op="addmm")] == [
        ["0.linear"],
        ["1.linear"],
    ]
    assert kernels_of(trace, module="1.gate") == with_log[1:3]
    assert kernels_of(trace, file=f"{Path(__file__).name}:{LOG_LINE}") == with_log
    assert only(trace, "sum").fused is None

    read, written = first.inputs
    with torch.no_grad():
        before = model[0].linear(x)
        after = (before.exp() - 0.01).log()
    assert (read.written, written.summary) == (None, None)
    assert read.summary.norm == pytest.approx(before.norm().item())
    assert written.written.norm == pytest.approx(after.norm().item())
    row = next(row for row in trace.stats() if row.op.startswith(first.op))
    assert (row.calls, row.bytes) == (2, 2 * after.nbytes)
    flops = {row.name: row.flops for row in trace.stats(by="module") if row.flops}
    assert flops == dict.fromkeys(("0.linear", "1.linear"), 3 * 2 * 4 * 8 * 8)


def tangle(x, y, cache, rows):
    """One C++ kernel with many loops, which reuses, joins, scatters into and mutates buffers."""
    weights = x.softmax(-1)
    joined = torch.cat([weights.sin(), x.cos()], 1)
    cache[rows] = x
    totals = torch.zeros(6, 8).index_add(0, rows, weights)
    return joined, joined.amax(1), totals, y.sqrt().sum()


def record_tangle(function, y, garbage):
    torch.manual_seed(0)
    arguments = torch.randn(4, 8), y, torch.ones(6, 8), torch.tensor([5, 0, 2, 3])
    # The allocator gives these blocks to the next buffers.
    [torch.full((size,), garbage) for size in (1, 4, 32, 48, 64) for _ in range(8)]
    with torchtap.record(values=True) as trace:
        for result in function(*arguments):
            result.sum().item()
    return trace


def test_each_result_of_a_kernel_is_followed_to_its_own_inputs():
    function = torch.compile(tangle)
    clean = record_tangle(function, torch.ones(3), 1.0)
    (kernel,) = kernels_of(clean)
    again = record_tangle(function, torch.ones(3), torch.nan)
    assert [one.summary for one in kernels_of(again)[0].inputs] == [
        t.summary for t in kernel.inputs
    ]
    assert not again.nan().found
    (cache,) = (one for one in kernel.inputs if one.summary and one.written)
    assert (cache.summary.min, cache.written.min < 0) == (1, True)

    def sources(read_out):
        (producer,) = clean.why(read_out.outputs[0].id, depth=2).json["inputs"]
        assert producer["call"]["index"] == kernel.index
        shapes = {one.id: one.shape for one in kernel.inputs}
        return sorted(shapes[source["tensor"]] for source in producer["inputs"])

    joined, largest, totals, root = map(sources, clean.calls(op="sum"))
    assert (root, totals) == ([(3,)], [(4,), (4, 8)])
    assert (4, 8) in largest
    assert (3,) not in largest + joined

    report = record_tangle(function, -torch.ones(3), 1.0).nan()
    assert [op.op for op in report.suspects] == ["aten::sqrt"]
    assert len(report.origin.fused) > 5


def test_a_nan_that_a_kernel_only_passes_on_is_blamed_on_its_maker():
    function = torch.compile(lambda x: x.log() * 2)
    with torchtap.record(values=True) as trace:
        function(torch.ones(4).neg().sqrt()).sum().item()
        function(torch.tensor([1, torch.nan, 1, 1])).sum().item()
    report = trace.nan()
    assert (report.origin.op, report.suspects) == ("aten::sqrt", ())
    assert [other["cause"] for other in report.json["others"]] == ["input_data"]


def test_the_nodes_of_a_pattern_that_inductor_rewrites_have_its_line():
    def scaled(x):
        scores = x * 0.125
        return scores.softmax(-1)

    with torchtap.record(values=True) as trace:
        torch.compile(scaled)(torch.randn(2, 8))
    lines = {op.line for kernel in kernels_of(trace) for op in kernel.fused}
    assert lines <= {scaled.__code__.co_firstlineno + offset for offset in (1, 2)}


def test_code_with_frozen_weights_is_not_taken_for_the_compiler():
    function = torch.compile(lambda x: x.log() * 2, options={"freezing": True})
    with torch.no_grad(), torchtap.record(values=True) as trace:
        function(-torch.ones(4)).sum().item()
    assert trace.nan().origin == only(trace, "inductor::*")


@forked
def test_what_was_compiled_before_recording_has_kernels_but_no_lines():
    function, x = torch.compile(lambda x: x.log() * 2), -torch.ones(4)
    function(x)
    with torchtap.record() as plain:
        function(x)
    assert not kernels_of(plain)
    with torchtap.record(values=True) as trace:
        function(x).sum().item()
    report = trace.nan()
    assert (report.origin.op, report.origin.fused) == ("inductor::cpp_fused_log_mul_0", ())
    assert "compiled before recording began" in str(report)


CACHED = """
    import torch
    from torch._dynamo.utils import counters
    from torch._inductor.codecache import PyCodeCache

    def function(x):
        y = x.log()
        torch._dynamo.graph_break()
        return y * 2

    x = torch.arange(1.0, 5.0, requires_grad=True)
    y = torch.compile(function)(x)
    y.backward(x.detach())
    facts = {
        "results": [y.tolist(), x.grad.tolist()],
        "graphs": counters["stats"]["unique_graphs"],
        "code": sorted(open(module.__file__).read() for module in PyCodeCache.modules),
    }
    hits = counters["aot_autograd"]["autograd_cache_hit"]
"""


def run_cached(recorded):
    # The kernels' binaries stay in the shared cache, which saves time. The tag's variable would
    # come too late, since torch is imported before the fork.
    torch.compiler.config.cache_key_tag = str(Path.cwd())
    if not recorded:
        found = runpy.run_path("cached.py")
        return found["facts"], found["hits"], None
    with torchtap.record(values=True) as trace:
        found = runpy.run_path("cached.py")
    lines = [sorted({op.line for op in kernel.fused}) for kernel in kernels_of(trace)]
    return found["facts"], found["hits"], lines


@pytest.mark.usefixtures("folder")
def test_the_code_is_the_same_and_the_lines_are_current_whatever_is_in_the_cache():
    def run(recorded):
        return in_fork(run_cached, recorded=recorded)

    write("cached.py", CACHED)
    facts, _, _ = run(False)
    lines = [[7], [9], [9], [7]]
    assert facts["graphs"] == 2
    assert run(True) == (facts, 0, lines)
    assert run(True) == (facts, 2, lines)
    assert run(False) == (facts, 2, None)
    write("cached.py", f"\n{CACHED}")
    assert run(True)[2] == [[line + 1] for (line,) in lines]


def test_the_commands_show_kernels(folder):
    function = torch.compile(lambda x: x.log() * 2)
    line = here() - 1
    with torchtap.record("out.ttap", values=True):
        function(-torch.ones(4)).sum().item()
    place = f"{Path(__file__).name}:{line}"
    assert f"out_ptr0=$2)  # {place}  compiled" in cli("show", "out.ttap").stdout
    (call,) = map(json.loads, cli("show", "out.ttap", "--op=cpp_*", "--json").stdout.splitlines())
    assert [(op["op"], op["file"], op["line"], op["module"]) for op in call["fused"]] == [
        (name, __file__, line, None) for name in ("aten::log", "aten::mul")
    ]
    done = cli("coverage", "out.ttap", "--backend", "CPU")
    assert (done.returncode, "inductor" in done.stdout) == (0, False), done.stderr
    assert "is a compiled kernel" in cli("repro", "out.ttap", "-o", "bug").stderr
