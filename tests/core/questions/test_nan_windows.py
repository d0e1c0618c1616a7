"""`nan` on a trace of some steps only, and `nan` and `diff` on calls that checkpointing ends."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

import torchtap
from commands import write
from warm import warm_run

# Steps 1, 2 and 5 are recorded. Each line that ends in a name is the first to read a NaN.
PROGRAM = """
import math
import numpy
import torch

weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
early = torch.ones(3).neg().log()
mask = torch.full((3, 3), -math.inf).triu(1)
total, stale, kept, shared, beside = (torch.zeros(3) for _ in range(5))
for step in range(6):
    if step == 1:
        early.sum().item()  # before_all
        stale.sub_(1).sqrt_()
        kept.sub_(1).log_()
        total.add_(1)
    if step == 2:
        kept.sum().item()
    if step == 3:
        stale.fill_(2).acos_()
        total.div_(0)
        beside[2] = math.nan
    if step == 5:
        stale.sum().item()  # stale
        total[0].item()  # overflowed
        beside[0] = 1
        beside.sum().item()  # beside
        mask.sum().item()  # mask
        torch.from_numpy(numpy.full(2, math.nan)).sum().item()  # new_data
        shared.numpy()[0] = math.nan
        shared.sum().item()  # seen_finite
        fresh = torch.ones(2)
        fresh.numpy()[0] = math.nan
        fresh.sum().item()  # made_here
    weight.sum().backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    steps = ("--steps", "1:3", "--steps", "5:6")
    done = warm_run("--values", *steps, "-o", folder / "t.ttap", write(folder / "p.py", PROGRAM))
    assert done.returncode == 0, done.stderr
    return torchtap.load(folder / "t.ttap").nan(all=True)


def sources(report):
    lines = PROGRAM.splitlines()
    return {
        lines[source["call"]["line"] - 1].split()[-1]: (source["cause"], source["fate"])
        for source in report.json["sources"]
    }


def test_a_value_from_an_unrecorded_step_is_older_than_the_window(report):
    assert (report.cause, report.origin.step) == ("before_window", 1)
    assert "older than" in str(report)
    for name in ("before_all", "stale", "overflowed", "beside"):
        assert sources(report)[name] == ("before_window", "harm"), name


def test_what_the_window_shows_keeps_its_own_cause(report):
    found = sources(report)
    assert found["kept.sub_(1).log_()"] == ("computed", "harm")
    assert found["stale.sub_(1).sqrt_()"] == ("computed", "unused")
    assert found["mask"] == ("constant", "mask")
    assert found["new_data"] == ("input_data", "harm")
    assert found["seen_finite"][0] != "before_window"
    assert found["made_here"] == ("outside_write", "harm")


def checkpointed(stops_early, values):
    x = torch.ones(2, 2, requires_grad=True)
    with torchtap.record(values=values) as trace, set_checkpoint_early_stop(stops_early):
        checkpoint(lambda x: x.sub(math.inf).sin(), x, use_reentrant=False).sum().backward()
    assert sum(call.interrupted for call in trace) == stops_early
    return trace


@pytest.mark.parametrize("values", [False, True])
def test_a_call_that_checkpointing_ends_early_is_no_difference(values):
    report = checkpointed(True, values).diff(checkpointed(False, values))
    assert report.identical, str(report)


def test_a_call_that_checkpointing_ends_early_discards_nothing():
    x = torch.ones(2, requires_grad=True)
    with torchtap.record(values=True) as trace:
        checkpoint(lambda x: x.neg().log().detach().isnan() * x, x, use_reentrant=False)
        y = checkpoint(lambda x: x.detach().neg().log().mul(x), x, use_reentrant=False)
        y.backward(torch.ones(2))
    ends = [source["end"] for source in trace.nan(all=True).json["sources"]]
    assert any(call.interrupted for call in trace)
    assert not any(end["interrupted"] for end in ends)
