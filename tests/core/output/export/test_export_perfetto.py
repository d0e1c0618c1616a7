"""The Perfetto export."""

from collections import defaultdict

import pytest
import torch
from exporting import HOSTILE, export
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket
from perfetto_slices import calls_of, read
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap


@pytest.mark.parametrize("level", ["call", "op", "all"])
def test_each_call_is_a_slice_within_its_step_phase_and_modules(trace, level, tmp_path):
    slices, _ = read(export(tmp_path / "out.perfetto", trace.path, "--level", level))
    assert all(piece.end_ns is not None for piece in slices)
    paths = {"block.0": ["block", "block.0"], "block.1": ["block", "block.1"], HOSTILE: [HOSTILE]}
    for piece, call in zip(calls_of(slices), trace.calls(level), strict=True):
        assert piece.name == f"{call.op.replace('::', '.')}.{call.overload}"
        assert (piece.start_ns, piece.end_ns) == (call.start_ns, call.start_ns + call.duration_ns)
        assert piece.track == (f"rank 1, pid {call.pid}", f"thread {call.thread}")
        for name in ("text", "api", "module", "module_class", "file", "line"):
            assert piece.args.get(name) == getattr(call, name)
        assert piece.args.get("raised", False) == call.raised
        groups = [f"step {call.step}", call.phase]
        groups += ["Sequential", *paths[call.module]] if call.module else []
        groups += [call.node] if call.node else []
        assert [outer.name for outer in piece.around if outer.category != "call"] == groups
    (masked,) = (s for s in slices if s.name.startswith("aten.masked_fill."))
    assert (masked.args["non_finite"], masked.args["bytes"]) == (3, 24)
    assert masked.args["text"].endswith(", nan)")


@pytest.mark.parametrize(("level", "forward"), [("op", "addmm"), ("call", "linear")])
def test_backward_is_linked_to_forward(ranks, level, forward, tmp_path):
    paths = (trace.path for trace in ranks)
    slices, _ = read(export(tmp_path / "out.perfetto", *paths, "--level", level))
    flows = defaultdict(list)
    for piece in slices:
        for flow in piece.flows:
            flows[flow].append(piece)
    links = [flow for flow in flows.values() if flow[-1].name == "AddmmBackward0"]
    assert len(links) == 8  # Layers, steps and ranks.
    for source, node in links:
        assert source.name == f"aten.{forward}.default"
        assert (source.track, source.around[0].name) == (node.track, node.around[0].name)
        assert source.args["module"] == node.around[-1].name


def test_ranks_with_one_pid_have_tracks_of_their_own(ranks, tmp_path):
    slices, threads = read(export(tmp_path / "out.perfetto", *(trace.path for trace in ranks)))
    assert (len({pid for pid, _ in threads}), len({tid for _, tid in threads})) == (2, 4)
    names = [piece.track[0].partition(",")[0] for piece in calls_of(slices)]
    assert names == ["rank 0"] * len(ranks[0]) + ["rank 1"] * len(ranks[1])


def test_a_call_that_never_ended_stays_open_with_its_groups(tmp_path):
    class ExportsMidway(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            export(tmp_path / "out.perfetto", trace.path, "--level", "call")
            return func(*args, **kwargs)

    with torchtap.record() as trace:
        torch.ones(1)
        with ExportsMidway():
            torch.zeros(1)
    slices, _ = read(tmp_path / "out.perfetto")
    unended = [piece.name for piece in slices if piece.end_ns is None]
    assert unended == ["step 0", "forward", "aten.zeros.default"]


def test_names_are_right_after_their_table_has_started_over(tmp_path):
    x, names = torch.ones(1), [f"{number}{'x' * 4000}" for number in range(4200)]
    code = compile("x.neg()", "", "exec")
    codes = [code.replace(co_filename=name) for name in names]
    with torchtap.record() as trace:
        for code in codes:
            exec(code, {"x": x})
    path = export(tmp_path / "out.perfetto", trace.path)
    assert [piece.args["file"] for piece in calls_of(read(path)[0])] == names
    packets = Trace.FromString(path.read_bytes()).packet
    assert sum(p.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED for p in packets) == 2
