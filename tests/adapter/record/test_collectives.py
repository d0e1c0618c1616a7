"""The group, sequence number, peer and completion of collectives, on real gloo ranks."""

from pathlib import Path

import collectives_program
import pytest

import torchtap
from commands import WITH_SUPPORT, cli, only, write
from warm import warm_run


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collectives")
    script = Path(collectives_program.__file__)
    done = warm_run("--values", "-o", "out.ttap", script, cwd=folder, env=WITH_SUPPORT)
    assert done.returncode == 0, done.stderr
    return torchtap.load(folder / "out.ttap")


def facts(trace, scope, rank, op="c10d::*"):
    return [call.collective for call in trace.calls(op=op, scope=scope, rank=rank)]


@pytest.mark.parametrize("rank", range(3))
def test_the_collectives_of_a_group_are_numbered_alike_on_every_rank(trace, rank):
    assert [(c.group, c.ranks, c.sequence, c.peer) for c in facts(trace, "counted", rank)] == [
        ("0", (0, 1, 2), sequence, None) for sequence in (1, 2, 3)
    ]


def test_members_and_peers_are_global_ranks(trace):
    for rank, peer in ((0, 2), (2, 0)):
        assert [(c.ranks, c.peer, c.state) for c in facts(trace, "subgroup", rank)] == [
            ((0, 2), None, "completed"),
            ((0, 2), peer, "completed"),
        ]
    assert "(ranks 0, 2) with rank 2, completed after" in cli("show", trace.path).stdout


def test_the_calls_of_worker_threads_belong_to_their_collective(trace):
    gather = only(trace, "c10d::allgather_", rank=1)
    others = [call for call in trace.calls(rank=1) if call.tid != gather.tid]
    assert all(call.collective.worker for call in others)
    own = [call for call in others if call.collective.sequence == gather.collective.sequence]
    assert [call.op for call in own].count("aten::copy_") >= 3
    assert all(call.start_ns < gather.collective.end_ns for call in own)
    assert not gather.collective.worker


def test_a_functional_collective_has_its_group(trace):
    (found,) = facts(trace, "functional", 2, "_c10d_functional::all_reduce")
    assert (found.ranks, found.sequence, found.state) == ((0, 1, 2), 5, "completed")


def test_a_collective_completes_when_its_last_rank_joins_and_not_when_its_call_returns(trace):
    call = only(trace, "c10d::allreduce_", scope="late", rank=0)
    last = only(trace, "c10d::allreduce_", scope="late", rank=2)
    returned = call.start_ns + call.duration_ns
    assert returned + collectives_program.DELAY_S * 1e9 < last.start_ns < call.collective.end_ns


def test_a_collective_that_times_out_has_failed(trace):
    call = only(trace, "c10d::allreduce_", scope="abandoned")
    assert call.collective.state == "failed"
    assert call.collective.end_ns - call.start_ns > 1e9
    assert [row["failed"] for row in trace.stats().json["collectives"] if row["failed"]] == [1]


def test_nan_follows_the_group_that_delivered_the_value(trace):
    origin = trace.nan().origin
    assert (origin.rank, origin.op) == (1, "aten::log")


def test_a_collective_that_hangs_until_the_job_is_killed_is_pending(folder):
    program = """
        import os, torch, torch.distributed as dist
        from ranks import run_on_ranks

        def main(rank):
            other = dist.new_group()
            if rank == 1:
                dist.all_reduce(torch.ones(1), async_op=True)
            dist.barrier(other)
            os.kill(os.getpid(), 9) if rank == 1 else os.wait()
            os._exit(0)

        run_on_ranks(main)
    """
    cli("run", write("hang.py", program), env=WITH_SUPPORT)
    with pytest.warns(torchtap.TraceWarning, match="incomplete"):
        call = only(torchtap.load("hang.ttap"), "c10d::allreduce_")
    assert (call.rank, call.collective.state, call.collective.end_ns) == (1, "pending", None)
