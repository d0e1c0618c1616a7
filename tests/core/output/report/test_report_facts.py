"""The page of a model from a library: names, the user's lines, setup, filters, norms and errors."""

import shlex
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import torchtap
from commands import cli, here, record_code, show_json
from pages import CHOSEN, facts, listed_and_gaps, make_page, run_of

STEPS = 3
LONG = "a_wrapper_with_a_name_that_takes_up_the_whole_column_of_modules"
WEIGHT = f"{LONG}.transformer.h.0.mlp.c_fc.weight"


class Wrapper(nn.Module):
    def forward(self, tokens):
        return getattr(self, LONG)(tokens, labels=tokens).loss


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=16, n_positions=8)
    tokens, norms = torch.tensor([[1, 2, 3]]), []
    with torchtap.record(tmp_path_factory.mktemp("report") / "gpt.ttap", values=True) as trace:
        model = Wrapper()
        model.add_module(LONG, GPT2LMHeadModel(config))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss = model(tokens)
            loss.backward()
            norms.append(model.get_parameter(WEIGHT).grad.clone())
            optimizer.step()
            logging, _ = here(), loss.item()
    norms = [gradient.norm().item() for gradient in norms]
    page = make_page(trace.path)
    return SimpleNamespace(trace=trace, calls=list(trace), page=page, norms=norms, logging=logging)


def tiles(browser):
    return dict(browser.cells(".tile"))


def test_totals_leave_out_setup_and_there_is_no_step_after_the_last(browser, run, folder):
    setup = sum(call.setup for call in run.calls)
    assert (setup > 0, run.calls[-1].step) == (True, STEPS)
    browser.open(run.page)
    assert tiles(browser)["Calls"] == f"{len(run.calls) - setup:,}"
    assert tiles(browser)["Steps"] == "0–2"  # noqa: RUF001
    assert f"Not counted: {setup} calls of setup" in browser.text(".scope")
    browser.press("3")
    assert browser.texts(".ends span") == ["step 0", "step 2"]
    browser.search("is:setup")
    assert browser.text(".status").startswith(f"{setup} of ")
    cli("report", run.trace.path, "--setup")
    assert sum(totals[3] for totals in run_of(folder / "gpt.html")["totals"]) == len(run.calls)


def test_a_call_is_found_by_a_tensors_name_and_shows_the_users_line_first(browser, run):
    browser.open(run.page)
    browser.search(f"name:{WEIGHT} phase:forward -is:setup addmm")
    expected = list(run.trace.calls(op="addmm", module="*.c_fc"))
    assert browser.texts(".row .index") == [str(call.index) for call in expected]
    assert WEIGHT in browser.texts(".arguments .tensor-name")
    assert browser.texts(".caption") == [
        f"test_report_facts.py:{expected[0].user_line} in forward",
        f"transformers/pytorch_utils.py:{expected[0].line} in forward",
    ]
    assert "labels=tokens" in browser.texts(".line.current")[0]
    browser.search("c_fc.weight.grad phase:optimizer")
    assert len(browser.texts(".row")) == STEPS


def test_a_long_path_loses_its_start_and_keeps_its_end(browser, run):
    browser.open(run.page)
    browser.search("addmm c_fc phase:forward")
    hidden = browser.evaluate(f"""{{
        const cell = document.querySelector('{CHOSEN} .dim .tail');
        const [box, text] = [cell, cell.firstChild].map(part => part.getBoundingClientRect());
        [cell.textContent, box.left - text.left > 50, text.right - box.right > 1];
    }}""")
    assert hidden == [WEIGHT.removesuffix(".weight"), True, False]


def test_each_parameter_has_a_plot_of_its_gradients_norm(browser, run):
    browser.open(run.page, "#view=parameters")
    assert len(browser.texts(".row .spark")) == 1 + len(run.trace.stats(by="parameter"))
    browser.click(".row .tail", "c_fc.weight")
    for norm in reversed(run.norms):
        assert float(facts(browser, ".figures dl")["gradient"]) == pytest.approx(norm, rel=1e-4)
        browser.press("ArrowLeft")
    path = browser.evaluate(
        """document.querySelector('[aria-label="Gradient norm"] .curve').getAttribute("d")"""
    )
    heights = [-float(point.split()[1]) for point in path[1:].split("L")]
    assert [heights[step] for step in torch.tensor(run.norms).argsort()] == sorted(heights)
    assert len(heights) == STEPS


def test_waste_is_that_of_stats(browser, run):
    browser.open(run.page, "#view=waste")
    rows = {cells[4]: cells[:2] for cells in browser.cells(".waste tr")[1:]}
    assert rows[f"test_report_facts.py:{run.logging}"] == ["host read", str(STEPS)]
    assert set(rows) == {part.label for row in run.trace.waste() for part in row.callers or [row]}


def test_filters_choose_the_calls_and_leave_indices_and_producers(browser, run, folder):
    options = ("--module", "*.mlp", "--step", "1:")
    calls = list(run.trace.calls(module="*.mlp", step=range(1, 9)))
    cli("report", run.trace.path, *options)
    data = run_of(folder / "gpt.html")
    assert listed_and_gaps(data) == ([call.index for call in calls], [])
    assert sum(totals[3] for totals in data["totals"]) == len(calls)
    whole = {row[0]: row for row in run_of(run.page)["processes"][0]["rows"]}
    for row in data["processes"][0]["rows"]:
        assert [input[3:5] for input in row[-2]] == [input[3:5] for input in whole[row[0]][-2]]
    assert [row["steps"] for row in data["norms"]["rows"]] == [[1, 2]] * 5

    cli("report", run.trace.path, *options, "--max-calls", "30")
    browser.open("gpt.html", "#view=calls&search=is:folded")
    assert "--module='*.mlp' --step=1:" in browser.text(".scope")
    _, (gap, *_) = listed_and_gaps(run_of(folder / "gpt.html"))
    command = shlex.split(browser.text(".command"))
    assert len(show_json(run.trace.path, *command[3:])) == gap["folded"] + gap["left_out"]


def test_windows_a_mask_and_the_exception_that_ended_the_process(browser, folder):
    code = """
        from torch.utils.checkpoint import checkpoint
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(300):
            x = checkpoint(lambda x: model(x) @ x, torch.ones(2, 2), use_reentrant=False)
            x.masked_fill(torch.eye(2) == 0, -torch.inf).softmax(0).sum().backward()
            if step == 201:
                raise ValueError(x.view(3))
            optimizer.step()
    """
    record_code(code, "--values", "--steps", "3:5", "--steps", "200:202")
    browser.open(make_page("out.ttap"), "#view=modules")
    assert tiles(browser)["Steps"] == "3–4, 200–201"  # noqa: RUF001
    error = "RuntimeError: shape '[3]' is invalid for input of size 4"
    assert browser.text(".exception").endswith(f"ended at <string>:10 with {error}")
    ranges = run_of(folder / "out.html")["ranges"]
    assert ranges["columns"] == [[step, step] for step in (3, 4, 200, 201)]
    cells = [cell for row in ranges["rows"] for cell in row["cells"] if cell]
    assert (sum(cell[4] for cell in cells), sum(cell[5] for cell in cells)) == (0, 4 * 2)
    browser.search("is:raised")
    assert len(browser.texts(".row")) == 1
    assert facts(browser, ".facts:not(.arguments)")["error"] == error
    browser.search("is:mask")
    assert (len(browser.texts(".row")), browser.texts(".bad")) == (4, [])


def test_only_the_views_that_leave_out_setup_say_so(browser, run):
    browser.open(run.page)
    noted = []
    for number, title in enumerate(browser.texts("#tabs a"), 1):
        browser.press(str(number))
        noted += [title for text in browser.texts(".scope") if "calls of setup" in text]
    assert noted == ["Modules", "Values", "Waste"]


def test_the_list_of_calls_opens_after_setup(browser, run):
    browser.open(run.page, "#view=calls")
    first = next(call for call in run.calls if not call.setup)
    assert browser.text(f"{CHOSEN} .index") == str(first.index)
