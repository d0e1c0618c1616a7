"""`stats --by parameter`, against the norms that torch computes."""

import json
import math
import re
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from torch import nn

import torchtap
from commands import ROOT, WITH_SUPPORT, assert_error, cli
from guides import code_blocks, follow
from warm import warm_run

STEPS = 3


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(6, 4)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.mix = nn.Linear(4, 4)
        self.unused = nn.Linear(4, 4)
        self.head = nn.Linear(4, 6, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.mix(self.frozen(self.embed(tokens))).tanh()).square().mean()


def norms_of(model, gradients):
    tensors = {name: p.grad if gradients else p for name, p in model.named_parameters()}
    return {name: None if t is None else t.double().norm().item() for name, t in tensors.items()}


def train(make_optimizer, look, *, clip=None, batches=1, keep=False, closure=False, scale=False):
    """`look(moment, model)` is called where the norms should be those that `stats` gives."""
    torch.manual_seed(0)
    model = Tied()
    optimizer = make_optimizer(model.parameters())
    scaler = torch.amp.GradScaler("cpu", enabled=scale)

    def backward():
        optimizer.zero_grad(set_to_none=not keep)
        for _ in range(batches):
            scaler.scale(model(torch.randint(6, (5,)))).backward()
        look("raw_grad_norms", model)
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        look("grad_norms", model)

    for _ in range(STEPS):
        look("weight_norms", model)
        if closure:
            optimizer.step(backward)
        else:
            backward()
            scaler.step(optimizer)
            scaler.update()


def truth_and_trace(program):
    """Runs the program twice, so that the recorded run reads nothing for the sake of the test."""
    truth = defaultdict(list)

    def look(moment, model):
        for name, norm in norms_of(model, moment != "weight_norms").items():
            truth[name, moment].append(norm)

    program(look)
    with torchtap.record(values=True) as trace:
        program(lambda *_: None)
    return truth, trace


def sgd(**options):
    return lambda parameters: torch.optim.SGD(parameters, lr=0.1, **options)


def adam(**options):
    return lambda parameters: torch.optim.AdamW(parameters, lr=0.1, **options)


PROGRAMS = {
    "plain": (sgd(), {}),
    "accumulated": (adam(), {"batches": 3}),
    "clipped": (adam(foreach=True), {"batches": 2, "clip": 0.01}),
    "zeroed in place": (sgd(foreach=True), {"keep": True, "clip": 0.01}),
    "overwritten by the optimizer": (sgd(momentum=0.9, nesterov=True, foreach=True), {}),
    "in a closure": (adam(fused=True), {"closure": True, "clip": 0.01}),
    "scaled": (sgd(), {"scale": True, "clip": 0.01}),
}


@pytest.mark.usefixtures("own_torch_state")
@pytest.mark.parametrize("name", PROGRAMS)
def test_norms_are_those_of_torch(name):
    optimizer, options = PROGRAMS[name]
    truth, trace = truth_and_trace(lambda look: train(optimizer, look, **options))
    rows = trace.stats(by="parameter")
    assert [row.name for row in rows] == [name for name, _ in Tied().named_parameters()]
    for row in rows:
        assert row.trainable == ("frozen" not in row.name)
        assert row.steps == (() if "unused" in row.name else tuple(range(STEPS))), row.name
        for moment in ("weight_norms", "grad_norms", "raw_grad_norms") if row.steps else ():
            assert list(getattr(row, moment)) == pytest.approx(truth[row.name, moment]), row.name
    if "clip" in options:
        assert rows.json["totals"][0]["grad_norms"] == pytest.approx([0.01] * STEPS, rel=1e-3)


@pytest.mark.usefixtures("own_torch_state")
def test_a_fused_optimizer_gets_the_gradient_that_it_unscales_itself():
    truth, trace = truth_and_trace(lambda look: train(adam(fused=True), look, scale=True))
    (row,) = trace.stats(by="parameter", tensor="mix.bias")
    scaled = truth["mix.bias", "grad_norms"]
    assert list(row.grad_norms) == pytest.approx([norm / 2**16 for norm in scaled])
    assert list(row.raw_grad_norms) == pytest.approx(scaled)


@pytest.mark.usefixtures("own_torch_state")
def test_an_update_by_hand_is_followed_too():
    def program(look):
        torch.manual_seed(0)
        model = nn.Linear(3, 2)
        for _ in range(STEPS):
            look("weight_norms", model)
            model(torch.randn(4, 3)).square().sum().backward()
            look("grad_norms", model)
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.1 * parameter.grad
                    parameter.grad.zero_()
                    parameter.norm(), parameter.grad.norm()
            torchtap.step()

    truth, trace = truth_and_trace(program)
    rows = trace.stats(by="parameter")
    assert {
        (row.name, moment): pytest.approx(list(getattr(row, moment)))
        for row in rows
        for moment in ("weight_norms", "grad_norms")
    } == truth


@pytest.mark.usefixtures("own_torch_state")
def test_each_model_of_a_gan_has_the_gradients_that_its_optimizer_used():
    def program(look):
        torch.manual_seed(0)
        maker, judge = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2))
        optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (maker, judge)]
        for step in range(4):
            optimizers[step % 2].zero_grad()
            judge(maker(torch.randn(3, 2))).square().sum().backward()
            look(step % 2, (maker, judge)[step % 2])
            optimizers[step % 2].step()

    truth, trace = truth_and_trace(program)
    rows = trace.stats(by="parameter")
    assert [(row.model, row.name) for row in rows] == [
        (model, name) for model in (0, 1) for name in ("0.weight", "0.bias")
    ]
    for row in rows:
        assert list(row.grad_norms[row.model :: 2]) == pytest.approx(truth[row.name, row.model])
        assert row.grad_norms[1 - row.model :: 2] == (None, None)
    text = cli("stats", trace.path, "--by", "parameter").stdout
    assert re.findall(r"Sequential, model (\d): 4 steps from 0 to 3", text) == ["0", "1"]


def test_a_norm_that_no_summary_gives_is_unknown_and_not_a_wrong_number():
    model = nn.Sequential(nn.Embedding(4, 2, sparse=True), nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model[0].parameters(), lr=0.1)
    with torchtap.record(values=True) as trace:
        model(torch.tensor([1, 1, 2])).sum().backward()
        model[1].weight.grad[0, 0] = 100
        optimizer.step()
    rows = trace.stats(by="parameter")
    assert [(row.grad_norms, row.unknown) for row in rows] == [((None,), 1)] * 2 + [((3.0,), 0)]
    assert rows.json["totals"][0]["grad_norms"] == [None]
    assert "cannot be told" in cli("stats", trace.path, "--by", "parameter").stdout


def test_a_long_run_has_a_line_for_each_parameter_and_keeps_its_spikes():
    model = nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    with torchtap.record(values=True) as trace:
        for step in range(500):
            optimizer.zero_grad()
            model(torch.full((1,), {0: 2.0, 137: 64.0, 480: math.inf}.get(step, 1.0))).backward()
            optimizer.step()

    def cells(*options, **variables):
        done = cli("stats", trace.path, "--by", "parameter", *options, env=variables)
        (line,) = (line for line in done.stdout.splitlines() if line.startswith("weight "))
        return line.split()[4:]

    *figures, trend = cells("--step", ":400")
    assert (figures, trend.count("█"), len(trend) <= 26) == (["2", "1", "64", "137"], 1, True)
    *figures, trend = cells(PYTHONIOENCODING="ascii")
    assert (figures[2:], trend.count("#"), "!" in trend) == (["inf", "480"], 1, True)
    (row,) = json.loads(cli("stats", trace.path, "--by", "parameter", "--json").stdout)["rows"]
    assert (row["steps"], row["grad_norms"][480]) == (list(range(500)), {"float": "inf"})


def test_the_guide_shows_what_its_commands_print(folder):
    output = follow("stats.md", folder, PYTHONIOENCODING="utf-8")
    shown = (ROOT / "docs/stats.md").read_text().split("## Norms")[1].split("```\n")[2]
    assert "max grad" in shown
    assert re.sub(r"[\d. ]+", " ", shown) in re.sub(r"[\d. ]+", " ", output)
    (code,) = code_blocks("stats.md", "python")
    names = {}
    exec(code, names)
    assert (names["row"].name, len(names["row"].steps)) == ("2.bias", 12)


def test_it_says_which_fact_is_missing():
    with torchtap.record(values=True) as trace:
        torch.ones(2, requires_grad=True).sum().backward()
    assert_error(cli("stats", trace.path, "--by", "parameter"), "has a name", "nn.Module")
    assert_error(cli("stats", ROOT / "tests/golden/v1.ttap", "--by", "parameter"), "no names")
    with pytest.raises(ValueError, match="phase filters calls"):
        trace.stats(by="parameter", phase="forward")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    program = Path(__file__).with_name("norms_on_ranks.py")
    done = warm_run("--values", "-o", "out.ttap", program, cwd=folder, env=WITH_SUPPORT)
    assert done.returncode == 0, done.stderr
    truths = [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]
    return torchtap.load(folder / "out.ttap"), truths


@pytest.mark.parametrize("kind", ["Replicated", "InBuckets", "Sharded", "Apart"])
def test_ranks_are_joined_if_they_hold_one_model(ranks, kind):
    trace, truths = ranks
    rows = [row for row in trace.stats(by="parameter") if f"{kind}_" in row.name]
    assert {row.ranks for row in rows} == ({(0,), (1,)} if kind == "Apart" else {(0, 1)})
    assert len(rows) == (8 if kind == "Apart" else 4)
    for row in rows:
        truth = truths[row.ranks[0]][kind][row.name.removeprefix("module.")]
        assert not row.shard
        for moment, norms in truth.items():
            assert list(getattr(row, moment)) == pytest.approx(norms, rel=1e-5), (row.name, moment)


def test_one_rank_of_a_sharded_model_is_not_taken_for_the_whole(ranks):
    trace, _ = ranks
    rows = [trace.stats(by="parameter", module="Sharded_a.weight", rank=r)[0] for r in (0, 1)]
    (whole,) = trace.stats(by="parameter", module="Sharded_a.weight")
    assert [row.shard for row in rows] == [True, True]
    assert list(map(math.hypot, *(row.grad_norms for row in rows))) == pytest.approx(
        whole.grad_norms
    )
    assert "shards only" in cli("stats", trace.path, "--by", "parameter", "--rank", "1").stdout


def test_collectives_are_totalled_by_operator_and_group(ranks):
    trace, _ = ranks
    calls = [call for call in trace.calls(op="allreduce_") if not call.setup]
    (row,) = trace.stats(op="allreduce_").json["collectives"]
    assert (row["ranks"], row["calls"], row["completed"]) == ([0, 1], len(calls), len(calls))
    assert row["completion_ns"] == sum(call.collective.end_ns - call.start_ns for call in calls)
    listed = rf"c10d.allreduce_ +{len(calls)} .*\(ranks 0-1\) +{len(calls)} completed"
    assert re.search(listed, cli("stats", trace.path).stdout)


def test_parameters_are_in_the_models_order_whatever_order_they_are_loaded_in():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    with torchtap.record(values=True) as trace:
        for parameter in reversed(list(model.parameters())):
            nn.init.ones_(parameter)
        model(torch.ones(2)).backward()
    names = [row.name for row in trace.stats(by="parameter") if row.name]
    assert names == [name for name, _ in model.named_parameters()]
