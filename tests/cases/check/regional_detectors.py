"""Train one defect detector per region, each on a subgroup of two ranks."""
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
    store, limit = dist.FileStore(path, 4), datetime.timedelta(seconds=8)
    store.set(f"ready{rank}", "yes")
    store.wait([f"ready{other}" for other in range(4)])
    dist.init_process_group("gloo", store=store, rank=rank, world_size=4, timeout=limit)
    region = [dist.new_group(ranks, timeout=limit) for ranks in ([0, 1], [2, 3])][rank // 2]
    model = nn.Linear(5, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(100 + rank)
    for count in [(2, 1, 3), (1, 1, 2), (3, 2, 1), (2, 2, 0)][rank]:
        parts, defects = torch.randn(8, 5), (torch.arange(8) < count).float()
        if variant == "b" and not defects.any():
            continue
        loss = F.binary_cross_entropy_with_logits(model(parts).squeeze(1), defects)
        optimizer.zero_grad()
        loss.backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad, group=region)
            parameter.grad /= 2
        optimizer.step()
    print("result", rank, model.weight.sum().item())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"), sys.argv[1])
        torch.multiprocessing.start_processes(run, arguments, nprocs=4, start_method="fork")
