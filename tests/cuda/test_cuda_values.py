"""`--values` on a GPU, against the host's scan of the same tensors."""

import math
import runpy

import pytest
import torch
from torch import nn

import torchtap
from commands import cli, only, record_code


def exact(summary):
    return summary.hash, summary.count, summary.nan, summary.posinf, summary.min, summary.max


def busy():
    """Keeps the stream at work for some tens of milliseconds."""
    torch.cuda._sleep(10**8)


FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn"]


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64", "int64", "uint8", "bool"])
def test_summaries_are_those_of_the_host(dtype):
    source = torch.rand(1500, 1500) * 100
    if dtype in FLOATS:
        source[1, :2] = torch.tensor([math.nan, math.inf])
    source = source.to(getattr(torch, dtype))
    device = source.cuda()
    with torchtap.record(values=True) as trace:
        source.t()[1:].clone(), device.t()[1:].clone()
    host, found = (call.inputs[0].summary for call in trace.calls(op="clone"))
    assert exact(found) == exact(host)
    assert found.norm == pytest.approx(host.norm)


def test_a_side_streams_results_are_read_once_they_exist():
    with torchtap.record(values=True) as trace, torch.cuda.stream(torch.cuda.Stream()):
        busy()
        torch.full((1000,), 3.0, device="cuda").square()
    assert only(trace, "pow").outputs[0].summary.min == 9


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_copy_that_has_not_landed_has_the_values_that_it_will_get(dtype):
    x = torch.full((1000,), 3.0, device="cuda")
    pinned = torch.full((1000,), math.nan, dtype=dtype).pin_memory()
    with torchtap.record(values=True) as trace:
        busy()
        pinned.copy_(x, non_blocking=True)
        x.to("cpu", dtype, non_blocking=True)
        torch.cuda.synchronize()
        pinned.sum()
    landed = exact(only(trace, "sum").inputs[0].summary)
    assert exact(only(trace, "copy_").inputs[0].written) == landed
    assert exact(only(trace, "_to_copy").outputs[0].summary) == landed


def test_a_graph_is_captured_unchanged_and_its_replays_leave_no_stale_summary():
    x, graph = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torchtap.record(values=True) as trace:
        with torch.cuda.graph(graph):
            x.add_(1)
            torchtap.step()
            x.mul_(2)
        for _ in range(3):
            graph.replay()
            x.neg()
    assert not only(trace, "add_").inputs[0].written.checked
    assert [call.inputs[0].summary.max for call in trace.calls(op="neg")] == [2, 6, 14]


def test_what_a_triton_kernel_writes_is_noticed():
    import triton
    import triton.language as tl

    @triton.jit
    def fill(pointer, value):
        tl.store(pointer + tl.arange(0, 4), value)

    with torchtap.record(values=True) as trace:
        x = torch.empty(4, device="cuda")
        for value in (1.0, math.nan):
            fill[(1,)](x, value)
            x.sum().item()
    assert [call.inputs[0].summary.nan for call in trace.calls(op="sum")] == [0, 4]
    assert trace.nan().cause == "outside_write"


def test_a_nan_is_followed_through_a_few_rows_of_a_large_buffer():
    buffer, rows = torch.zeros(1000, 64, device="cuda"), torch.tensor([7], device="cuda")
    with torchtap.record(values=True) as trace:
        buffer.index_copy_(0, rows, torch.full((1, 64), -1.0, device="cuda").sqrt())
        buffer[rows].sum().item()
    assert not only(trace, "index_copy_").inputs[0].written.checked
    assert trace.nan().origin.op == "aten::sqrt"


def record_training(device, scale=1.0):
    torch.manual_seed(0)
    model, batches = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).to(device), torch.randn(3, 2, 4)
    batches = batches.to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    with torchtap.record(values=True) as trace:
        for step, batch in enumerate(batches):
            optimizer.zero_grad()
            model(batch).mul(scale if step == 2 else 1.0).sum().backward()
            optimizer.step()
    return trace


def test_diff_compares_two_runs_and_a_run_with_one_on_the_cpu():
    run = record_training("cuda")
    assert run.diff(record_training("cuda")).identical
    assert record_training("cpu").diff(run, rtol=1e-4, atol=1e-6).identical
    for other, options in (("cuda", {}), ("cpu", {"rtol": 1e-4, "atol": 1e-6})):
        first = record_training(other, 2.0).diff(run, **options).first
        assert (first.op, first.step, first.phase) == ("aten::mul", 2, "forward")


def test_a_nan_in_backward_is_found_and_stops_the_run(folder):
    code = """
        weight = torch.nn.Parameter(torch.zeros(2, device="cuda"))
        optimizer = torch.optim.SGD([weight])
        for step in range(100):
            (weight.sqrt() * 0).sum().backward()
            optimizer.step()
        print("finished")
    """
    done = record_code(code, "--stop-on-nan")
    assert (done.returncode, done.stdout) == (1, "")
    assert "SqrtBackward0" in done.stderr


def test_a_captured_call_is_repeated_bit_for_bit(folder, capsys):
    code = 'torch.randn(5, 5, device="cuda").t().bernoulli_(0.5)'
    assert record_code(code, "--values", "--capture", "bernoulli_").returncode == 0
    assert cli("repro", "out.ttap", "-o", "bug").returncode == 0
    with torchtap.record(values=True) as again:
        runpy.run_path("bug/repro.py", run_name="__main__")
    first, second = (only(t, "bernoulli_").inputs[0] for t in (torchtap.load("out.ttap"), again))
    assert (second.device, second.written) == ("cuda:0", first.written)
