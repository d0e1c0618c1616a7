"""Healthy techniques that leave a trace much like a bug's, each beside that bug."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import torchtap
from checking import checked, rules_of, train, undecided_rules_of
from commands import write
from forks import forked
from jobs import record_job
from warm import warm_run

pytestmark = pytest.mark.usefixtures("own_torch_state", "folder")
bug_or_not = pytest.mark.parametrize("bug", [False, True])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_reentrant_checkpoint_may_choose_another_attention_kernel(dtype):
    def program():
        layers = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True) for _ in range(3)
        ).to(dtype)
        bias = nn.Parameter(torch.randn(6, 6, dtype=dtype))

        def loss():
            x = torch.randn(2, 6, 16, dtype=dtype, requires_grad=True)
            for layer in layers:
                x = checkpoint(lambda y, f=layer: f(y, bias * 1), x, use_reentrant=True)
            return x[..., 0].square().mean()

        train(layers, loss, torch.optim.SGD([*layers.parameters(), bias], lr=0.1))

    assert rules_of(checked(program, only="recompute-mismatch")) == []
    calls = list(torchtap.load("out.ttap").calls(op="_scaled_dot_product_flash_attention*"))
    assert {call.phase for call in calls} == {"forward"}


@bug_or_not
def test_an_input_may_collect_gradients_but_a_layer_in_a_list_may_not(bug):
    class Field(nn.Module):
        def __init__(self):
            super().__init__()
            self.last = nn.Linear(4, 1)
            self.first = (list if bug else nn.ModuleList)([nn.Linear(4, 4)])

        def forward(self, x):
            return self.last(self.first[0](x).tanh())

    def program():
        model, points = Field(), torch.rand(4, 4, requires_grad=True)

        def residual():
            (slope,) = torch.autograd.grad(model(points).sum(), points, create_graph=True)
            return (slope - 1).square().mean() + model(points).square().mean()

        train(model, residual, steps=5)

    assert rules_of(checked(program)) == ["parameter-not-updated"] * bug


@bug_or_not
def test_adversarial_training_writes_weights_before_the_step(bug):
    def program():
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            x = torch.randn(4, 4)
            model(x).square().mean().backward()
            saved = model.weight.data.clone()
            model.weight.data.add_(model.weight.grad / model.weight.grad.norm())
            model(x).square().mean().backward()
            model.weight.data.copy_(saved)
            optimizer.step()
            if not bug:
                optimizer.zero_grad()

    assert rules_of(checked(program)) == ["stale-gradient"] * bug


def test_gradients_that_are_cleared_just_before_the_step():
    def program():
        model = nn.Linear(4, 1)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            model(torch.randn(4, 4)).square().mean().backward()
            optimizer.zero_grad()
            optimizer.step()

    (finding,) = checked(program).findings
    assert (finding.rule, set(finding.names)) == ("parameter-not-updated", {"weight", "bias"})
    assert "not between them" in finding.fix


@bug_or_not
def test_updates_that_round_away_during_a_warm_up_are_undecided(bug):
    def program():
        model = nn.Linear(32, 32).bfloat16()
        optimizer = torch.optim.AdamW(model.parameters())
        x = torch.randn(4, 32).bfloat16()
        for step in range(6):
            optimizer.param_groups[0]["lr"] = 1e-6 * (1 if bug else step + 1)
            train(model, lambda: model(x).square().mean(), optimizer, steps=1)

    report = checked(program)
    assert rules_of(report) == ["update-lost"] * bug
    assert undecided_rules_of(report) == ["update-lost"] * (not bug)


@bug_or_not
def test_a_column_may_meet_a_row_if_the_pairs_are_exponentiated(bug):
    def program():
        model = nn.Linear(4, 1)

        def loss():
            pairs = (model(torch.randn(8, 4)) - torch.randn(8)).square()
            return (pairs if bug else pairs.neg().exp()).mean()

        train(model, loss)

    assert rules_of(checked(program)) == ["loss-broadcast"] * bug


@bug_or_not
def test_a_sweep_may_load_its_first_weights_and_seed_again(bug):
    def program():
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1))
        first = copy.deepcopy(model.state_dict())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            if not bug:
                model.load_state_dict(first)
            torch.manual_seed(0)
            train(model, optimizer=optimizer)

    assert rules_of(checked(program)) == ["repeated-random"] * bug


class Samples(IterableDataset):
    def __init__(self, distinct):
        self.distinct = distinct

    def __iter__(self):
        assert get_worker_info() is not None
        for index in range(12):
            yield torch.randn(4, generator=torch.Generator().manual_seed(index % self.distinct))


def load_with_workers(distinct):
    for batch in DataLoader(Samples(distinct), batch_size=4, num_workers=2):
        batch.sum()


@forked
def test_workers_that_go_round_a_few_samples_are_no_finding():
    for distinct, expected in ((3, []), (12, ["repeated-random"])):
        assert record_job(f"{distinct}.ttap", load_with_workers, distinct) == 0
        assert rules_of(torchtap.load(f"{distinct}.ttap").check()) == expected


LATE_BRANCH = """
import torch
first, second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
model = torch.nn.Sequential(first, second)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
first.register_forward_hook(lambda _, __, hidden: hidden.detach() if step < 4 else hidden)
for step in range(6):
    optimizer.zero_grad()
    model(torch.randn(2, 4)).square().mean().backward()
    optimizer.step()
"""


def test_a_cut_that_may_end_after_the_window_is_not_certain():
    assert warm_run("-o", "whole", write("train.py", LATE_BRANCH)).returncode == 0
    assert warm_run("-o", "part", "--steps", "0:3", "train.py").returncode == 0
    assert rules_of(torchtap.load("whole").check()) == []
    (finding,) = torchtap.load("part").check().findings
    assert (finding.rule, finding.certain) == ("graph-cut", False)


@bug_or_not
def test_what_rounds_away_is_kept_only_if_it_goes_into_the_next_update(bug):
    def program():
        model = nn.Linear(16, 16, bias=False).bfloat16()
        weight, rest = model.weight, torch.zeros(16, 16, dtype=torch.bfloat16)
        for _ in range(3):
            weight.grad = None
            model(torch.randn(4, 16).bfloat16()).square().mean().backward()
            with torch.no_grad():
                before, update = weight.clone(), rest - 1e-4 * weight.grad
                weight += update
                lost = update - (weight - before)
                rest = rest if bug else lost

    assert rules_of(checked(program)) == ["update-lost"] * bug


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("use", ["cut", "cut and trained", "logged"])
def test_a_temperature_that_is_used_outside_the_model(named, use):
    def program():
        model, temperature = nn.Linear(4, 3), nn.Parameter(torch.zeros(()))
        optimizer = torch.optim.SGD([*model.parameters(), temperature], lr=0.1)
        if named:
            model.temperature = temperature

        def loss():
            logits = model(torch.randn(2, 4))
            scale = temperature.exp().detach()
            if use == "logged":
                assert scale.item() == 1
                return (logits - torch.tensor([1.0, 2.0, 3.0])).square().mean()
            penalty = (temperature - 1).square() if use == "cut and trained" else 0
            return (logits * scale).square().mean() + penalty

        train(model, loss, optimizer)

    found = [(finding.rule, finding.call.op) for finding in checked(program).findings]
    assert found == [("graph-cut", "aten::detach")] * (use == "cut")
