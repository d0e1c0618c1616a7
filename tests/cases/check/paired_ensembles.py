"""Train two ensemble members, each data-parallel on its own subgroup."""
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
    store, limit = dist.FileStore(path, 4), datetime.timedelta(seconds=60)
    store.set(f"ready{rank}", "yes")
    store.wait([f"ready{other}" for other in range(4)])
    dist.init_process_group("gloo", store=store, rank=rank, world_size=4, timeout=limit)
    pair = [dist.new_group(ranks, timeout=limit) for ranks in ([0, 1], [2, 3])][rank // 2]
    torch.manual_seed(rank)
    network = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    model = nn.parallel.DistributedDataParallel(network, process_group=pair)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3 if variant == "a" else 3 + rank // 2):
        inputs = torch.randn(12, 5)
        loss = F.cross_entropy(model(inputs), (inputs[:, 0] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    total = loss.detach().clone()
    dist.reduce(total, 0)
    if rank == 0:
        print("result", total.item() / 4)
    del model  # Freeing DDP after its process group can deadlock at exit.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=4, start_method="fork")
