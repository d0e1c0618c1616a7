"""Seeded programs with random weights. Each function returns one step to call repeatedly."""

import random

import torch
from torch import nn


def tiny_add():
    a, b = torch.ones(4), torch.ones(4)

    def step():
        for _ in range(1000):
            a + b

    return step


def irregular():
    """It never repeats itself: each step has the same calls in a new order, on other tensors."""
    chance = random.Random(0)
    tensors = [torch.ones(1 + size % 8, 1 + size // 8) for size in range(64)]
    actions = 125 * [
        lambda x: x + x,
        lambda x: x.mul(chance.random()),
        lambda x: x.sum(0),
        lambda x: x.t(),
        lambda x: x.clamp_(max=1 + chance.random()),
        lambda x: x.relu(),
        lambda x: torch.cat([x, x]),
        lambda x: x.clone(),
    ]

    def step():
        chance.shuffle(actions)
        for action in actions:
            action(chance.choice(tensors))

    return step


def training_step(model, loss_of):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()

    return step


def mlp():
    torch.manual_seed(0)
    blocks = ((nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()) for _ in range(8))
    model = nn.Sequential(*(layer for block in blocks for layer in block))
    return model, torch.randn(16, 64)


def mlp_step():
    model, batch = mlp()
    return training_step(model, lambda model: model(batch).square().mean())


def llama_generate():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        num_hidden_layers=4,
        hidden_size=128,
        intermediate_size=256,
        num_attention_heads=4,
        vocab_size=1000,
    )
    model = LlamaForCausalLM(config).eval()
    prompt = torch.randint(3, 1000, (1, 8))
    return lambda: model.generate(
        prompt, min_new_tokens=8, max_new_tokens=8, do_sample=False, pad_token_id=0
    )


def gpt2_step():
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(
        n_layer=4, n_embd=128, n_head=4, vocab_size=1000, bos_token_id=0, eos_token_id=0
    )
    tokens = torch.randint(0, 1000, (2, 32))
    return training_step(GPT2LMHeadModel(config), lambda model: model(tokens, labels=tokens).loss)


WORKLOADS = {
    "add": tiny_add,
    "irregular": irregular,
    "mlp": mlp_step,
    "llama": llama_generate,
    "gpt2": gpt2_step,
}
