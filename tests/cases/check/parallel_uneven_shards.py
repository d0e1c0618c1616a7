"""Train on two ranks with uneven shards, or with a distributed sampler."""
import datetime
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def run(rank, path, variant):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    store, limit = dist.FileStore(path, 2), datetime.timedelta(seconds=60)
    store.set(f"ready{rank}", "yes")
    store.wait([f"ready{other}" for other in range(2)])
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=limit)
    rows = torch.randn(40, 6)
    data = TensorDataset(rows, (rows[:, 0] > 0).long())
    network = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2))
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    sampler = [range(24), range(24, 40)][rank] if variant == "a" else DistributedSampler(data)
    for epoch in range(2):
        if variant == "b":
            sampler.set_epoch(epoch)
        with model.join(enable=variant == "a"):
            for inputs, labels in DataLoader(data, batch_size=8, sampler=sampler):
                loss = F.cross_entropy(model(inputs), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    print("result", rank, network[0].weight.sum().item())
    del model  # Freeing DDP after its process group can deadlock at exit.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
