"""Three ranks on three hosts whose clocks are hours apart. No answer may depend on the clocks."""

import itertools
import os
import subprocess
import sys

import pytest

import torchtap
from commands import cli, write

PROGRAM = """\
import itertools, os, sys
import torch, torch.distributed as dist
import torchtap

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=3)

def compute(x, bad):
    return (x.abs() + (-1e6 if bad else 1.0)).log()

def reduced(is_bad):
    total = torch.ones(4)
    for step in range(3):
        total = compute(total, is_bad and step == 1)
        dist.all_reduce(total)
        total.sum().item()

def gathered(is_bad):
    for step in range(3):
        parts = [torch.zeros(4) for _ in range(3)]
        dist.all_gather(parts, compute(torch.full((4,), rank + step + 1.0), is_bad and step == 1))
        torch.stack(parts).sum().item()
        torchtap.step()

def apart(is_bad):
    for step in range(3):
        others_follow = culprit is not None and step == 2
        compute(torch.ones(4), (is_bad and step == 1) or others_follow).sum().item()
        torchtap.step()

def piped_backwards(is_bad):
    x = torch.ones(4)
    if rank < 2:
        dist.recv(x, rank + 1)
    x = compute(x, is_bad)
    dist.send(x, rank - 1) if rank > 0 else x.sum().item()

for program, culprit, skew in itertools.product(
    (reduced, gathered, apart, piped_backwards), (None, 1, 2), (-3600, 3600)
):
    os.environ["SHIM_SKEW"] = str(skew * rank)
    with torchtap.record(f"{program.__name__}.{culprit}.{skew}.{rank}.ttap", values=True):
        program(rank == culprit)
    os.environ["SHIM_SKEW"] = "0"
    dist.barrier()
dist.destroy_process_group()
"""
LINE = PROGRAM.splitlines().index("def compute(x, bad):") + 2
PROGRAMS = ("reduced", "gathered", "apart", "piped_backwards")
CASES = list(itertools.product(PROGRAMS, (1, 2), (-3600, 3600)))


@pytest.fixture(scope="module")
def trace_of(node, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clocks")
    command = [sys.executable, write(folder / "train.py", PROGRAM)]
    ranks = [
        subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **node(host=host), "RANK": rank, "GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank, host in zip("012", "cab", strict=True)
    ]
    assert [rank.wait(timeout=280) for rank in ranks] == [0] * 3
    for file in list(folder.glob("*.ttap/*")):
        whole = folder / file.parent.stem.rpartition(".")[0]
        whole.mkdir(exist_ok=True)
        file.replace(whole / file.name)
    return lambda *case: torchtap.load(folder / ".".join(map(str, case)))


def test_nan_blames_the_rank_that_made_it(trace_of):
    origins = {case: trace_of(*case).nan().origin for case in CASES}
    found = {case: (call.op, call.line, call.rank, call.host) for case, call in origins.items()}
    assert found == {case: ("aten::log", LINE, case[1], "cab"[case[1]]) for case in CASES}


def test_diff_blames_the_rank_that_diverged_and_not_one_that_received_the_difference(trace_of):
    for program, culprit, skew in CASES:
        good = trace_of(program, None, -skew)
        assert good.diff(trace_of(program, None, skew)).identical
        first = good.diff(trace_of(program, culprit, skew)).first
        assert (first.op, first.line, first.rank) == ("aten::add", LINE, culprit), (program, skew)


def test_calls_are_listed_in_one_order_and_name_their_hosts(trace_of):
    behind, ahead = (trace_of("reduced", None, skew) for skew in (-3600, 3600))
    starts = [[next(trace.calls(rank=r)).start_ns for r in (0, 2)] for trace in (behind, ahead)]
    assert [(last - first) // 7000e9 for first, last in starts] == [-2, 1]
    assert behind.text() == ahead.text()
    order = [(call.op, call.rank) for call in behind.calls(op=["c10d::allreduce_", "sum"])]
    assert [rank for op, rank in order if op == "aten::sum"] == [0, 1, 2] * 3
    assert order[:3] == [("c10d::allreduce_", rank) for rank in range(3)]
    columns = cli("show", ahead.path, "--rank", "1").stdout.split()[1:4]
    assert columns == ["rank", "1", "a"]
