"""`diff` pairs the steps of resumed jobs and of trimmed traces."""

import copy

import pytest
import torch
from torch import nn

import torchtap
from commands import assert_error, cli

pytestmark = pytest.mark.usefixtures("own_torch_state")


def train(steps, saved=None, *, lose=None, save_at=3, foreach=False, rate=0.01):
    """Returns the trace, and the checkpoint from before step `save_at`."""
    torch.manual_seed(0)
    batches, checkpoint = torch.randn(9, 4, 8), None
    torch.manual_seed(saved is not None)
    with torchtap.record(values=True) as trace:
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters(), rate, foreach=foreach)
        loaders = {"model": model.load_state_dict, "optimizer": optimizer.load_state_dict}
        for part, load in {**loaders, "generator": torch.set_rng_state}.items():
            if saved and part != lose:
                load(copy.deepcopy(saved[part]))
        for step in steps:
            loss = model(batches[step]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
            if step + 1 == save_at:
                checkpoint = copy.deepcopy({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "generator": torch.get_rng_state()})
        model.eval()(batches[8]).tolist()
    return trace, checkpoint


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(("end", "paired"), [(6, 3), (5, 2), (8, 3)])
def test_a_resumed_job_agrees_with_the_steps_that_it_continues(end, paired, foreach):
    full, saved = train(range(6), foreach=foreach)
    resumed, _ = train(range(3, end), saved, foreach=foreach)
    report, back = full.diff(resumed), resumed.diff(full)
    assert (report.identical, back.identical) == (True, True), f"{report}{back}"
    assert [report.json[key] for key in ("pairing", "step_offset", "steps", "only_in_b")] == ["resumed", 3, [[0, paired]], 0]
    assert (back.json["step_offset"], back.json["steps"]) == (-3, [[3, 3 + paired]])
    assert f"steps 0 to {paired - 1} of run B with steps 3 to {paired + 2} of run A" in str(report)


def test_what_a_checkpoint_loses_is_where_the_runs_part():
    full, saved = train(range(6))
    report = full.diff(train(range(3, 6), saved, lose="optimizer")[0])
    assert (report.first.phase, report.first.step, report.json["a"]["step"]) == ("optimizer", 0, 3)
    assert report.json["parameter"] == "0.weight"
    report = full.diff(train(range(3, 6), saved, lose="generator")[0])
    assert (report.kind, report.first.module) == ("random_state", "1")
    report = full.diff(train(range(3), saved)[0])
    assert (report.kind, report.first.module, report.json["step_offset"]) == ("inputs", "0", 3)


def test_the_user_can_pair_the_steps():
    full, saved = train(range(6))
    resumed, _ = train(range(3, 6), saved, lose="model")
    assert full.diff(resumed).json["pairing"] is None
    done = cli("diff", full.path, resumed.path, "--pair-steps", "4", "1")
    assert (done.returncode, done.stdout) == (1, str(full.diff(resumed, pair_steps=(3, 0))))
    assert "As asked, this compares steps 0 to 2 of run B with steps 3 to 5" in done.stdout
    assert "on 0.bias: its inputs differ" in done.stdout

    good, _ = train(range(3, 6), saved)
    assert not full.diff(good, pair_steps=(0, 0)).identical
    assert full.diff(good, step=1).json["steps"] == [[1, 2]]
    assert full.diff(good, step=1).identical
    for step in ("50", "9" * 15):
        assert_error(cli("diff", full.path, good.path, "--pair-steps", step, "0"), "holds steps 0 to 6")
    with pytest.raises(ValueError, match="a step of each run"):
        full.diff(good, pair_steps=3)


def test_weights_that_stay_as_they_are_do_not_shift_the_steps():
    a, b = (train(range(4), rate=0.0)[0] for _ in range(2))
    assert (a.diff(b).identical, a.diff(b).json["pairing"]) == (True, None)


def test_a_job_that_begins_where_the_other_ends_cannot_be_compared():
    first, saved = train(range(3))
    second, _ = train(range(3, 6), saved)
    assert_error(cli("diff", first.path, second.path), "cannot tell", "run B begins with the weights")


def walk(size, *, marks_steps, wrong=None):
    torch.manual_seed(0)
    x = torch.ones(4)
    with torchtap.record(values=True, max_size=size) as trace:
        for step in range(15_000):
            x = x + torch.randn(4) * (2 if step == wrong else 1)
            if marks_steps:
                torchtap.step()
        x.tolist()
    return trace


@pytest.mark.filterwarnings("ignore:.*--max-size")
@pytest.mark.parametrize("marks_steps", [True, False])
def test_trimmed_traces_are_compared_where_they_overlap(marks_steps):
    whole, short = walk(None, marks_steps=marks_steps), walk("1MB", marks_steps=marks_steps)
    for report in (whole.diff(short), short.diff(whole)):
        assert (report.identical, report.json["pairing"], report.json["extras"]) == (True, "trimmed", [])
        assert len(short) - 4 <= report.json["matched"] < len(whole) / 2
    late = whole.diff(walk("1MB", marks_steps=marks_steps, wrong=14_990))
    assert (late.kind, late.first.op) == ("arguments", "aten::mul")

    early = walk("1MB", marks_steps=marks_steps, wrong=5)
    if marks_steps:
        assert "may diverge earlier" in str(whole.diff(early))
    else:
        with pytest.raises(torchtap.TraceError, match=r"cannot tell.*may have diverged earlier"):
            whole.diff(early)
