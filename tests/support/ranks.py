"""Runs a function on several gloo ranks, forked so that torch is imported once."""

import os
import sys
import traceback

import torch
import torch.distributed as dist


def run_on_ranks(work, count=2, **options):
    """Calls `work(rank)` in this process as rank 0, and in a child for each other rank."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank, children = 0, []
    for number in range(1, count):
        if (child := os.fork()) == 0:
            rank, children = number, []
            break
        children.append(child)
    torch.set_num_threads(1)
    store = dist.FileStore("store", count)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=count, **options)
    try:
        work(rank)
        dist.barrier()
    except Exception:
        traceback.print_exc()
        sys.exit(1)
    dist.destroy_process_group()
    assert not any(os.waitpid(child, 0)[1] for child in children)
