"""Train a fraud model on two ranks with hand-written gradient averaging."""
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
    torch.manual_seed(100 + rank)
    model = nn.Sequential(nn.Linear(7, 12), nn.ReLU(), nn.Linear(12, 2))
    if variant == "a":
        for parameter in model.parameters():
            dist.broadcast(parameter.detach(), 0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        payments = torch.randn(16, 7)
        loss = F.cross_entropy(model(payments), (payments[:, 0] > 1).long())
        optimizer.zero_grad()
        loss.backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= 2
        optimizer.step()
    print("result", rank, model[0].weight.sum().item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
