"""Names, exceptions, collectives and events in the exports, and the filters in each format."""

from dataclasses import astuple

import pyarrow.parquet
import pygraphviz
import pytest
from exporting import export
from perfetto_slices import calls_of
from perfetto_slices import read as read_perfetto

import torchtap
from commands import assert_error, cli, only, show_json, write

JOB = """
    import multiprocessing
    import os

    import torch
    import torch.distributed as dist


    def work(rank):
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        y = torch.nn.Linear(2, 2)(torch.ones(2)).detach()
        works = [dist.all_reduce(y.clone(), async_op=True) for _ in range(8)]
        for work in works:
            work.wait()
        dist.all_gather([torch.empty(2), torch.empty(2)], y)
        dist.recv(y, 0) if rank else dist.send(y, 1)
        dist.barrier()
        dist.destroy_process_group()


    other = multiprocessing.get_context("fork").Process(target=work, args=(1,))
    other.start()
    work(0)
    other.join()
    raise ValueError("out of <data>")
"""
ignores_the_exception = pytest.mark.filterwarnings("ignore::torchtap.TraceWarning")


def read_dot(path):
    return pygraphviz.AGraph(str(path))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    done = cli("run", write(folder / "job.py", JOB), cwd=folder)
    assert "ValueError: out of <data>" in done.stderr
    return torchtap.load(folder / "job.ttap")


@pytest.mark.parametrize(
    "filters",
    [
        *("--op addmm", "--range 5:20", "--api F.relu", "--module block", "--scope Optimizer.*"),
        *("--file caf*.py", "--phase backward", "--step 1", "--thread 1", "--tensor block.0.w*"),
        "--level call --tensor *.grad --step 1:",
    ],
)
def test_each_filter_chooses_the_calls_of_show_in_every_format(trace, filters, tmp_path):
    words = [trace.path, *filters.split()]
    indices = [call["index"] for call in show_json(*words)]
    assert 0 < len(indices) < len(trace)
    folder = export(tmp_path / "out.parquet", *words)
    calls, tensors = map(pyarrow.parquet.read_table, sorted(folder.iterdir()))
    assert calls["index"].to_pylist() == indices
    assert set(tensors["index"].to_pylist()) <= set(indices)
    slices, _ = read_perfetto(export(tmp_path / "out.perfetto", *words))
    assert [piece.args["index"] for piece in calls_of(slices)] == indices
    graph = read_dot(export(tmp_path / "out.dot", *words))
    assert sorted(int(node[4:]) for node in graph if node.startswith("call")) == indices


@ignores_the_exception
def test_rank_and_pid_choose_a_process(job, tmp_path):
    calls = list(job.calls(rank=1))
    for option, value in (("--rank", 1), ("--pid", calls[0].pid)):
        graph = read_dot(export(tmp_path / f"{value}.dot", job.path, option, str(value)))
        assert {node for node in graph if "call" in node} == {f"call{c.index}" for c in calls}
    assert_error(cli("why", job.path, "weight"), "choose one: --rank 0, --rank 1")
    assert (
        job.why("weight", rank=1).call.rank == job.why("weight", at=calls[-1].index).call.rank == 1
    )


@ignores_the_exception
def test_the_tables_have_the_facts_of_the_json(trace, job):
    for source in (trace, job):
        calls = list(source.calls(events=True))
        for row, call in zip(source.to_arrow(events=True).to_pylist(), calls, strict=True):
            for name in (
                *("user_file", "user_line", "user_function", "package_file", "setup"),
                *("grad_enabled", "training", "interrupted", "raised"),
            ):
                assert row[name] == getattr(call, name)
            error = astuple(call.error) if call.error else (None, None)
            assert (row["error_type"], row["error_message"]) == error
            collective = [value for name, value in row.items() if name.startswith("collective_")]
            if call.collective:
                collective[1] = tuple(collective[1])
            assert tuple(collective) == (
                astuple(call.collective) if call.collective else (None,) * 7
            )
            assert row["event"] == (None if call.levels else call.op.removeprefix("torchtap::"))
        by_id = {call.id: call for call in calls}
        for row in source.to_arrow(table="tensors", events=True).to_pylist():
            call = by_id[row["call_id"]]
            tensor = (call.outputs if row["role"] == "output" else call.inputs)[row["position"]]
            assert row["tensor"] == tensor.id
            names = ("name", "requires_grad", "saved", *(("kind", "model") * bool(tensor.name)))
            assert [row[name] for name in names] == [getattr(tensor, name) for name in names]
    rows = trace.to_arrow(table="tensors", op="addmm", module="block", step=0).to_pylist()
    assert [(row["name"], row["view_of"], row["kind"]) for row in rows[:3]] == [
        *(("block.0.bias", None, "parameter"), (None, None, None)),
        (None, "block.0.weight", "parameter"),
    ]


def test_perfetto_and_dot_label_names_errors_and_events(trace, tmp_path):
    addmm, failed = only(trace, "addmm", module="block", step=0), only(trace, "div")
    bias, x, weight = (tensor.id for tensor in addmm.inputs)
    slices, _ = read_perfetto(export(tmp_path / "out.perfetto", trace.path, "--events"))
    calls = calls_of(slices)
    args = calls[addmm.index].args
    assert args["names"] == f"${bias} = block.0.bias, ${weight} = view of block.0.weight"
    assert (args["saved"], args["training"], args["grad_enabled"]) == (f"${x}", True, True)
    assert calls[failed.index].args["error_message"] == failed.error.message
    assert [piece.args.get("setup", False) for piece in calls] == [call.setup for call in trace]
    shown = [f"{s.name}: {s.args['tensors']}" for s in slices if s.category == "event"]
    assert shown == [event.text for event in trace.events()] != []

    graph = read_dot(export(tmp_path / "out.dot", trace.path, "--events"))
    labels = {edge.attr["label"] for edge in graph.in_edges(f"call{addmm.index}")}
    assert labels >= {f"${bias}\\nblock.0.bias", f"${weight}\\nview of block.0.weight"}
    assert "\\nRuntimeError: " in graph.get_node(f"call{failed.index}").attr["label"]
    returned = next(event for event in trace.events() if event.kind == "returned")
    (producer,) = graph.predecessors(f"event{returned.call.id}")
    assert producer == f"call{trace.why(returned.tensors[0].id).call.index}"


@ignores_the_exception
def test_a_collective_spans_until_it_completes(job, tmp_path):
    path = export(tmp_path / "out.perfetto", job.path)
    slices, _ = read_perfetto(path)
    spans = {piece.args["index"]: piece for piece in slices if piece.category == "collective"}
    calls = list(job.calls(op="c10d::allreduce_"))
    assert len(calls) == 16
    for call in calls:
        span = spans[call.index]
        assert (span.start_ns, span.end_ns) == (call.start_ns, call.collective.end_ns)
        assert span.track == (f"rank {call.rank}, pid {call.pid}", f"group {call.collective.group}")
        assert (span.args["ranks"], span.args["sequence"]) == ("0-1", call.collective.sequence)
        assert span.around == []
    (ending,) = (piece for piece in slices if piece.category == "exception")
    (exception,) = job.exceptions
    assert (ending.name, ending.args["message"]) == ("ValueError", "out of <data>")
    assert (exception.rank, exception.line) == (0, len(JOB.splitlines()))
    assert ending.args["user_line"] == exception.user_line


@ignores_the_exception
def test_show_words_a_collective_and_the_calls_that_carry_it_out(job):
    lines = cli("show", job.path).stdout.splitlines()
    gather = only(job, "c10d::allgather_", rank=0)
    name = f"collective {gather.collective.sequence} of group {gather.collective.group}"
    assert f"  {name} (ranks 0-1), completed after " in lines[gather.index]
    assert "(ranks 0-1) with rank 1" in lines[only(job, "c10d::send").index]
    workers = [call for call in job.calls(op="copy_", rank=0) if call.thread != 0]
    workers = [call for call in workers if call.collective.sequence == gather.collective.sequence]
    assert workers
    assert all(f" part of {name}" in lines[call.index] for call in workers)
