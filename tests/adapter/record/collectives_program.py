"""Collectives on three ranks, each under a scope that names it."""

import contextlib
import datetime
import time

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.profiler import record_function

from ranks import run_on_ranks

DELAY_S = 0.3


def main(rank):
    ends = dist.new_group([0, 2])
    hasty = dist.new_group([0, 1], timeout=datetime.timedelta(seconds=2))
    x = torch.ones(2)
    with record_function("counted"):
        for _ in range(3):
            dist.all_reduce(x)
    with record_function("subgroup"):
        if rank != 1:
            dist.broadcast(x, 2, ends)
            dist.send(x, 2, ends) if rank == 0 else dist.recv(x, 0, ends)
    with record_function("gather"):
        dist.all_gather([torch.zeros(2) for _ in range(3)], x)
    with record_function("functional"):
        functional.all_reduce(x, "sum", dist.group.WORLD).sum()
    with record_function("late"):
        # Rank 0 has made its call before any other rank starts to wait.
        work = dist.all_reduce(x, async_op=True) if rank == 0 else None
        if rank != 1:
            dist.barrier(ends)
        if rank == 2:
            time.sleep(DELAY_S)
        work.wait() if work else dist.all_reduce(x)

    # Two NaNs travel at once, in different groups. Only the one from rank 1 is read.
    own = torch.tensor([-1.0 if rank else 1.0])
    if rank != 1:
        dist.broadcast(own.sqrt(), 2, ends)
    if rank != 2:
        received = own.log()
        dist.broadcast(received, 1, hasty)
        if rank == 0:
            received.item()

    with record_function("abandoned"), contextlib.suppress(RuntimeError):
        if rank == 0:
            dist.all_reduce(x, group=hasty)


if __name__ == "__main__":
    run_on_ranks(main, 3)
