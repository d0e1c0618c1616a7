"""`--stop-on-nan` and `--capture` on a device, and a device that fails."""

import runpy
import textwrap

import pytest
import torch
from torch import nn

import torchtap
from commands import WITH_SUPPORT, cli, only
from forks import DEVICE, capturing_nan, forked, sim_only, start_device, stderr

NAN_IN_BACKWARD = f"""
    import torch
    {"import sim" * (DEVICE == "sim")}
    weight = torch.nn.Parameter(torch.ones(4, device="{DEVICE}"))
    optimizer = torch.optim.SGD([weight], lr=0.1, foreach=True)
    for step in range(6):
        loss = (weight * float(step != 2)).square().sum().sqrt()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print("step", step, flush=True)
"""


def test_a_nan_from_autograds_thread_stops_the_run_within_its_step(folder):
    code = textwrap.dedent(NAN_IN_BACKWARD)
    done = cli("run", "--stop-on-nan", "-c", code, env=WITH_SUPPORT)
    assert (done.returncode, done.stdout) == (1, "step 0\nstep 1\n"), done.stderr
    assert "It comes from aten.div" in done.stderr
    assert "in SqrtBackward0" in done.stderr


@forked
def test_the_call_that_makes_a_nan_is_captured_and_can_be_repeated():
    start_device()
    weight = nn.Parameter(torch.tensor([0.0, 4.0], device=DEVICE))
    with capturing_nan() as trace:
        (weight.sqrt() * 0).sum().backward()
        torch.tensor([-1.0, 9.0], device=DEVICE).sqrt_().neg()
    in_backward, in_place = (call for call in trace if call.capture)
    assert (in_backward.op, in_backward.node) == ("aten::div", "SqrtBackward0")
    for call in (in_backward, in_place):
        assert cli("repro", "out.ttap", f"--index={call.index}", f"-o{call.index}").returncode == 0
        with torchtap.record(values=True) as again:
            runpy.run_path(f"{call.index}/repro.py", run_name="__main__")
        repeated = next(iter(again.calls(op=call.op)))
        assert [(one.device, one.summary.hash) for one in repeated.inputs] == [
            (one.device, one.summary.hash) for one in call.inputs
        ]


@sim_only
@forked
def test_capturing_makes_no_blocking_copy_for_a_call_that_is_not_saved():
    sim = start_device()
    x = torch.ones(100, device=DEVICE)
    with capturing_nan():
        x.neg()
        sim.reset_counts()
        x.add_(1).mul_(2)
        counts = sim.counts()
    assert (counts.copies, counts.device_synchronizes) == (0, 0)


@sim_only
@forked
def test_the_capture_size_bounds_what_is_copied_for_a_foreach_call():
    sim = start_device()
    tensors = [torch.full((10_000,), -1.0, device=DEVICE) for _ in range(5)]
    with capturing_nan(capture_size=100_000) as trace:
        tensors[0].neg()
        sim.reset_counts()
        torch._foreach_sqrt_(tensors)
        counts = sim.counts()
    assert (counts.copies, counts.operators["aten::copy_"]) == (0, 0)
    assert only(trace, "_foreach_sqrt_").capture is None
    assert "they would exceed --capture-size" in stderr()


@sim_only
@forked
def test_what_ran_before_a_device_side_assert_still_tells_its_cause():
    sim = start_device()
    x = torch.zeros(3, device=DEVICE)
    with torchtap.record(values=True) as trace:
        x.neg()
        with sim.held():
            loss = nn.functional.binary_cross_entropy(x / x, x)
        with pytest.raises(RuntimeError, match="device-side assert"):
            loss.item()
    report = trace.nan()
    assert (report.origin.op, report.json["harms"][0]["kind"]) == ("aten::div", "raised")
    (warning,) = stderr().splitlines()
    assert "cannot be read, and are unchecked: sim: device-side assert" in warning
