"""Threads, child processes and ranks: every call is in the trace, exactly once."""

import collections
import os
import sys
import threading

import pytest
import torch

import torchtap
from commands import cli, record_code, write


def test_threads_are_recorded_whenever_they_started():
    go = threading.Event()

    def work(count):
        go.wait()
        x = torch.ones(1)
        for _ in range(count):
            x.neg()

    early = threading.Thread(target=work, args=(700,))
    early.start()
    with torchtap.record() as trace:
        late = [threading.Thread(target=work, args=(1000 + number,)) for number in range(4)]
        for thread in late:
            thread.start()
        go.set()
        for thread in (early, *late):
            thread.join()
    calls = list(trace.calls(op="neg"))
    assert collections.Counter(call.tid for call in calls) == {
        early.native_id: 700,
        **{thread.native_id: 1000 + number for number, thread in enumerate(late)},
    }
    assert {call.function for call in calls} == {"work"}


def test_a_profiler_that_starts_and_stops_inside_takes_nothing_away():
    x = torch.ones(1)
    with torchtap.record() as trace:
        for _ in range(2):
            x.neg()
            with torch.profiler.profile(record_shapes=True, with_stack=True) as profile:
                x.neg()
                x.neg()
            x.neg()
    assert len(list(trace.calls(op="neg"))) == 8
    assert [event.name for event in profile.events()].count("aten::neg") == 2


def test_forked_and_spawned_workers_have_files_of_their_own(folder):
    write(
        "load.py",
        """
        import torch
        from torch.utils.data import DataLoader

        class Rows:
            def __len__(self):
                return 6

            def __getitem__(self, index):
                return torch.full((2,), index - 4.0).sqrt()

        if __name__ == "__main__":
            for method, workers in (("fork", 2), ("spawn", 1)):
                options = {"num_workers": workers, "multiprocessing_context": method}
                for batch in DataLoader(Rows(), 3, **options):
                    batch.cos().sum().item()
        """,
    )
    assert cli("run", "--values", "load.py").returncode == 0
    trace = torchtap.load("load.ttap")
    workers = collections.Counter(call.pid for call in trace.calls(op="sqrt"))
    (main,) = {call.pid for call in trace.calls(op="cos")}
    assert sorted(workers.values()) == [3, 3, 6]
    assert len(list(trace.calls(op="cos", pid=main))) == 4
    assert {int(path.name.partition("-")[0]) for path in trace.path.glob("*.seg")} == {
        main,
        *workers,
    }
    origin = trace.nan().origin
    assert (origin.op, origin.function, origin.pid in workers) == (
        "aten::sqrt",
        "__getitem__",
        True,
    )


RANKS = """
    import os
    import torch
    import torch.distributed as dist
    from torch import nn

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(3):
        offset = 0.0 if (rank, step) == (1, 1) else 1.0
        y = model(torch.ones(1, 2))
        loss = (y - y.detach() + offset).sqrt().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()
"""


def record_two_ranks(folder, code):
    script = write(folder / "train.py", code)
    launch = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1")
    done = cli(
        *("run", "--values", "-o", folder / "ranks.ttap", "--"),
        *(sys.executable, *launch, "--nproc-per-node", "2", script),
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0, done.stderr
    return torchtap.load(folder / "ranks.ttap")


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return record_two_ranks(tmp_path_factory.mktemp("ranks"), RANKS)


def test_under_torchrun_calls_carry_their_rank_and_collectives_appear(two_ranks):
    for rank in (0, 1):
        forward = [(call.step, call.module) for call in two_ranks.calls(op="addmm", rank=rank)]
        assert forward == [(step, "module") for step in range(3)]
        reductions = list(two_ranks.calls(op="c10d::allreduce_", rank=rank, phase="backward"))
        assert [call.step for call in reductions] == [0, 1, 2]
        assert not reductions[0].inputs[0].written.checked
    assert "rank 1" in cli("show", two_ranks.path, "--tail").stdout


def test_nan_crosses_ranks(two_ranks):
    origin = two_ranks.nan().origin
    assert (origin.rank, origin.step, origin.node) == (1, 1, "SqrtBackward0")
    harmful = [source["call"] for source in two_ranks.nan(all=True).json["sources"]]
    assert (0, "c10d::allreduce_") in {(call["rank"], call["op"]) for call in harmful}


def test_nan_crosses_ranks_through_the_buffers_of_a_gather(folder):
    script = """
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        dist.all_reduce(torch.ones(1))
        parts = [torch.zeros(2), torch.zeros(2)]
        dist.all_gather(parts, torch.tensor([1.0, -dist.get_rank()]).sqrt())
        if dist.get_rank() == 0:
            parts[1].sum().item()
        dist.destroy_process_group()
    """
    origin = record_two_ranks(folder, script).nan().origin
    assert (origin.rank, origin.op) == (1, "aten::sqrt")


def test_diff_compares_two_ranks(two_ranks):
    report = two_ranks.diff(ranks=(0, 1))
    first = report.first
    assert (report.kind, first.op, first.rank, first.step) == ("arguments", "aten::add", 1, 1)
    assert cli("diff", two_ranks.path, "--ranks", "0", "0").returncode == 0


def test_a_rank_that_no_variable_names_is_learned_and_dtensors_are_read_through(folder):
    assert "RANK" not in os.environ
    done = record_code(
        """
        import os
        import torch.distributed as dist
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.ones(1).neg()
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(1))
        mesh = init_device_mesh("cpu", (1,))
        distribute_tensor(torch.tensor([1.0, -1.0]), mesh, [Shard(0)]).log().full_tensor().tolist()
        dist.destroy_process_group()
        """,
        "--values",
    )
    assert done.returncode == 0, done.stderr
    trace = torchtap.load("out.ttap")
    assert {call.rank for call in trace} == {0}
    origin = trace.nan().origin
    assert (origin.op, origin.line, origin.outputs[0].summary.nan) == ("aten::log", 12, 1)
