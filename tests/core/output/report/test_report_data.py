"""Which calls a page lists, and what it holds of them."""

import random
import resource
import shutil
from collections import Counter

import pytest
import torch
from torch import nn

import torchtap
from commands import ROOT, assert_error, cli, here, python, show_json, write
from pages import listed_and_gaps, make_page, run_of
from torchtap import _core

pytestmark = pytest.mark.usefixtures("folder")

GOLDEN = ROOT / "tests/golden/v1.ttap"
MADE, WRITTEN, OUTSIDE = range(3)
INF, MASK = 8, 16


def test_a_long_training_lists_its_first_unusual_and_last_steps_and_that_of_the_nan():
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    batches = torch.randn(60, 3, 2).unbind()
    batches[40][0, 0] = torch.nan
    with torchtap.record("out.ttap", values=True) as trace:
        for step, batch in enumerate(batches):
            optimizer.zero_grad()
            if step % 20 == 10:
                batch.std()
            model(batch).sum().backward()
            optimizer.step()
    run = run_of(make_page("out.ttap", "--max-calls", "1000"))
    listed, gaps = listed_and_gaps(run)

    calls = list(trace)
    assert listed == [call.index for call in calls if call.step in (0, 10, 40, 59)]
    assert [(gap["first_position"], gap["last_position"], gap["like"]) for gap in gaps] == [
        (1, 9, [0]),
        (11, 39, [0, 10]),
        (41, 58, [0, 10]),
    ]
    assert sum(totals[3] for totals in run["totals"]) == len(calls)
    assert sum(totals[4] for totals in run["totals"]) == sum(row.self_ns for row in trace.stats())
    last_layer = [row for row in run["ranges"]["rows"] if row["phase"] == 0][-1]
    assert [cell[3] > 0 for cell in last_layer["cells"]] == [step >= 40 for step in range(60)]


def test_generation_without_steps_folds_by_token_though_its_shapes_grow():
    layers = nn.Sequential(*(nn.Linear(4, 4) for _ in range(30)))
    with torchtap.record("out.ttap") as trace, torch.no_grad():
        tokens = torch.ones(1, 4).cumsum(1)
        for _ in range(300):
            tokens = torch.cat([tokens, layers(tokens)[-1:]])
    run = run_of(make_page("out.ttap", "--max-calls", "1000"))
    listed, (gap,) = listed_and_gaps(run)
    ends = [call.index for call in trace.calls(op="cat")]
    assert run["axis"] == {"unit": "pass", "first": 0, "last": 299}
    assert listed == [*range(ends[1] + 1), *range(ends[-2] + 1, ends[-1] + 1)]
    assert (gap["first_position"], gap["last_position"], gap["like"]) == (2, 298, [1])
    assert gap["left_out"] == 0


@pytest.mark.parametrize(("calls", "unit"), [(1, "step"), (3, "pass")])
def test_the_loop_that_builds_the_layers_is_not_the_main_loop(calls, unit):
    with torchtap.record("out.ttap"):
        model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(8)))
        for _ in range(calls):
            model(torch.ones(1, 2))
    assert run_of(make_page("out.ttap"))["axis"] == {"unit": unit, "first": 0, "last": calls - 1}


def test_an_evaluation_within_a_step_folds_by_batch():
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(30)))
    with torchtap.record("out.ttap") as trace, torch.no_grad():
        for step in range(4):
            for _ in range(100 if step == 2 else 1):
                model(torch.ones(1, 2))
            torchtap.step()
    run = run_of(make_page("out.ttap", "--max-calls", "1000"))
    listed, (gap,) = listed_and_gaps(run)
    assert run["axis"]["unit"] == "step"
    assert listed == [call.index for call in trace if call.step in (0, 3)]
    assert (gap["first_position"], gap["last_position"], gap["left_out"]) == (1, 2, 0)


def test_modules_beyond_the_limit_count_under_one_row():
    model = nn.Sequential(*(nn.Tanh() for _ in range(10_100)))
    x = torch.ones(1)
    with torchtap.record("out.ttap"):
        model(x)
    run = run_of(make_page("out.ttap", "--max-calls", "100"))
    calls = {run["modules"][module][1]: count for module, _, _, count, *_ in run["totals"]}
    assert (len(run["modules"]), sum(calls.values())) == (10_000, 10_100)
    assert calls["(too many modules to list)"] == 10_100 - (len(calls) - 1)


@pytest.mark.parametrize("steps", [False, True])
def test_calls_that_never_repeat_are_left_out_and_counted(folder, steps):
    names = ["sin", "cos", "tanh", "abs", "neg", "relu", "erf", "floor", "ceil", "sign", "atan"]
    choices = random.Random(0)
    with torchtap.record("out.ttap"):
        x = torch.ones(1)
        for _ in range(100):
            for name in choices.choices(names, k=100):
                getattr(x, name)()
            if steps:
                torchtap.step()
    done = cli("report", "out.ttap", "--max-calls", "1000")
    listed, gaps = listed_and_gaps(run_of(folder / "out.html"))
    assert 500 < len(listed) <= 1000
    assert (listed[0], listed[-1]) == (0, 10_000)
    assert f"{sum(gap['left_out'] for gap in gaps):,} left out for lack of room" in done.stderr


def test_fewer_calls_are_listed_where_they_would_make_the_page_too_large():
    tensors = [torch.ones(1) for _ in range(200)]
    with torchtap.record("out.ttap"):
        for step in range(100):
            for _ in range(step + 1):
                torch.ones(1)
            torch._foreach_add_(tensors, 1)
            torchtap.step()
    sizes = [len(_core.page_data(b"out.ttap", 10**6, most, set(), None)) for most in (10**9, 10**5)]
    assert sizes[0] > 10**6
    assert 10**4 < sizes[1] < 1.05 * 10**5


def test_producers_are_those_that_why_names():
    outside = torch.ones(4, 4)
    with torchtap.record("out.ttap") as trace:
        x = outside * 2
        left, right = x[:, 0], x[:, 1]
        left.add_(1)
        right.sin()  # It interleaves with the column that was written, and shares nothing.
        x.sum()
        late = x[0]
        torch._foreach_mul_([outside, right], 3)
        torch.stack([left, right, late, outside[0]])
    (process,) = run_of(make_page("out.ttap"))["processes"]
    kinds = {"produced": MADE, "view": MADE, "written": WRITTEN, "outside": OUTSIDE}
    seen = set()
    for index, *_, inputs, _ in process["rows"]:
        for number, _, _, kind, *producer in inputs:
            why = trace.why(number, at=index, depth=1)
            assert kind == kinds[why.kind]
            assert producer[:1] == ([] if kind == OUTSIDE else [why.call.index])
            seen.add(why.kind)
    assert seen == set(kinds)


def test_each_process_has_its_own_rows():
    shutil.copytree(GOLDEN, "v1.ttap")
    calls = show_json("v1.ttap")
    run = run_of(make_page("v1.ttap"))
    assert len(run["processes"]) == 2
    for process in run["processes"]:
        indices = [call["index"] for call in calls if call["pid"] == process["pid"]]
        assert [row[0] for row in process["rows"]] == indices
    listed, _ = listed_and_gaps(run_of(make_page("v1.ttap", "--max-calls", "20")))
    assert 0 < len(listed) < len(calls)


def test_only_a_report_is_replaced_without_force(folder):
    assert cli("report", f"{GOLDEN}/").returncode == 0
    page = (folder / "v1.html").read_bytes()
    assert cli("report", GOLDEN).returncode == 0

    notes = write("notes.html", "<p>my notes")
    assert_error(cli("report", GOLDEN, "-o", notes), "notes.html", "--force")
    assert notes.read_text() == "<p>my notes"
    assert cli("report", GOLDEN, "-o", notes, "--force").returncode == 0
    assert notes.read_bytes() == page


def test_a_write_that_fails_half_way_leaves_the_old_page_and_nothing_else(folder):
    def allow_a_part():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2, len(old) // 2))

    assert cli("report", GOLDEN).returncode == 0
    page = folder / "v1.html"
    old = page.read_bytes()
    done = cli("report", GOLDEN, "--no-source", preexec_fn=allow_a_part)
    assert (done.returncode, "error: cannot write 'v1.html'" in done.stderr) == (2, True)
    assert (page.read_bytes(), list(folder.iterdir())) == (old, [page])


def test_a_new_page_keeps_the_permissions_of_the_old_and_a_link_to_it(folder):
    page, link = write("page.html", "old"), folder / "link.html"
    page.chmod(0o640)
    link.symlink_to(page)
    assert cli("report", GOLDEN, "-o", link, "--force").returncode == 0
    assert (link.is_symlink(), page.stat().st_mode & 0o777) == (True, 0o640)
    assert cli("report", GOLDEN, "-o", "/dev/stdout", "--force").stdout == page.read_text()


def test_a_long_setup_does_not_crowd_out_the_first_step():
    with torchtap.record("out.ttap") as trace:
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2000):
            x = torch.ones(2)
        for _ in range(50):
            model(x).sum().backward()
            optimizer.step()
    listed, _ = listed_and_gaps(run_of(make_page("out.ttap", "--max-calls", "500")))
    assert {call.index for call in trace.calls(step=0) if not call.setup} <= set(listed)


def test_only_an_inf_that_the_program_did_not_ask_for_is_marked():
    scores, given = torch.ones(2, 2), torch.tensor([0, -torch.inf])
    with torchtap.record("out.ttap", values=True) as trace:
        masks = here() + 1
        masked = (scores + torch.full((2, 2), -torch.inf).triu(1)).half().t().clone()
        scores.masked_fill(scores.tril() == 0, -torch.inf), scores + given
        accidents = here() + 1
        (masked * 1e6).abs(), scores / 0 + given, masked.sum()
    (process,) = run_of(make_page("out.ttap"))["processes"]
    flags = {row[0]: row[5] for row in process["rows"]}
    marked = Counter(
        (call.line, flags[call.index] & (INF | MASK))
        for call in trace
        if any(t.summary and t.summary.posinf + t.summary.neginf for t in call.outputs)
    )
    assert marked == {(masks, MASK): 5, (masks + 1, MASK): 2, (accidents, INF): 5}


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["missing.ttap"], ["missing.ttap"]),
        (["-o", "."], ["is a directory"]),
        (["-o", "nowhere/page.html"], ["no directory 'nowhere'"]),
        (["-o", "x" * 300], ["cannot write", "too long"]),
        (["--rtol", "0.1"], ["a second trace"]),
        (["--ranks", "7", "8"], ["rank 7"]),
    ],
)
def test_bad_arguments_name_the_cause_and_write_nothing(folder, arguments, phrases):
    with torchtap.record("out.ttap"):
        torch.ones(1)
    assert_error(cli("report", "out.ttap", *arguments), *phrases)
    assert list(folder.iterdir()) == [folder / "out.ttap"]


def test_it_does_not_import_torch():
    done = python("-X", "importtime", "-m", "torchtap", "report", GOLDEN)
    modules = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "torchtap._output.page" in modules, "torch" in modules) == (
        0,
        True,
        False,
    )
