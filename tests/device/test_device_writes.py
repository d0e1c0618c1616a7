"""No summary is stale or early: writes that are no calls, streams and copies in flight."""

import contextlib
import math

import pytest
import torch
from torch import nn

import torchtap
from commands import only
from forks import DEVICE, forked, sim_only, start_device

KERNEL = "torchtap::launch_summaries"
METHODS = pytest.mark.parametrize(
    "lacks", ["", KERNEL, f"{KERNEL},float64"], ids=["fused", "operators", "host"]
)
LARGE = 1 << 17  # Such a tensor has a memo.


@contextlib.contextmanager
def stream_is_late(device):
    """What is queued within it has not run when it ends."""
    if DEVICE == "sim":
        with device.held():
            yield
    else:
        device._sleep(10**8)
        yield


@contextlib.contextmanager
def recording():
    """The check of the device, which waits, is behind it."""
    with torchtap.record(values=True):
        torch.ones(1, device=DEVICE)
    with torchtap.record(values=True) as trace:
        yield trace


@sim_only
@METHODS
@forked
def test_a_nan_from_outside_the_dispatcher_is_not_blamed_on_the_next_operator(lacks):
    sim = start_device(SIM_LACKS=lacks)
    for size in (8, LARGE):
        weight = nn.Parameter(torch.ones(size, device=DEVICE))
        with recording() as trace:
            buffer = torch.zeros(size, device=DEVICE)
            sim.write(buffer, size // 2 + 11 % size - 1, [math.nan])
            (weight * buffer).sum().backward()
        report = trace.nan()
        assert (report.cause, report.origin.inputs[1].summary.nan) == ("outside_write", 1), size


@sim_only
@METHODS
@forked
def test_a_static_output_that_is_rewritten_at_each_step_is_read_again(lacks):
    sim = start_device(SIM_LACKS=lacks)
    with recording() as trace:
        loss = torch.zeros((), device=DEVICE)
        for value in (1.0, 2.0, math.nan):
            sim.write(loss, 0, [value])
            loss.item()
    read = [call.inputs[0].summary for call in trace.calls(op="_local_scalar_dense")]
    assert [(found.max, found.nan) for found in read] == [(1, 0), (2, 0), (None, 1)]
    assert trace.nan().found


@sim_only
@forked
def test_the_update_of_a_fused_optimizer_is_noticed():
    sim = start_device()
    weight = torch.zeros(LARGE, device=DEVICE)
    with recording() as trace:
        for step in range(3):
            weight.sum(), weight.view(2, -1).mean()
            sim.write(weight, 0, [step + 1.0] * LARGE)
    assert [call.inputs[0].summary.max for call in trace.calls(op=["sum", "mean"])] == [
        0,
        0,
        1,
        1,
        2,
        2,
    ]


@sim_only
@forked
def test_a_tensor_whose_address_python_has_taken_is_read_again():
    sim = start_device()
    with recording() as trace:
        cache = torch.zeros(LARGE, device=DEVICE)
        cache.data_ptr()
        sim.write(cache, 9, [7.0])
        cache.sum()
    assert only(trace, "sum").inputs[0].summary.max == 7


@sim_only
@METHODS
@forked
def test_memory_from_empty_that_a_kernel_fills_is_not_uninitialised(lacks):
    sim = start_device(SIM_LACKS=lacks)
    weight = nn.Parameter(torch.ones(100, device=DEVICE))

    def run(value, size):
        torch.full((size,), -1.0, device=DEVICE)  # Its block is the next to be used.
        with recording() as trace:
            out = torch.empty(size, device=DEVICE)
            if value is not None:
                sim.write(out, 0, [1.0] * 101 + [value] + [1.0] * (size - 102))
            out[:50].mul_(2)
            (weight * out[100:200]).sum().backward()
        weight.grad = None
        return trace

    for size in (4096, LARGE):
        filled, other, unfilled = run(1.0, size), run(500.0, size), run(None, size)
        assert not filled.diff(other).identical
        for trace in (filled, unfilled):
            found = only(trace, "mul", phase="forward").inputs[1].summary
            assert found.maybe_uninitialised == (trace is unfilled), size
    assert run(math.nan, 4096).nan().cause == "outside_write"


@forked
def test_the_results_of_a_side_stream_are_read_once_they_exist():
    device = start_device()
    side = torch.Stream(DEVICE)
    with recording() as trace:
        with side, stream_is_late(device):
            x = torch.full((LARGE,), 3.0, device=DEVICE).square()
        torch.accelerator.current_stream().wait_stream(side)
        x.neg()
    assert only(trace, "pow").outputs[0].summary.min == 9
    assert only(trace, "neg").inputs[0].summary.min == 9


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@forked
def test_a_copy_that_has_not_landed_is_not_read(dtype):
    device = start_device()
    x = torch.full((1000,), 3.0, device=DEVICE)
    pinned = [torch.full((1000,), math.nan, dtype=dtype).pin_memory() for _ in range(3)]
    with recording() as trace:
        with stream_is_late(device):
            pinned[0].copy_(x, non_blocking=True)
            torch._foreach_copy_(pinned[1:], [x, x + 1], non_blocking=True)
            x.to("cpu", dtype, non_blocking=True)
            pinned[0].numpy()
            pinned[0].amax()  # A race.
        torch.accelerator.synchronize()
        pinned[0].sum()
    landed = only(trace, "sum").inputs[0].summary
    assert (landed.min, landed.nan) == (3, 0)
    assert only(trace, "copy_").inputs[0].written.hash == landed.hash
    assert only(trace, "_to_copy").outputs[0].summary.hash == landed.hash
    assert [one.written.max for one in only(trace, "_foreach_copy_").inputs[:2]] == [3, 4]
    assert not only(trace, "amax").inputs[0].summary.checked
    assert not trace.nan().found
