"""`collective-mismatch` on jobs that hang, on gloo and on a backend that tells no completions."""

import contextlib
import datetime
import os
import signal
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

import torchtap
from commands import cli
from forks import forked
from jobs import record_job, start_job
from ranks import run_on_ranks

pytestmark = pytest.mark.filterwarnings("ignore::torchtap.TraceWarning")
LINES = Path(__file__).read_text().splitlines()


def source_of(call):
    return LINES[call.line - 1].strip()


def notes_of(report):
    (finding,), (fields,) = report.findings, report.json["findings"]
    return dict(zip(fields["notes"], map(source_of, finding.related), strict=True))


@contextlib.contextmanager
def running(work, count=2):
    job = start_job("job.ttap", run_on_ranks, work, count, values=False)
    try:
        yield job
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.join()


def first_verdict(job):
    while not (report := torchtap.load("job.ttap").check()).findings:
        assert job.is_alive()
        time.sleep(0.2)
    assert job.is_alive()
    return report


def skips_a_reduction(rank):
    other = dist.new_group([0, 1])
    for step in range(3):
        loss = torch.ones(4) * step
        if rank == 1 and step == 2:
            loss = loss + 1
        else:
            dist.all_reduce(loss)
    dist.barrier(other)


@forked
def test_a_deadlock_across_groups_is_diagnosed_while_it_hangs_and_after_it_is_killed():
    with running(skips_a_reduction) as job:
        report = first_verdict(job)
    assert (report.findings[0].ranks, report.findings[0].certain) == ((1,), True)
    assert notes_of(report) == {
        "rank 0 waits here, in collective 3 of group 0 (ranks 0-1)": "dist.all_reduce(loss)",
        "rank 1 waits here, in collective 1 of group 1 (ranks 0-1)": "dist.barrier(other)",
        "rank 1 left the others' path here": "loss = loss + 1",
    }
    assert torchtap.load("job.ttap").check().findings == report.findings


def sleeps_on_one_rank(rank):
    for step in range(2):
        batch = torch.ones(2)
        time.sleep(1000 * (rank == 2 and step == 1))
        dist.all_reduce(batch)


@forked
def test_a_rank_that_is_stuck_elsewhere_is_named_only_while_the_wait_can_be_seen():
    with running(sleeps_on_one_rank, 3) as job:
        report = first_verdict(job)
    assert (report.findings[0].ranks, report.findings[0].certain) == ((2,), False)
    assert notes_of(report)["the last call of rank 2"] == "batch = torch.ones(2)"


def reduces_forever(rank):
    while True:
        time.sleep(0.02 * rank)
        dist.all_reduce(torch.ones(2))
        Path("started").touch()


@forked
def test_a_running_job_whose_ranks_wait_for_a_slow_one_has_no_finding():
    with running(reduces_forever):
        while not Path("started").exists():
            time.sleep(0.05)
        for _ in range(15):
            report = torchtap.load("job.ttap").check()
            assert (report.findings, report.cannot_tell) == ((), False), str(report)
            time.sleep(0.1)


def both_send_first(rank):
    dist.send(torch.ones(2), 1 - rank)
    dist.recv(torch.ones(2), 1 - rank)


@forked
def test_where_all_ranks_do_the_same_none_is_called_the_odd_one():
    with running(both_send_first) as job:
        (finding,) = first_verdict(job).findings
    assert (finding.ranks, finding.call.op) == ((0, 1), "c10d::send")
    assert "cannot tell which rank" in finding.message


def logs_on_one_rank(rank):
    for step in range(4):
        dist.all_reduce(torch.ones(()))
        if rank == 1 and step == 1:
            dist.all_reduce(torch.zeros(()))


@forked
def test_an_extra_collective_that_pairs_with_a_wrong_one_is_blamed_rather_than_the_last():
    with running(logs_on_one_rank, 3) as job:
        (finding,) = first_verdict(job).findings
    assert (finding.ranks, source_of(finding.call)) == ((1,), "dist.all_reduce(torch.zeros(()))")


def fails_on_one_rank():
    def rank_main(rank):
        store, limit = dist.FileStore("store", 2), datetime.timedelta(seconds=60)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=limit)
        dist.barrier()
        dist.all_reduce(torch.ones(2) @ torch.ones(2 + rank))

    context = torch.multiprocessing.start_processes(
        rank_main, nprocs=2, join=False, start_method="fork"
    )
    for process in context.processes:
        process.join()


@forked
def test_the_error_that_ended_one_rank_comes_before_the_wait_of_the_others():
    record_job("job.ttap", fails_on_one_rank)
    raised, hang = torchtap.load("job.ttap").check().findings
    assert (raised.rule, raised.call.op, raised.ranks) == ("raised", "aten::dot", (1,))
    assert (hang.rule, hang.ranks) == ("collective-mismatch", (1,))


def queue_on_each_rank(count, steps_of, size_of, ending):
    """As with NCCL, a collective returns at once, and the trace cannot tell if it has ended."""
    for rank in range(count):
        os.environ["RANK"] = str(rank)
        if (child := os.fork()) == 0:
            dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=count)
            with torchtap.record(f"{rank}.ttap"):
                for step in range(steps_of(rank)):
                    dist.all_reduce(torch.ones(size_of(rank, step)))
                ending()
            os._exit(0)
        os.waitpid(child, 0)
    os.rename("0.ttap", "job.ttap")
    for file in Path().glob("[1-9]*.ttap/*-*"):
        file.rename(Path("job.ttap", file.name))
    return torchtap.load("job.ttap").check()


def die():
    os._exit(1)


@forked
def test_without_completions_other_sizes_are_a_mismatch():
    report = queue_on_each_rank(8, lambda _: 5, lambda *at: 3 if at == (5, 2) else 2, die)
    (finding,) = report.findings
    assert (finding.ranks, finding.call.inputs[0].shape) == ((5,), (3,))
    assert "collective 3 of group 0 (ranks 0-7), ranks 0-4, 6-7 wait" in finding.message


@forked
def test_a_job_that_was_stopped_between_collectives_cannot_be_told_from_a_hang():
    report = queue_on_each_rank(4, lambda rank: 4 if rank == 2 else 5, lambda *_: 2, die)
    assert (report.findings, report.cannot_tell) == ((), True)
    assert "ranks 0-1, 3 wait in c10d.allreduce_, without rank 2" in str(report)
    assert cli("check", "job.ttap").returncode == 2


@forked
def test_recordings_that_end_at_different_collectives_are_no_hang():
    report = queue_on_each_rank(4, lambda rank: 3 + rank, lambda *_: 2, lambda: None)
    assert (report.findings, report.cannot_tell) == ((), False)
