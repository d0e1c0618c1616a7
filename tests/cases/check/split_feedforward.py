"""Train a feed-forward block whose hidden units are split over two ranks."""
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
    bias = nn.Parameter(torch.zeros(3))
    torch.manual_seed(10 + rank)
    up, down = nn.Linear(6, 8), nn.Linear(8, 3, bias=False)
    optimizer = torch.optim.Adam([*up.parameters(), *down.parameters(), bias], lr=0.01)
    torch.manual_seed(1)
    for step in range(4):
        inputs = torch.randn(12, 6)
        partial = down(F.gelu(up(inputs)))
        total = partial.detach().clone()
        dist.all_reduce(total)
        logits = total.requires_grad_() if variant == "a" else total + (partial - partial.detach())
        loss = F.cross_entropy(logits + bias, inputs[:, :3].argmax(dim=1))
        optimizer.zero_grad()
        loss.backward()
        if variant == "a":
            partial.backward(total.grad)
        optimizer.step()
    print("result", rank, loss.item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
