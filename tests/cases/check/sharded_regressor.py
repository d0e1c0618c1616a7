"""Keep half of the flat weights on each rank and gather them for every step."""
import datetime
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


def run(rank, path, variant):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    store, limit = dist.FileStore(path, 2), datetime.timedelta(seconds=60)
    store.set(f"ready{rank}", "yes")
    store.wait([f"ready{other}" for other in range(2)])
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=limit)
    shard = nn.Parameter((0.3 * torch.randn(48)).chunk(2)[rank].clone())
    optimizer = torch.optim.Adam([shard], lr=0.02)
    torch.manual_seed(100 + rank)
    for step in range(4):
        pieces = [torch.empty(24) for _ in range(2)]
        dist.all_gather(pieces, shard.detach())
        flat, inputs = torch.cat(pieces).requires_grad_(), torch.randn(16, 5)
        predicted = (inputs @ flat[:40].view(5, 8)).tanh() @ flat[40:]
        loss = F.mse_loss(predicted, inputs[:, 0])
        loss.backward()
        if variant == "a":
            dist.all_reduce(flat.grad)
        else:
            for owner, piece in enumerate(flat.grad.chunk(2)):
                dist.reduce(piece, owner)
        shard.grad = flat.grad.chunk(2)[rank] / 2
        optimizer.step()
    print("result", rank, loss.item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
