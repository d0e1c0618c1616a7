"""Send two microbatches per step through two pipeline stages of the same shape."""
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
    stage = [nn.Sequential(nn.Linear(6, 6), nn.Tanh()) for _ in range(2)][rank]
    optimizer = torch.optim.SGD(stage.parameters(), lr=0.1)
    for step in range(3):
        chunks, wires = torch.randn(2, 8, 6), [torch.empty(8, 6) for _ in range(2)]
        optimizer.zero_grad()
        if rank == 0:
            outputs = [stage(chunk) for chunk in chunks]
            sends = [dist.isend(out.detach(), 1, tag=tag) for tag, out in enumerate(outputs)]
            for tag in (0, 1) if variant == "a" else (1, 0):
                dist.recv(wires[tag], 1, tag=2 + tag)
                outputs[tag].backward(wires[tag])
        else:
            sends = []
            for tag, wire in enumerate(wires):
                dist.recv(wire, 0, tag=tag)
                F.mse_loss(stage(wire.requires_grad_()), chunks[tag].sin()).div(2).backward()
                sends.append(dist.isend(wire.grad, 0, tag=2 + tag))
        for work in sends:
            work.wait()
        optimizer.step()
    print("result", rank, stage[0].weight.norm().item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=2, start_method="fork")
