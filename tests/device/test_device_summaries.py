"""How a device's tensors are summarised: what it costs, and what happens if the device cannot."""

import math

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap
from commands import only
from forks import DEVICE, capturing_nan, forked, sim_only, start_device, stderr

KERNEL = "torchtap::launch_summaries"
FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def exact(summary):
    return summary.hash, summary.count, summary.nan, summary.posinf, summary.min, summary.max


def summaries_of(call):
    tensors = (*call.inputs, *call.outputs)
    return [found for one in tensors for found in (one.summary, one.written) if found]


def assert_summaries_are_the_hosts():
    for dtype in [*FLOATS, "complex64", "int64", "int16", "uint8", "bool"]:
        source = torch.rand(300, 290) * 100
        if dtype in FLOATS:
            source[1, :2] = torch.tensor([math.nan, math.inf])
        source = source.to(getattr(torch, dtype))
        moved = source.to(DEVICE)
        with torchtap.record(values=True) as trace:
            for whole in (source, moved):
                for view in (whole, whole.t()[1:], whole[::3, 5:9].conj()):
                    view.clone()
        found = [call.inputs[0].summary for call in trace.calls(op="clone")]
        host, device = found[: len(found) // 2], found[len(found) // 2 :]
        assert list(map(exact, device)) == list(map(exact, host)), dtype
        assert [one.norm for one in device] == pytest.approx([one.norm for one in host]), dtype


@forked
def test_summaries_are_those_of_the_host():
    start_device()
    assert_summaries_are_the_hosts()
    assert stderr() == ""


@sim_only
@forked
def test_a_device_without_the_kernel_uses_its_operators():
    sim = start_device(SIM_LACKS=KERNEL)
    assert_summaries_are_the_hosts()
    x = torch.ones(3, device=DEVICE)
    sim.reset_counts()
    with torchtap.record(values=True) as trace, sim.held():
        x.neg()
    assert (only(trace).outputs[0].summary.max, sim.counts().waits, stderr()) == (-1, 0, "")


@sim_only
@pytest.mark.parametrize(
    ("lacks", "wrong", "reason"),
    [
        ("", KERNEL, "the device gives another hash than the host"),
        (KERNEL, "aten::min", "the device gives another range than the host"),
        (f"{KERNEL},aten::arange.start_out", "", "sim lacks aten::arange.start_out"),
        (f"{KERNEL},float64", "", "float64"),
    ],
)
@forked
def test_a_device_that_fails_its_check_is_copied_from_with_one_warning(lacks, wrong, reason):
    start_device(SIM_LACKS=lacks, SIM_WRONG=wrong)

    def run(device):
        x = torch.tensor([4.0, -1.0]).to(device)
        with torchtap.record(values=True) as trace:
            x.sqrt().neg().sum().item()
        return trace

    trace = run(DEVICE)
    (warning,) = stderr().splitlines()
    assert warning.startswith("torchtap: warning: tensors on sim:0 are copied to the host")
    assert reason in warning
    assert run("cpu").diff(trace).identical
    assert (trace.nan().origin.op, trace.nan().json["unchecked"]) == ("aten::sqrt", 0)


@sim_only
@forked
def test_diff_against_the_cpu_names_a_wrong_kernel():
    start_device(SIM_WRONG="aten::relu")
    x, weight = torch.randn(2, 4, 4)

    def run(device):
        with torchtap.record(values=True) as trace:
            a, b = x.to(device), weight.to(device)
            (a.mm(b) + a).relu().mm(b).cpu().sum().item()
        return trace

    report = run("cpu").diff(run(DEVICE))
    assert (report.first.op, report.json["kind"]) == ("aten::relu", "result"), str(report)


def make_training(device, width=8):
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(width, width), nn.LayerNorm(width))]
    model = nn.Sequential(*layers, nn.GELU()).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    batch = torch.randn(width, width).to(device)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


@sim_only
@pytest.mark.parametrize("width", [8, 256])
@forked
def test_a_step_takes_at_most_a_launch_for_each_tensor_and_never_waits(width):
    sim = start_device()
    step = make_training(DEVICE, width)
    with torchtap.record(values=True):
        step()  # The check of the device waits, once.
    sim.reset_counts()
    step()
    bare = sim.counts()
    sim.reset_counts()
    # Nothing runs meanwhile, so even a wait that polls would never end.
    with torchtap.record(values=True) as trace, sim.held():
        step()
        step()
        counts = sim.counts()
    assert (counts.waits, counts.device_synchronizes, counts.copies) == (0, 0, 2 * bare.copies)
    assert sim.counts().device_synchronizes == 0
    own = counts.operators.pop(KERNEL)
    assert counts.operators == bare.operators + bare.operators
    on_device = [c for c in trace if any(t.device == "sim:0" for t in (*c.inputs, *c.outputs))]
    summaries = [found for call in on_device for found in summaries_of(call)]
    assert all(found.checked for found in summaries)
    assert 0 < own <= len(summaries) / 2


@sim_only
@forked
def test_all_the_tensors_of_a_foreach_call_share_a_launch():
    sim = start_device()
    tensors = [torch.full((size,), 2.0, device=DEVICE) for size in range(1, 500)]
    with torchtap.record(values=True) as trace:
        tensors[0].neg()
        sim.reset_counts()
        with sim.held():
            torch._foreach_add(tensors, tensors)
            assert sim.counts().operators[KERNEL] == 1
            torch._foreach_mul_(tensors, 3.0)
            assert sim.counts().operators[KERNEL] == 3  # Before the call and after it.
    found = [(t.summary.max, t.written.max, t.written.count) for t in only(trace, "*mul_").inputs]
    assert found == [(2, 6, size) for size in range(1, 500)]


@forked
def test_training_gives_the_same_summaries_as_on_the_cpu():
    start_device()

    def run(device):
        step = make_training(device)
        with torchtap.record(values=True) as trace:
            for _ in range(3):
                step()
        return trace

    trace = run(DEVICE)
    assert run(DEVICE).diff(trace).identical
    report = run("cpu").diff(trace, **{} if DEVICE == "sim" else {"rtol": 1e-3, "atol": 1e-5})
    assert (report.identical, report.json["unchecked"]) == (True, 0), str(report)


@forked
def test_modes_the_profiler_and_the_generator_see_nothing_of_it():
    start_device(SIM_LACKS=KERNEL)

    class Count(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.calls += 1
            return func(*args, **(kwargs or {}))

    def run():
        torch.manual_seed(0)
        x = torch.ones(3, device=DEVICE)
        with Count() as count, torch.autograd.profiler.profile() as profile:
            nn.functional.dropout(x.exp())
        events = [event.name for event in profile.function_events if "::" in event.name]
        return count.calls, events, torch.rand(1, device=DEVICE).item()

    bare = run()
    with torchtap.record(values=True):
        assert run() == bare


@forked
def test_a_few_rows_of_a_large_tensor_are_summarised_as_on_the_host():
    start_device()

    def run(device):
        torch.manual_seed(0)
        made = torch.tensor([300, 7, 41]), torch.randn(512, 8, 8), torch.randn(3, 8, 8)
        rows, buffer, x, columns = (one.to(device) for one in (*made, torch.tensor([5, -1])))
        with torchtap.record(values=True) as trace:
            buffer.index_add_(0, rows, x)
            buffer.transpose(0, 2).index_copy_(2, rows, x.transpose(0, 2))
            buffer[rows[:, None], :, columns] = x[:, :2]
            buffer.scatter_add_(0, rows.view(3, 1, 1).expand(3, 2, 8), x)
            buffer.transpose(0, 1).put_(rows * 70, x[0, 0, :3])
            buffer.index_copy_(0, rows, x.sqrt())
            buffer[rows].sum().item()
        return trace

    host, device = run("cpu"), run(DEVICE)
    report = host.diff(device, rtol=1e-5)
    assert (report.identical, report.json["extras"]) == (True, []), str(report)
    assert device.nan().origin.op == "aten::sqrt"
    assert device.nan().json["unchecked"] == host.nan().json["unchecked"] == 9


@sim_only
@forked
def test_nothing_is_added_to_a_graph_that_is_being_captured():
    sim = start_device()
    x = torch.ones(3, device=DEVICE)
    with capturing_nan() as trace:
        x.neg()
        sim.reset_counts()
        with sim.capturing():
            x.add_(1)
            torchtap.step()
            x.to("cpu", torch.float16, non_blocking=True)
        counts = sim.counts()
        x.abs()
    assert (KERNEL not in counts.operators, counts.event_records) == (True, 0)
    assert not only(trace, "add_").inputs[0].written.checked
    assert only(trace, "abs").inputs[0].summary.max == 2
