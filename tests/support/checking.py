"""What `check` says of a function that is recorded in this process."""

import pytest
import torch

import torchtap


def checked(program, *, fails=None, values=True, **choice):
    torch.manual_seed(0)
    if fails:
        with pytest.raises(fails), torchtap.record("out.ttap", values, force=True):
            program()
    else:
        with torchtap.record("out.ttap", values, force=True):
            program()
    return torchtap.load("out.ttap").check(**choice)


def rules_of(report):
    return [finding.rule for finding in report.findings]


def undecided_rules_of(report):
    return [skipped.rule for skipped in report.skipped if skipped.partly]


def train(model, loss=None, optimizer=None, steps=3):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss() if loss else model(torch.randn(4, 4)).square().mean()).backward()
        optimizer.step()
