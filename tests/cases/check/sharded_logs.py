"""Train on log records that are dealt out to three ranks."""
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
    store, limit = dist.FileStore(path, 3), datetime.timedelta(seconds=8)
    store.set(f"ready{rank}", "yes")
    store.wait([f"ready{other}" for other in range(3)])
    dist.init_process_group("gloo", store=store, rank=rank, world_size=3, timeout=limit)
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    records = torch.randn(76, 6)
    batches = records.split(8)
    if variant == "a":
        batches = batches[: len(batches) // 3 * 3]
    for batch in batches[rank::3]:
        loss = F.cross_entropy(model(batch), (batch[:, 0] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= 3
        optimizer.step()
    print("result", rank, loss.item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=3, start_method="fork")
