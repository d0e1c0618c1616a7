"""A step that the writer has predicted reads like one that it has written in full."""

import json
import re

import torch
from torch import nn

import torchtap
from commands import show_json

# These count from the start of a recording.
RELATIVE = {"index", "id", "parent", "start_ns", "step", "setup", "text", "forward"}


def training_step():
    torch.manual_seed(0)
    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(8, 8), nn.GELU())))
    optimizer, batches = torch.optim.AdamW(model.parameters()), torch.randn(3, 4, 8)

    def step(number):
        optimizer.zero_grad()
        model(batches[number % 3]).square().mean().backward()
        optimizer.step()

    return step


def facts(calls):
    numbers = {}

    def renumber(match):
        return match[1] + str(numbers.setdefault(match[2], len(numbers)))

    for call in calls:
        kept = json.dumps({field: value for field, value in call.items() if field not in RELATIVE})
        yield re.sub(r'("(?:id|tensor)": )(\d+)', renumber, kept)


def size_of(trace):
    return sum(path.stat().st_size for path in trace.path.glob("*.seg"))


def test_a_late_step_has_the_facts_of_a_recording_of_that_step_alone():
    step = training_step()
    with torchtap.record() as whole:
        for number in range(60):
            step(number)
        with torchtap.record() as last:
            step(60)
    in_full = show_json(last.path)
    assert len(in_full) > 100
    assert list(facts(show_json(whole.path, "--step", "60"))) == list(facts(in_full))
    assert size_of(whole) / len(whole) < 12
