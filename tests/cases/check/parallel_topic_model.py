"""Train a wrapped encoder and a separate head on two data-parallel ranks."""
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
    encoder = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(10, 8), nn.Tanh()))
    topics = nn.Linear(8, 4)
    head = nn.parallel.DistributedDataParallel(topics) if variant == "a" else topics
    optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
    torch.manual_seed(100 + rank)
    for step in range(4):
        documents = torch.randn(12, 10)
        loss = F.cross_entropy(head(encoder(documents)), documents[:, :4].argmax(dim=1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("result", rank, topics.weight.norm().item())
    del encoder, head  # Freeing DDP after its process group can deadlock at exit.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
