"""What recording costs on an accelerator, from interleaved samples of which the best counts.

It needs nothing but torch. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import importlib
import sys
import time

import torch
from torch import nn

import torchtap

SHARE_OF_SUM = 1 / 3
STEP_RATIOS = {"recorded": 1.05, "values": 1.5}
ROUNDS = 5
REPEATS = 3


class Norm(nn.Module):
    """RMSNorm from single operators, as transformers has it."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).to(
            x.dtype
        )


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        hidden = width * 11 // 4
        self.before, self.between = Norm(width), Norm(width)
        sizes = {"q": width, "k": width // 8, "v": width // 8, "o": width}
        for name, size in {**sizes, "gate": hidden, "up": hidden}.items():
            self.add_module(name, nn.Linear(width, size, bias=False))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x, cos, sin):
        def rotate(heads):
            first, second = heads.chunk(2, -1)
            return heads * cos + torch.cat([-second, first], -1) * sin

        normed = self.before(x)
        q, k, v = (
            f(normed).unflatten(-1, (-1, 64)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = nn.functional.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        normed = self.between(x)
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self, layers, width, words):
        super().__init__()
        self.embed, self.norm = nn.Embedding(words, width), Norm(width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.head = nn.Linear(width, words, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        speeds = 10_000 ** -(torch.arange(32, device=x.device) / 32)
        angles = torch.arange(tokens.size(1), device=x.device).outer(speeds).repeat(1, 2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for layer in self.layers:
            x = layer(x, cos, sin)
        return self.head(self.norm(x))


def best_seconds(work):
    """For each way of running `work`. Leaving a recording is timed too."""
    contexts = {
        "bare": contextlib.nullcontext,
        "recorded": torchtap.record,
        "values": lambda: torchtap.record(values=True),
    }
    best = dict.fromkeys(contexts, float("inf"))
    for _ in range(ROUNDS):
        for name, context in contexts.items():
            with context():
                work()
                torch.accelerator.synchronize()
                start = time.perf_counter()
                for _ in range(REPEATS):
                    work()
            torch.accelerator.synchronize()
            best[name] = min(best[name], (time.perf_counter() - start) / REPEATS)
    return best


def measure_kernel(device, size):
    x = torch.randn(size // 2, dtype=torch.bfloat16, device=device)

    def read():
        for _ in range(10):
            x.data_ptr()  # So that the last summary is not reused.
            x.sum()

    seconds = best_seconds(read)
    share = seconds["bare"] / (seconds["values"] - seconds["bare"])
    speed = 10 * size / seconds["bare"] / 1e9
    print(f"torch.sum reads {speed:,.0f} GB/s; the kernel has {share:.2f} of that speed")
    return share >= SHARE_OF_SUM


def training_step(device, shape, batch):
    torch.manual_seed(0)
    with torch.device(device):
        model = Llama(*shape).bfloat16()
        tokens = torch.randint(shape[-1], (batch[0], batch[1] + 1))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    def step():
        logits = model(tokens[:, :-1]).flatten(0, 1).float()
        nn.functional.cross_entropy(logits, tokens[:, 1:].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    step.parameters = sum(parameter.numel() for parameter in model.parameters())
    return step


def measure_step(device, shape, batch):
    step = training_step(device, shape, batch)
    seconds = best_seconds(step)
    print(f"a step of {step.parameters:,} parameters: {seconds['bare'] * 1e3:.0f} ms bare")
    ratios = {name: seconds[name] / seconds["bare"] for name in STEP_RATIOS}
    for name, ratio in ratios.items():
        print(f"  {name}: {ratio:.2f} times bare (target: {STEP_RATIOS[name]})")
    return all(ratio <= STEP_RATIOS[name] for name, ratio in ratios.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--import", dest="module", help="a module that registers the device")
    parser.add_argument("--batch", type=int, default=4, help="sequences of 2,048 tokens")
    parser.add_argument("--tiny", action="store_true", help="only show that this script runs")
    arguments = parser.parse_args()
    if arguments.module:
        importlib.import_module(arguments.module)
    if arguments.tiny:
        measure_kernel(arguments.device, 10**6)
        measure_step(arguments.device, (1, 512, 64), (1, 8))
        return 0
    met = [
        measure_kernel(arguments.device, 10**9),
        measure_step(arguments.device, (22, 2048, 32_000), (arguments.batch, 2048)),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
