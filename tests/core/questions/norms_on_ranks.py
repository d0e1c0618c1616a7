"""Trains a model in each of several ways on two gloo ranks, and writes the true norms.

The truth comes from a copy of the model that one process trains on the batches of all ranks, so it
depends neither on DDP nor on FSDP, and adds no read of the model's own tensors to the trace.
"""

import json
from collections import OrderedDict, defaultdict
from pathlib import Path

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from ranks import run_on_ranks

STEPS = 3


def wrap(kind, model):
    if kind == "Sharded":
        mesh = init_device_mesh("cpu", (2,))
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)
    if kind == "Apart":
        return model
    return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=kind == "InBuckets")


def train(kind, rank):
    torch.manual_seed(0)
    # The sizes are odd, so the shards differ in size, and one of the last layer's is empty.
    layers = {f"{kind}_a": nn.Linear(4, 5), "act": nn.Tanh(), f"{kind}_b": nn.Linear(5, 1)}
    model = nn.Sequential(OrderedDict(layers))
    weights = {name: p.detach().clone().requires_grad_() for name, p in model.named_parameters()}
    model = wrap(kind, model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    truth = {name: defaultdict(list) for name in weights}
    for batches in torch.randn(STEPS, 2, 3, 4):
        optimizer.zero_grad()
        model(batches[rank]).square().mean().backward()
        if kind != "InBuckets":
            nn.utils.clip_grad_norm_(model.parameters(), 0.05)

        w1, b1, w2, b2 = weights.values()
        x = batches[rank] if kind == "Apart" else batches
        loss = ((x @ w1.T + b1).tanh() @ w2.T + b2).square().mean()
        gradients = torch.autograd.grad(loss, list(weights.values()))
        total = torch.stack([gradient.norm() for gradient in gradients]).norm().item()
        factor = 1 if kind == "InBuckets" else min(0.05 / (total + 1e-6), 1)
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
            truth[name]["weight_norms"].append(weight.norm().item())
            truth[name]["raw_grad_norms"].append(gradient.norm().item())
            truth[name]["grad_norms"].append(factor * gradient.norm().item())
            weight.detach().sub_(0.1 * factor * gradient)
        optimizer.step()
    return truth


def main(rank):
    truths = {kind: train(kind, rank) for kind in ("Replicated", "InBuckets", "Sharded", "Apart")}
    Path(f"{rank}.json").write_text(json.dumps(truths))


if __name__ == "__main__":
    run_on_ranks(main)
