"""`diff` on a part of two runs: filters, and windows of steps."""

import pytest
import torch
from torch import nn

import torchtap
from commands import assert_error, cli, only, write
from warm import warm_run

pytestmark = pytest.mark.usefixtures("own_torch_state")


def record(*, changed=False, logs=0, values=True):
    """With `changed` the second layer differs. `logs` extra calls shift the indices."""
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), torch.ones(1, 2)
    model[1].bias.data += changed
    with torchtap.record(values=values) as trace:
        for _ in range(logs):
            x.abs()
        for step in range(3):
            model(x * step).tolist()
            torchtap.step()
    return trace


@pytest.mark.parametrize(
    ("filters", "matched"),
    [({"module": "0"}, 3), ({"tensor": "0.weight"}, 3), ({"op": "mul", "step": range(1, 3)}, 2)],
)
def test_calls_outside_the_filters_are_not_compared(filters, matched):
    a, b = record(), record(changed=True, logs=2)
    report = a.diff(b, **filters)
    assert not a.diff(b).identical
    assert (report.identical, report.json["matched"], report.json["only_in_b"]) == (
        True,
        matched,
        0,
    )
    assert f"agree in the {matched} calls that were compared" in str(report)
    assert "Only the calls that pass the filters" in str(report)


def test_a_difference_within_the_filters_has_the_index_of_show():
    a, b = record(), record(changed=True, logs=2)
    assert a.diff(b, step=2).first == only(b, "addmm", module="1", step=2)
    done = cli("diff", a.path, b.path, "--step", "2")
    assert (done.returncode, done.stdout) == (1, str(a.diff(b, step=2)))
    assert "may diverge earlier" in done.stdout
    assert "op" not in a.diff(b, op="resolve_neg").first.levels  # As tolist() reads a tensor.


@pytest.mark.parametrize("values", [True, False])
def test_a_range_counts_in_run_b_and_is_not_shifted_by_extra_calls(values):
    a, b = record(values=values), record(logs=4, values=values)
    for start in range(4, len(b) - 3):
        report = a.diff(b, start=start, stop=start + 3)
        assert (report.identical, report.json["only_in_a"], report.json["only_in_b"]) == (
            True,
            0,
            0,
        )
        assert 1 <= report.json["matched"] <= 3


def test_a_range_passes_over_earlier_differences():
    a, b = record(), record(changed=True, logs=4)
    same, differing = b.calls(op="addmm", step=1)
    assert a.diff(b, start=same.index).first == differing
    assert a.diff(b, start=same.index, stop=differing.index).json["matched"] == 1
    assert a.diff(b, op="addmm", tail=1).first == only(b, "addmm", module="1", step=2)


@pytest.mark.parametrize(
    ("filters", "reason"),
    [
        ("--op conv*", "select 0 calls of run A and 0 of run B"),
        ("--op abs", "select 0 calls of run A and 2 of run B"),
        ("--op t", "views and allocations are never compared"),
        ("--range 1000:", "holds no call of run B"),
        ("--range :2", "no selected call is made by both"),
    ],
)
def test_with_nothing_to_compare_it_cannot_tell(filters, reason):
    a, b = record(), record(logs=2)
    assert_error(cli("diff", a.path, b.path, *filters.split()), "cannot tell", reason)


def test_rank_takes_the_same_rank_of_both_runs(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    a, b = record(), record(changed=True)
    assert a.diff(b, rank=1).first.rank == 1
    assert a.diff(b, ranks=(1, 1), module="0").identical
    assert_error(cli("diff", a.path, b.path, "--rank", "0"), "holds no rank 0")
    assert_error(cli("diff", a.path, "--rank", "1", "--ranks", "1", "1"), "not both")


WINDOWED = """
    import sys
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(8):
        optimizer.zero_grad()
        (model(torch.randn(3, 2)).sum() * (torch.nan if step == 5 else 1.0)).backward()
        optimizer.step()
"""


def test_answers_keep_to_the_steps_that_were_recorded(folder):
    script, traces = write("train.py", WINDOWED), []
    for name, windows in (("a", ["1:4"]), ("b", ["0:1", "2:5", "6:7"])):
        steps = [f"--steps={window}" for window in windows]
        assert warm_run("-o", name, "--values", *steps, script).returncode == 0
        traces.append(torchtap.load(name))
    a, b = traces
    assert (a.windows, b.windows) == (("1:4",), ("0:1", "2:5", "6:7"))

    report = a.diff(b)
    assert (report.identical, report.json["steps"], report.json["extras"]) == (True, [[2, 4]], [])
    assert report.json["matched"] == a.diff(a, step=range(2, 4)).json["matched"]
    assert "only steps 2 to 3 could be compared" in str(report)
    with pytest.raises(torchtap.TraceError, match=r"cannot tell.*in the steps that both have"):
        a.diff(b, step=1)

    assert "Only steps 1:4 were recorded" in str(a.nan())
    assert b.nan().cause == "before_window"
    assert "Calls in other steps may have" in str(b.why("weight"))
    assert "recorded with --steps 1:4" in cli("show", "a", "--step", "0").stderr
