"""Train a model split into two pipeline stages, then validate it."""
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
    store, limit = dist.FileStore(path, 2), datetime.timedelta(seconds=8)
    store.set(f"ready{rank}", "yes")
    store.wait([f"ready{other}" for other in range(2)])
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=limit)
    stage = [nn.Sequential(nn.Linear(6, 8), nn.Tanh()), nn.Linear(8, 3)][rank]
    optimizer = torch.optim.SGD(stage.parameters(), lr=0.1)
    for training in (True, True, True, False):
        inputs, wire = torch.randn(10, 6), torch.empty(10, 8)
        optimizer.zero_grad()
        if rank == 0:
            hidden = stage(inputs)
            dist.send(hidden.detach(), 1)
            if training or variant == "b":
                dist.recv(wire, 1)
                hidden.backward(wire)
        else:
            dist.recv(wire, 0)
            loss = F.cross_entropy(stage(wire.requires_grad_()), inputs[:, :3].argmax(dim=1))
            print("loss", loss.item())
            if training:
                loss.backward()
                dist.send(wire.grad, 0)
        if training:
            optimizer.step()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
