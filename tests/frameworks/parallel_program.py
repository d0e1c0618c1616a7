"""Trains a small Llama with tied weights on two ranks, under DDP and then under FSDP2."""

import json
from pathlib import Path

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from probes import expected_names, probe
from ranks import run_on_ranks
from tiny_llama import tiny_llama

KINDS = ("ddp", "bucket views", "fsdp2")
STEPS = 3


def wrap(kind, model):
    if kind != "fsdp2":
        return torch.nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=kind == "bucket views"
        )
    mesh = init_device_mesh("cpu", (2,))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train(kind, rank):
    torch.manual_seed(0)
    model = wrap(kind, tiny_llama(tie_word_embeddings=True))
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in torch.randint(32, (STEPS, 2, 2, 6))[:, rank]:
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        if optimizer.state:
            tensors = expected_names(model, optimizer)
            # A DTensor's own calls are on its local shard.
            local = {
                n: t._local_tensor if isinstance(t, DTensor) else t for n, t in tensors.items()
            }
            probe(local)
        optimizer.step()
    return {
        "names": list(tensors),
        "shards": [isinstance(tensor, DTensor) for tensor in tensors.values()],
        "modules": [name for name, _ in model.named_modules()],
    }


def main(rank):
    Path(f"{rank}.json").write_text(json.dumps({kind: train(kind, rank) for kind in KINDS}))


run_on_ranks(main)
