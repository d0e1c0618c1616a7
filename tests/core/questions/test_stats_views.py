"""What `stats` counts and how it groups it: setup, filters, steps, classes, lines and trees."""

import json
import re
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import GPT2Config, GPT2Model

import torchtap
from commands import ROOT, assert_error, cli, here, record_code

STEPS = 3


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2))
        self.head = nn.Linear(4, 2)
        self.register_buffer("scale", torch.ones(2, dtype=torch.float16))

    def forward(self, x):
        for block in self.blocks:
            x = x + checkpoint(block, x, use_reentrant=False)
        return self.head(x) * self.scale.float()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with torchtap.record(tmp_path_factory.mktemp("stats") / "net.ttap") as trace:
        model, batch = Net(), torch.randn(3, 4)
        loading, _ = here(), [parameter.sum().item() for parameter in model.parameters()]
        model.head.weight.neg()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            logging, _ = here(), loss.item()
            listing, _ = here(), batch.tolist()
    calls = list(trace)
    setup = next(call.index for call in calls if call.op == "aten::neg") + 1
    lines = {"loading": loading, "logging": logging, "listing": listing}
    return SimpleNamespace(trace=trace, calls=calls[setup:], setup=setup, **lines)


def test_setup_is_left_out_and_counted_unless_asked_for(run):
    assert sum(row.calls for row in run.trace.stats()) == len(run.calls)
    assert sum(row.calls for row in run.trace.stats(setup=True)) == len(run.trace)
    assert run.loading not in {row.line for row in run.trace.waste()}
    assert {row.line: row.calls for row in run.trace.waste(setup=True)}[run.loading] == 6
    assert run.trace.stats().json["setup_calls"] == run.setup

    note = f"Not counted: {run.setup} calls of setup"
    assert note in cli("stats", run.trace.path).stdout
    assert note in cli("stats", run.trace.path, "--waste").stdout
    whole = cli("stats", run.trace.path, "--setup").stdout
    assert (f"calls {len(run.trace)}," in whole, "Not counted" in whole) == (True, False)


@pytest.mark.filterwarnings("ignore:.*ended with:torchtap.TraceWarning")
def test_an_old_trace_says_that_it_cannot_tell_setup():
    golden = ROOT / "tests/golden/v1.ttap"
    rows = torchtap.load(golden).stats()
    assert (rows.json["setup_calls"], rows.json["calls"]) == (None, len(torchtap.load(golden)))
    assert "does not mark setup" in cli("stats", golden).stdout


@pytest.mark.parametrize("level", ["call", "op", "all"])
@pytest.mark.parametrize(
    "filters",
    [
        {"module": "blocks.1"},
        {"phase": "backward", "step": range(1, 3)},
        {"op": ["add*", "mm"]},
        {"start": 20, "stop": 90},
        {"api": "linear", "tail": 5},
    ],
)
def test_filters_choose_the_calls_that_show_lists(run, level, filters):
    listed = list(run.trace.calls(level, **filters))
    assert listed
    for setup in (False, True):
        rows = run.trace.stats(level, setup=setup, **filters)
        expected = Counter((call.op, call.overload) for call in listed if setup or not call.setup)
        assert {(row.op, row.overload): row.calls for row in rows} == expected
        assert rows.json["setup_calls"] == sum(call.setup for call in listed)


def test_filters_keep_the_flops_of_nested_calls(run):
    (row,) = run.trace.stats("call", op="linear", module="head")
    assert row.flops == STEPS * 2 * 3 * 4 * 2


def test_waste_follows_the_filters_but_remembers_the_calls_that_they_reject(run):
    def found(**filters):
        return {(row.kind, row.line): row.calls for row in run.trace.waste(**filters)}

    (cast,) = run.trace.waste(op="_to_copy")
    assert (cast.calls, cast.tensors) == (STEPS - 1, {"scale": STEPS - 1})
    reads = {("host_read", run.logging): 1, ("host_read", run.listing): 1}
    assert found(step=1) == {("repeated_cast", cast.line): 1, **reads}
    in_step = [call.index for call in run.calls if call.step == 1]
    assert found(start=in_step[0], stop=in_step[-1] + 1) == found(step=1)
    assert "f16[2] -> f32[2], of scale\n" in cli("stats", run.trace.path, "--waste").stdout


def test_the_command_takes_filters_and_says_if_none_passes(run):
    done = cli("stats", run.trace.path, "--module", "Tanh", "--phase", "forward", "--json")
    rows = json.loads(done.stdout)["rows"]
    assert [(row["op"], row["calls"]) for row in rows] == [("aten::tanh", 2 * STEPS)]
    assert "no call matches" in cli("stats", run.trace.path, "--module", "nowhere").stderr


def test_by_class_adds_up_the_modules_of_each(run):
    rows = run.trace.stats(by="class")
    assert {row.name: row.calls for row in rows} == Counter(call.module_class for call in run.calls)


def test_by_step_is_in_order_with_setup_and_the_end_apart(run):
    rows = run.trace.stats(by="step", setup=True)
    steps = Counter(call.step for call in run.calls)
    assert [(row.step, row.calls) for row in rows] == [(None, run.setup), *steps.items()]
    assert (rows.json["steps"], rows.json["after_steps"]) == ([[0, STEPS - 1]], STEPS)
    text = cli("stats", run.trace.path, "--by", "step", "--setup").stdout
    names = [re.split("  +", line)[0] for line in text.splitlines()[1 : STEPS + 3]]
    assert names == ["setup", "0", "1", "2", "(after the last)"]
    assert f"steps {STEPS}," in text


def test_a_row_of_the_tree_includes_its_children(run):
    rows = run.trace.stats(tree=True)
    assert {row.name: row.depth for row in rows if row.name in ("", "blocks", "blocks.1.0")} == {
        "": 0,
        "blocks": 1,
        "blocks.1.0": 3,
    }
    for index, row in enumerate(rows):
        if row.name:
            inside = [c for c in run.calls if f"{c.module}.".startswith(f"{row.name}.")]
            assert (row.calls, row.total_ns) == (len(inside), sum(c.duration_ns for c in inside))
            parent = next(above for above in rows[index::-1] if above.depth < row.depth)
            assert parent.name == row.name.rpartition(".")[0]
    assert sum(row.calls for row in rows if row.depth == 0) == len(run.calls)
    text = cli("stats", run.trace.path, "--tree").stdout
    assert re.search(r"\n  head \(Linear\) ", text)
    assert f"calls {len(run.calls)}," in text


def test_a_compiled_model_has_no_wrapper_in_its_text():
    model = torch.compile(nn.Sequential(nn.Sequential(nn.Linear(2, 2))), backend="eager")
    with torchtap.record() as trace, torch.compiler.set_stance("force_eager"):
        model(torch.ones(1, 2))
    assert [row.name for row in trace.stats(by="module")] == ["_orig_mod.0.0"]
    assert [row.label for row in trace.stats(by="module")] == ["0.0 (Linear)"]
    assert [row.label for row in trace.stats(tree=True)][1:] == ["0", "0 (Linear)"]


def test_checkpointing_ends_calls_early_and_that_is_no_failure():
    x = torch.ones(2, 2, requires_grad=True)
    with torchtap.record() as trace:
        checkpoint(lambda x: x.exp() @ x, x, use_reentrant=False).sum().backward()
    rows = trace.stats("all")
    assert sum(row.interrupted for row in rows) > 0
    assert [row for row in rows if row.raised or row.errors] == []
    assert "raised" not in cli("stats", trace.path, "--level", "all").stdout


def test_a_library_line_is_split_among_the_users_lines_that_led_to_it():
    model = GPT2Model(GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=16)).eval()
    tokens = torch.tensor([[1, 2]])
    with torchtap.record() as trace, torch.no_grad():
        once, _ = here(), model(tokens)
        twice, _ = here(), (model(tokens), model(tokens))
    rows = trace.stats(by="line")
    assert Counter((call.file, call.line) for call in trace if not call.setup) == {
        (row.name, row.line): row.calls for row in rows
    }
    row = next(row for row in rows if "aten.addmm.default" in row.ops)
    shares = {caller.user_line: caller.calls for caller in row.callers}
    assert shares == {once: row.calls // 3, twice: 2 * row.calls // 3}

    library = f"transformers/pytorch_utils.py:{row.line}"
    text = cli("stats", trace.path, "--by", "line").stdout
    for line, calls in shares.items():
        assert re.search(rf"\ntest_stats_views.py:{line} > {library} +{calls} ", text)
    tree = trace.stats(by="line", tree=True)
    assert {row.line: row.calls for row in tree if row.depth == 0} == Counter(
        call.user_line for call in trace if not call.setup
    )
    assert [row.label for row in tree].count(f"> {library}") == 2


@pytest.mark.filterwarnings("ignore:.*ended with:torchtap.TraceWarning")
def test_windows_are_named_and_what_ran_between_them_is_not_taken_for_idle(folder):
    code = """
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        table = torch.ones(2)
        for step in range(9):
            if step == 5:
                table.add_(1)
            table.half()
            model(table).sum().backward()
            optimizer.step()
        model(torch.ones(3))
    """
    record_code(code, "--steps", "2:4", "--steps", "6:8")
    trace = torchtap.load("out.ttap")
    rows = trace.stats(by="step")
    assert [row.step for row in rows] == [2, 3, 6, 7]
    assert len({row.calls for row in rows}) == 1
    assert [row.calls for row in trace.waste()] == [2]  # In steps 3 and 7.
    text = cli("stats", "out.ttap").stdout
    assert "only the steps of `run --steps 2:4 --steps 6:8`: 2-3, 6-7." in text
    assert re.search(
        r"Process \d+ ended at <string>:12 > torch/nn/\S+ with RuntimeError: .*\(1x3 and 2x2\)",
        text,
    )


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--tree", "--by", "api"], ["--tree", "api"]),
        (["--tree", "--shapes"], ["--shapes", "--tree"]),
        (["--by", "parameter", "--op", "mm"], ["--op", "--module"]),
        (["--by", "parameter"], ["no values", "--values"]),
    ],
)
def test_options_that_do_not_go_together_get_one_line(run, options, phrases):
    assert_error(cli("stats", run.trace.path, *options), *phrases)
