"""`why`, and the filters and groupings by origin."""

import json

import pytest
import torch
from torch import nn

import torchtap
from commands import assert_error, cli, here, only


def shape(node):
    return (node.kind, node.call and node.call.op[6:], *map(shape, node.inputs))


OUTSIDE = ("outside", "add")


def test_it_walks_through_producers_and_views_to_what_came_from_outside():
    a, b = torch.ones(2, 2), torch.ones(2, 2)
    with torchtap.record() as trace:
        total = a + b
        total.t() * total
    why = trace.why(only(trace, "mul").outputs[0].id)
    assert shape(why) == (
        "produced",
        "mul",
        ("view", "t", ("repeated", "add")),
        ("produced", "add", OUTSIDE, OUTSIDE),
    )
    assert shape(trace.why(why.tensor, depth=1)) == ("produced", "mul", *[("deeper", None)] * 2)


def test_it_finds_writes_through_other_views_but_not_those_beside_it():
    with torchtap.record() as trace:
        table = torch.zeros(3, 3)
        column = table[:, 0]
        table[1].fill_(1)
        table[:, 2].neg_()
        column.sum()
        table.mul_(2)
    at = only(trace, "sum")
    zeros = ("produced", "zeros")
    why = trace.why(at.inputs[0].id, at=at.index)
    assert (why.kind, why.call.op) == ("written", "aten::fill_")
    row, before = why.inputs
    assert (row.kind, before.kind, before.tensor) == ("view", "view", why.tensor)
    assert zeros in (shape(row.inputs[0]), shape(before.inputs[0]))
    assert trace.why(why.tensor).call.op == "aten::mul_"


def test_it_goes_from_backward_into_forward_and_through_operators_on_lists():
    x = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        x.exp().sum().backward()
        torch._foreach_mul_([x.grad], 2)
    text = str(trace.why(only(trace, "_foreach_mul_").inputs[0].id))
    assert "last written by" in text.splitlines()[0]
    assert "aten.exp.default" in text


@pytest.fixture(scope="module")
def training():
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters())
    with torchtap.record(values=True, stacks=True) as trace:
        for _ in range(3):
            line = here() + 1
            loss = model(torch.ones(1, 2)).sum()
            loss.backward()
            optimizer.step()
    return trace, list(trace), line


def test_the_command_prints_a_tree_or_json_and_refuses_what_is_no_tensor(training):
    trace, calls, _ = training
    number = calls[3].outputs[0].id
    assert cli("why", trace.path, f"${number}").stdout == str(trace.why(number))
    assert json.loads(cli("why", trace.path, str(number), "--json").stdout)["call"]["index"] == 3
    assert_error(cli("why", trace.path, "99999"), "no tensor $99999")
    assert_error(cli("why", trace.path, str(number), "--at", "0"), "by that index")
    assert_error(cli("why", trace.path, "loss"), "is not a tensor")


def test_show_filters_by_origin(training):
    trace, calls, line = training
    for options, keeps in (
        (["--module", "0"], lambda c: (c.module or "").startswith("0.")),
        (["--module", "ReLU", "--module", "1"], lambda c: c.module in ("0.1", "1")),
        (["--api", "linear"], lambda c: c.api == "torch.nn.functional.linear"),
        (["--api", "F.relu", "--step", "1:"], lambda c: c.module == "0.1" and c.step >= 1),
        (["--file", f"test_why.py:{line}"], lambda c: c.line == line),
        (["--phase", "backward", "--step", "2"], lambda c: (c.phase, c.step) == ("backward", 2)),
        (["--scope", "Optimizer.*", "--thread", "0"], lambda c: c.phase == "optimizer"),
        (["--op", "relu", "--tail", "2"], lambda c: c.op == "aten::relu" and c.step > 0),
    ):
        expected = [call.text for call in calls if keeps(call)]
        assert 0 < len(expected) < len(calls)
        assert cli("show", trace.path, "--plain", *options).stdout.splitlines() == expected
    assert len(cli("show", "--tail", trace.path).stdout.splitlines()) == 20
    assert "no call matches" in cli("show", trace.path, "--rank", "0").stderr
    with pytest.raises(TypeError, match="not a filter"):
        trace.text(modul="0")


def test_show_has_a_tree_by_module_and_details(training):
    trace, _, line = training
    lines = cli(
        "show", trace.path, "--tree", "--step", "0", "--phase", "forward"
    ).stdout.splitlines()
    assert [text[16:] for text in lines if "aten." not in text] == [
        "Sequential",
        "  0",
        "    0: Linear",
        "    1: ReLU",
        "  1: Linear",
    ]
    details = cli("show", trace.path, "--range", "0", "--values", "--stacks").stdout
    assert "out $0: min 1, max 1, mean 1, norm 1.414" in details
    assert f"{__file__}:{line} in training" in details


@pytest.mark.parametrize("by", ["api", "module", "line", "phase"])
def test_stats_by_origin_add_up_the_calls(training, by):
    trace, calls, _ = training
    expected = {}
    for call in calls:
        count, time_ns = expected.get(getattr(call, by), (0, 0))
        expected[getattr(call, by)] = (count + 1, time_ns + call.duration_ns)
    rows = json.loads(cli("stats", trace.path, "--by", by, "--setup", "--json").stdout)["rows"]
    assert {row[by]: (row["calls"], row["total_ns"]) for row in rows} == expected
    assert (
        len(cli("stats", trace.path, "--by", by, "--setup").stdout.splitlines())
        == len(expected) + 3
    )
