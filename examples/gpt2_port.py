"""transformers' GPT-2, and a short port of it with split projections and a KV cache.

torchtap run --replayable -o a.ttap examples/gpt2_port.py reference
torchtap run --replayable -o b.ttap examples/gpt2_port.py port --transpose 3
torchtap diff a.ttap b.ttap --match values
"""

import argparse

import torch
import torch.nn.functional as F
import transformers
from torch import nn


def linear(weight, bias):
    """transformers stores the weight as (in, out), and nn.Linear as (out, in)."""
    layer = nn.Linear(*weight.shape, device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.T.contiguous()), nn.Parameter(bias.clone())
    return layer


class Block(nn.Module):
    def __init__(self, source, heads):
        super().__init__()
        fused, mlp = source.attn.c_attn, source.mlp
        self.heads, self.first_norm, self.second_norm = heads, source.ln_1, source.ln_2
        self.q, self.k, self.v = map(linear, fused.weight.chunk(3, 1), fused.bias.chunk(3))
        self.out, self.up, self.down = (
            linear(layer.weight, layer.bias) for layer in (source.attn.c_proj, mlp.c_fc, mlp.c_proj)
        )
        self.keys, self.values = [], []

    def forward(self, x):
        h = self.first_norm(x)
        q, k, v = (
            f(h).unflatten(-1, (self.heads, -1)).transpose(0, 1) for f in (self.q, self.k, self.v)
        )
        self.keys.append(k)
        self.values.append(v)
        scores = q @ torch.cat(self.keys, 1).mT / q.shape[-1] ** 0.5
        new, seen = scores.shape[-2:]
        future = torch.ones(new, seen, dtype=torch.bool).triu(seen - new + 1)
        mixed = scores.masked_fill(future, -torch.inf).softmax(-1) @ torch.cat(self.values, 1)
        x = x + self.out(mixed.transpose(0, 1).flatten(1))
        return x + self.down(F.gelu(self.up(self.second_norm(x)), approximate="tanh"))


class Port(nn.Module):
    def __init__(self, source):
        super().__init__()
        body = source.transformer
        self.words, self.places, self.norm = body.wte, body.wpe, body.ln_f
        self.blocks = nn.Sequential(*(Block(block, source.config.n_head) for block in body.h))

    def forward(self, tokens, start):
        x = self.words(tokens) + self.places(torch.arange(start, start + len(tokens)))
        return self.norm(self.blocks(x)) @ self.words.weight.T


@torch.no_grad()
def run(model, tokens, options):
    if options.which == "reference":
        return model.to(options.dtype)(tokens[None], use_cache=False).logits[0, -1]
    port = Port(model).to(options.dtype)
    if options.transpose is not None:
        weight = port.blocks[options.transpose].out.weight
        weight.copy_(weight.T.clone())
    for start in range(0, len(tokens), options.chunk):
        logits = port(tokens[start : start + options.chunk], start)
    return logits[-1]


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=("reference", "port"))
    parser.add_argument("--transpose", type=int, metavar="BLOCK", help="plant a fault there")
    parser.add_argument("--chunk", type=int, default=1024, help="tokens for each call of the port")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    return parser.parse_args(words)


if __name__ == "__main__":
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = "The history of printing begins with seals pressed into clay, long before there was"
    tokens = tokenizer(text, return_tensors="pt").input_ids[0]
    logits = run(transformers.AutoModelForCausalLM.from_pretrained(name), tokens, parse())
    print(text, tokenizer.decode(logits.argmax()))
