"""`check`: its command, its evidence, and the cases at the edges of its rules."""

import json
import random
import signal

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchtap
from checking import checked, rules_of, train, undecided_rules_of
from commands import ROOT, assert_error, cli, here, write
from torchtap import _core
from torchtap.cli.check import RULES
from warm import warm_run

pytestmark = [
    pytest.mark.usefixtures("own_torch_state", "folder"),
    pytest.mark.filterwarnings("ignore:the trace is incomplete:torchtap.TraceWarning"),
]


def evidence_of(report):
    (finding,), (fields,) = report.findings, report.json["findings"]
    return [(note, call.op) for note, call in zip(fields["notes"], finding.related, strict=True)]


def two_bugs():
    model = nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        F.cross_entropy(model(torch.randn(2, 4)).softmax(1), torch.tensor([0, 1])).backward()
        optimizer.step()


def test_the_command_prints_the_report_and_chooses_rules():
    report = checked(two_bugs)
    assert rules_of(report) == ["stale-gradient", "double-activation"]
    assert set(report.findings[0].names) == {"weight", "bias"}
    done = cli("check", "out.ttap")
    assert (done.returncode, done.stdout, done.stderr) == (1, str(report), "")

    def answer(*options):
        done = cli("check", "out.ttap", "--json", *options)
        return done.returncode, [one["rule"] for one in json.loads(done.stdout)["findings"]]

    assert answer("--ignore", "stale-gradient") == (1, ["double-activation"])
    assert answer("--only", "nan, stale-gradient", "--only", "raised") == (1, ["stale-gradient"])
    assert answer("--only", "nan") == (0, [])
    assert_error(cli("check", "out.ttap", "--only", "stale_gradients"), "'stale-gradient'?")
    assert_error(cli("check", "out.ttap", "--only", "nan", "--ignore", "nan"), "at least one")


def test_a_rule_without_its_facts_is_skipped_with_the_flag_that_supplies_them():
    report = checked(two_bugs, values=False)
    assert {skipped.flag for skipped in report.skipped} == {"--values", "--memory"}
    assert {*report.json["checked"], *(skipped.rule for skipped in report.skipped)} == set(RULES)
    assert rules_of(report) == ["stale-gradient", "double-activation"]
    done = cli("check", "out.ttap", "--only", "lossy-cast")
    assert done.returncode == 2
    assert done.stdout.startswith("Cannot tell")
    assert "`torchtap run --values`: lossy-cast" in done.stdout


def test_an_empty_trace_cannot_be_judged_and_an_old_one_is_judged_in_part():
    assert checked(lambda: None).cannot_tell
    report = torchtap.load(ROOT / "tests/golden/v1.ttap").check()
    assert "nan" in report.json["checked"]
    assert "older torchtap" in next(one for one in report.skipped if one.rule == "raised").reason


def test_the_help_and_the_docs_list_every_rule():
    assert list(RULES) == _core.rule_names()
    page = (ROOT / "docs/check.md").read_text()
    assert [rule for rule in RULES if f"| `{rule}` |" not in page] == []


def test_raised_says_where_the_odd_argument_got_its_size_or_dtype():
    def wrong_size():
        features = nn.Conv1d(1, 3, 1)(torch.ones(2, 1, 5)).flatten(1)
        nn.Linear(12, 1)(features.relu() * 2)

    report = checked(wrong_size, fails=RuntimeError)
    assert "mat1=f32[2, 15], mat2=f32[12, 1]" in report.findings[0].message
    assert evidence_of(report) == [("`mat1` got its size 15 in dimension 1 here", "aten::view")]

    def wrong_dtype():
        nn.Linear(2, 1)(torch.from_numpy(numpy.ones((3, 2))).mul(2)[1:])

    first, _ = evidence_of(checked(wrong_dtype, fails=RuntimeError))
    assert first == ("`mat1` got its dtype float64 here", "aten::lift_fresh")


def test_an_error_that_was_caught_is_not_taken_for_the_one_that_ended_the_run():
    def program():
        with pytest.raises(RuntimeError):
            torch.ones(2) @ torch.ones(3)
        return {}[torch.zeros(1).numel()]

    (finding,) = checked(program, fails=KeyError).findings
    assert (finding.rule, finding.call.op) == ("raised", "aten::zeros")
    assert f"test_check.py:{here() - 4} with KeyError" in finding.message


def test_an_interrupt_is_no_finding():
    def program():
        torch.ones(1)
        raise KeyboardInterrupt

    assert rules_of(checked(program, fails=KeyboardInterrupt)) == []


def test_inplace_modification_names_the_write_that_backward_came_to():
    def program():
        x = torch.ones(3, requires_grad=True)
        early = x.tanh()
        early.mul_(2)
        late = early.exp()
        late.add_(1)
        loss = late.sin().sum()
        x.sigmoid().neg_()  # In no loss.
        loss.backward()

    report = checked(program, fails=RuntimeError)
    assert report.findings[0].call.op == "aten::add_"
    assert evidence_of(report) == [
        ("this call saved it for backward", "aten::exp"),
        ("the backward that needed it", "aten::ones_like"),
    ]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


@pytest.mark.parametrize(
    ("alias", "fails", "rule"),
    [
        (torch.Tensor.detach, RuntimeError, "inplace-modification"),
        (lambda x: x.data, None, "saved-tensor-overwritten"),
    ],
)
def test_a_write_to_what_a_function_has_saved(alias, fails, rule):
    def program():
        x = torch.ones(3, requires_grad=True) * 2
        loss = Square.apply(x).sum()
        alias(x).add_(1)
        loss.backward()

    (finding,) = checked(program, fails=fails).findings
    assert (finding.rule, finding.call.op) == (rule, "aten::add_")


@pytest.mark.parametrize(
    "use",
    [
        lambda index: torch.ones(2, 4)[:, index],
        lambda index: torch.ones(4).gather(0, index),
        lambda index: torch.ones(3, 4).index_select(-1, index),
        lambda index: torch.ones(2, 2).take(index),
        lambda index: F.one_hot(index, 4),
        lambda index: F.cross_entropy(torch.ones(2, 4), index),
        lambda index: F.embedding_bag(index[None], torch.ones(4, 1)),
    ],
)
def test_bad_index_follows_the_value_through_moves_to_its_maker(use):
    def program():
        joined = torch.cat([torch.tensor([0]), torch.tensor([1]) * 4])
        use(joined.flip(0).clone())

    (finding,) = checked(program, fails=(IndexError, RuntimeError)).findings
    assert (finding.rule, finding.call.op) == ("bad-index", "aten::mul")
    assert "the index 4" in finding.message


def test_a_shift_is_not_blamed_for_an_index_that_was_already_out_of_range():
    report = checked(lambda: torch.ones(4)[torch.arange(9) + 1], fails=IndexError)
    assert report.findings[0].call.op == "aten::arange"


def test_a_nan_that_makes_an_operator_raise_comes_before_the_error():
    report = checked(lambda: torch.multinomial(torch.ones(2).neg().sqrt(), 1), fails=RuntimeError)
    assert rules_of(report) == ["nan", "raised"]
    assert report.findings[0].call.op == "aten::sqrt"


def test_a_loss_without_a_graph_is_explained_by_its_cut():
    def program():
        nn.Linear(4, 3)(torch.ones(2, 4)).argmax(1).float().mean().backward()

    (finding,) = checked(program, fails=RuntimeError).findings
    assert (finding.rule, finding.call.op) == ("graph-cut", "aten::argmax")


def test_a_function_on_the_way_is_not_taken_for_the_cut():
    def program():
        first, second = nn.Linear(4, 4), nn.Linear(4, 1)
        optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.01)
        x = torch.randn(2, 4)
        train(None, lambda: second(Square.apply(first(x)).tanh().detach()).sum(), optimizer)

    (finding,) = checked(program).findings
    assert (finding.rule, finding.call.op) == ("graph-cut", "aten::detach")


def test_loaded_weights_that_no_optimizer_holds_may_be_frozen_on_purpose():
    def program(loads):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        if loads:
            model[0].load_state_dict({"weight": torch.tensor(numpy.eye(4))}, strict=False)
            model[0].bias.requires_grad_(False)
        train(model, optimizer=torch.optim.SGD(model[1].parameters(), lr=0.1))

    assert rules_of(checked(lambda: program(False))) == ["parameter-not-updated"]
    report = checked(lambda: program(True))
    assert (report.findings, undecided_rules_of(report)) == ((), ["parameter-not-updated"])
    assert "0.weight" in report.skipped[-1].reason


# The fused SGD of torch 2.13 leaves bfloat16 weights on the CPU as they are, at any rate.
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((torch.optim.AdamW, options) for options in ({}, {"foreach": True}, {"fused": True})),
        *((torch.optim.SGD, options) for options in ({}, {"foreach": True, "momentum": 0.9})),
    ],
)
@pytest.mark.parametrize("rate", [1e-5, 0.3])
def test_update_lost_agrees_with_the_share_of_weights_that_really_move(kind, options, rate):
    torch.manual_seed(0)
    model = nn.Linear(32, 32).bfloat16()
    before = model.weight.detach().clone()

    def loss():
        return model(torch.randn(4, 32).bfloat16()).square().mean()

    report = checked(lambda: train(model, loss, kind(model.parameters(), lr=rate, **options)))
    moved = (model.weight != before).float().mean()
    assert moved < 0.1 or moved > 0.7
    assert rules_of(report) == ["update-lost"] * bool(moved < 0.1)


def test_an_optimizer_that_keeps_what_rounds_away_loses_nothing():
    class Kahan(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                rest = self.state[parameter].setdefault("rest", torch.zeros_like(parameter))
                rest.add_(parameter.grad, alpha=-1e-5)
                old = parameter.clone()
                parameter.add_(rest)
                rest.add_(old.sub_(parameter))

    model = nn.Linear(4, 32).bfloat16()
    x = torch.randn(4, 4).bfloat16()
    report = checked(lambda: train(model, lambda: model(x).sum(), Kahan(model.parameters(), {})))
    assert rules_of(report) == []


@pytest.mark.parametrize(
    ("cast", "loses"),
    [
        (lambda: torch.arange(257).bfloat16(), False),
        (lambda: torch.arange(258).bfloat16(), True),
        (lambda: torch.arange(2049).half(), False),
        (lambda: torch.arange(2050, dtype=torch.half), True),
        (lambda: torch.arange(0, 512, 2, dtype=torch.bfloat16), False),
        (lambda: torch.arange(300)[:, None] * torch.ones(2, dtype=torch.bfloat16), True),
        (lambda: (torch.arange(600) / 600).bfloat16(), False),
        (lambda: torch.rand(4, 900).lt(0.5).sum(1).bfloat16(), False),
        (lambda: torch.ones(600, dtype=torch.bfloat16) / torch.arange(1, 601), False),
        (lambda: 1 / torch.arange(1, 601).bfloat16(), False),
        (lambda: torch.randint(2**40, (9,)).float(), False),
        (lambda: torch.tensor([1.7e9, 1.7e9 + 30], dtype=torch.double).float(), True),
    ],
)
def test_lossy_cast_begins_where_a_dtype_runs_out(cast, loses):
    assert rules_of(checked(cast)) == ["lossy-cast"] * loses


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("binds_late", [False, True])
def test_a_recomputation_that_reads_a_changed_variable(reentrant, binds_late):
    def program():
        x = torch.randn(8, requires_grad=True)
        for scale in (2, 3):
            late, early = (lambda y: (y * scale).sin()), (lambda y, s=scale: (y * s).sin())  # noqa: B023
            x = checkpoint(late if binds_late else early, x, use_reentrant=reentrant)
        x.sum().backward()

    assert rules_of(checked(program)) == ["recompute-mismatch"] * binds_late


def test_a_module_that_backward_runs_on_other_values_is_no_recomputation():
    model = nn.Linear(4, 4)

    class Adjoint(torch.autograd.Function):
        forward = staticmethod(lambda _, x: model(x))
        backward = staticmethod(lambda _, gradient: model(gradient))

    x = torch.randn(4, requires_grad=True)
    assert rules_of(checked(lambda: Adjoint.apply(x).sum().backward())) == []


def test_a_program_that_updates_by_hand_has_steps_too():
    def program():
        weight = torch.ones(4, requires_grad=True)
        for _ in range(4):
            torch.manual_seed(0)
            (weight * torch.randn(4)).square().sum().backward()
            with torch.no_grad():
                weight -= 0.1 * weight.grad

    assert rules_of(checked(program)) == ["stale-gradient", "repeated-random"]


def test_nondeterministic_is_for_rounding_and_not_for_an_operator_with_state():
    with torch.library._scoped_library("checked", "FRAGMENT") as library:
        library.define("total(Tensor x) -> Tensor")
        library.impl("total", lambda x: sum(random.sample(list(x), len(x))), "CPU")
        library.define("noisy(Tensor x) -> Tensor")
        library.impl("noisy", lambda x: x + next(counter), "CPU")
        counter, x = iter(range(9)), torch.randn(50, 50)
        for op, expected in (("total", ["nondeterministic"]), ("noisy", [])):
            operator = getattr(torch.ops.checked, op)
            assert rules_of(checked(lambda f=operator: (f(x), f(x.clone())))) == expected


def test_a_rule_says_when_it_has_more_findings_than_it_lists():
    lines = "torch.arange(999).half().bfloat16()\n" * 30
    report = checked(lambda: exec(lines))
    assert (len(report.findings), undecided_rules_of(report)) == (20, ["lossy-cast"])


def test_a_nan_is_said_to_be_in_the_loss_and_not_in_the_call_that_seeds_backward():
    report = checked(lambda: torch.ones(2, requires_grad=True).neg().sqrt().sum().backward())
    assert evidence_of(report) == [
        ("it is in the loss from which this backward pass starts", "aten::ones_like")
    ]


def test_a_nan_that_is_older_than_the_recording_is_not_said_to_begin_in_it():
    weight = torch.ones(2, requires_grad=True)
    with torchtap.record(values=True, steps=1) as trace:
        bad = torch.ones(2).neg().sqrt()
        torchtap.step()
        (weight * bad).sum().backward()
    report = trace.check(only="nan")
    assert "harm first shows at this call" in report.findings[0].message
    assert "Only step 1 was recorded" in str(report)


CRASHING = """
import ctypes, faulthandler, os, resource, torch

faulthandler.disable()
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
torch.nn.Linear(2, 2)(torch.ones(2))
if (helper := os.fork()) == 0:
    torch.ones(2).neg()
    os.kill(os.getpid(), 9)
os.waitpid(helper, 0)
"""


def test_a_run_that_ends_in_a_segfault_is_not_called_clean():
    done = warm_run("-o", "out.ttap", write("train.py", CRASHING + "ctypes.string_at(0)"))
    assert done.returncode == -signal.SIGSEGV
    done = cli("check", "out.ttap")
    assert (done.returncode, done.stdout.startswith("Cannot tell")) == (2, True)
    assert "stopped without an exception" in done.stdout.splitlines()[2]


def test_a_helper_that_is_killed_leaves_the_run_clean():
    assert warm_run("-o", "out.ttap", write("train.py", CRASHING)).returncode == 0
    trace = torchtap.load("out.ttap")
    assert (len({call.pid for call in trace}), trace.check().cannot_tell) == (2, False)


def test_a_run_that_is_still_going_is_not_said_to_have_stopped():
    with torchtap.record() as trace:
        nn.Linear(2, 2)(torch.ones(2))
        report = trace.check()
    assert (report.findings, report.cannot_tell) == ((), False)


def test_a_line_below_the_working_directory_is_shown_from_there(monkeypatch):
    report = checked(two_bugs)
    assert f"  line     {__file__}:" in str(report)
    monkeypatch.chdir(ROOT)
    assert "  line     tests/core/questions/test_check.py:" in str(report)
