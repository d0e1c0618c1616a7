"""Take local steps on each rank, and average the weights or their changes now and then."""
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
    model = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    anchors = [p.detach().clone() for p in model.parameters()]
    torch.manual_seed(100 + rank)
    for step in range(6):
        visits = torch.randn(12, 6)
        loss = F.cross_entropy(model(visits), (visits[:, 0] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 3 == 2:
            for parameter, anchor in zip(model.parameters(), anchors):
                if variant == "a":
                    dist.all_reduce(parameter.data)
                    parameter.data /= 2
                else:
                    change = parameter.data - anchor
                    dist.all_reduce(change)
                    parameter.data.copy_(anchor.add_(change, alpha=0.35))
    print("result", rank, model[0].weight.sum().item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
