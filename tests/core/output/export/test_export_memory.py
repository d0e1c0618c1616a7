"""Counters for Perfetto, and the table of lifetimes."""

import pyarrow.parquet
import pytest
import torch
from exporting import export
from perfetto_slices import calls_of, read, read_counters

import torchtap
from memory_accuracy import recorded


@pytest.fixture(scope="module")
def training():
    def program():
        model = torch.nn.Sequential(torch.nn.Linear(40, 50), torch.nn.Tanh())
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(8000, 40)).sum().backward()
            optimizer.step()

    return recorded(program)


def test_perfetto_has_the_total_and_each_kind_over_time(training, tmp_path):
    path = export(tmp_path / "out.perfetto", training.path)
    counters, (device,) = read_counters(path), training.memory().devices
    peak = (device.call.start_ns, device.peak_bytes)
    assert max(counters.pop("memory cpu"), key=lambda point: point[1]) == peak
    at_peak = {
        name.removeprefix("memory cpu "): dict(points)[peak[0]] for name, points in counters.items()
    }
    assert {**dict.fromkeys(device.by_kind, 0), **at_peak} == device.by_kind
    assert len(calls_of(read(path)[0])) == len(training)

    step = list(training.calls(step=1))
    points = read_counters(export(tmp_path / "step.perfetto", training.path, "--step", "1"))[
        "memory cpu"
    ]
    assert (
        step[0].start_ns <= points[0][0] < points[-1][0] <= step[-1].start_ns + step[-1].duration_ns
    )


def test_lifetimes_join_the_calls_and_ignore_their_filters(training, tmp_path):
    folder = export(tmp_path / "out.parquet", training.path)
    (file,) = folder.glob("lifetimes-*.parquet")
    rows = pyarrow.parquet.read_table(file).to_pylist()
    assert rows == training.to_arrow(table="lifetimes", stop=3).to_pylist()
    calls = {call["id"]: call for call in training.to_arrow().to_pylist()}
    saved = [row for row in rows if row["op"] == "aten::tanh"]
    assert [(row["made_step"], row["freed_step"]) for row in saved] == [(0, 0), (1, 1), (2, 2)]
    for row in saved:
        assert (row["bytes"], row["shape"], row["kind"]) == (1_600_000, [8000, 50], "activation")
        assert (row["module"], row["node"]) == ("1", "TanhBackward0")
        assert [calls[row[key]]["op"] for key in ("made_by", "last_used_by")] == [
            "aten::tanh",
            "aten::tanh_backward",
        ]
    named = {row["name"]: (row["kind"], row["bytes"]) for row in rows}
    assert named["0.weight.exp_avg"] == ("optimizer_state", 8000)
    export(folder, training.path, "--force")


def test_a_trace_without_memory_has_no_lifetimes(trace, tmp_path):
    assert not list(export(tmp_path / "out.parquet", trace.path).glob("lifetimes*"))
    with pytest.raises(torchtap.TraceError, match="--memory"):
        trace.to_arrow(table="lifetimes")
