"""The page in Chromium, used as a person would."""

import re
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import torchtap
from commands import cli, write
from guides import follow
from pages import CHOSEN, chosen_index, facts, make_page

STEPS = 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    model, batch = Net(), torch.randn(4, 8)
    with FlopCounterMode(display=False) as counter:
        model(batch)
    outputs = []
    model.head.register_forward_hook(lambda _, __, output: outputs.append(output))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with torchtap.record(tmp_path_factory.mktemp("report") / "net.ttap", values=True) as trace:
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    flops = {name: sum(ops.values()) for name, ops in counter.get_flop_counts().items()}
    page = make_page(trace.path)
    return SimpleNamespace(trace=trace, calls=list(trace), page=page, flops=flops, outputs=outputs)


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """The folder in which the commands of docs/report.md have run."""
    folder = tmp_path_factory.mktemp("guide")
    follow("report.md", folder)
    return folder


def test_the_tree_has_the_calls_and_flops_of_each_module_with_its_children(browser, training):
    browser.open(training.page)
    browser.click("button", "forward")
    rows = {row[0]: row for row in browser.cells('[role="tree"] .row')}
    forward = [call for call in training.calls if call.phase == "forward"]
    in_blocks = [call for call in forward if (call.module or "").startswith("blocks.")]
    assert rows["All calls"][4] == str(len(forward))
    assert rows["blocks"][4] == str(len(in_blocks))
    assert rows["headLinear"][5] == str(STEPS * training.flops["Net.head"])
    assert rows["Net"][5] == f"{STEPS * training.flops['Net'] / 1000:.2f} k"
    share = sum(call.duration_ns for call in in_blocks) / sum(call.duration_ns for call in forward)
    assert float(rows["blocks"][2].rstrip("%")) == pytest.approx(100 * share, abs=0.06)


def test_keys_alone_lead_from_a_module_to_its_calls_and_along_the_graph(browser, training):
    browser.open(training.page)
    browser.press("ArrowDown", "ArrowDown", "ArrowLeft")
    assert browser.texts('[role="tree"] .name') == [
        "All calls",
        "Net",
        "blocks",
        "head",
        "(no module)",
    ]
    browser.press("ArrowDown", "Enter")
    of_head = [call for call in training.calls if call.module == "head"]
    assert browser.text(".status") == f"{len(of_head)} of {len(training.calls)} calls"

    browser.press("ArrowDown")
    addmm = of_head[1]
    assert chosen_index(browser) == addmm.index
    browser.press("ArrowLeft")
    assert (
        chosen_index(browser) == training.trace.why(addmm.inputs[1].id, at=addmm.index).call.index
    )
    browser.evaluate("new Promise(done => { onpopstate = done; history.back(); })")
    assert (chosen_index(browser), browser.text(".chip")) == (addmm.index, "head×")  # noqa: RUF001

    browser.press("Enter", "Tab", "Enter")  # Into the graph, and on to the second producer.
    assert chosen_index(browser) == of_head[0].index
    browser.press("ArrowRight")
    assert chosen_index(browser) == addmm.index
    browser.press("Escape", "End")
    assert chosen_index(browser) == len(training.calls) - 1
    assert len(browser.texts(".row")) < 50 < len(training.calls)


def test_a_chosen_call_shows_its_line_arguments_and_neighbours(browser, training):
    add = next(call for call in training.calls if call.op == "aten::add")
    browser.open(training.page, f"#view=calls&call={add.index}")
    assert browser.text(f"{CHOSEN} .code") == add.text
    ((number, line),) = browser.cells(".line.current")
    assert (int(number), line.strip()) == (add.line, "x = x + block(x)")
    arguments = facts(browser, ".arguments")
    assert list(arguments) == ["self", "other", "alpha"]
    assert arguments["other"].startswith(f"${add.inputs[1].id}: f32[4, 8]min ")
    assert browser.texts('[aria-label="Producers"] b') == ["from outside", "tanh"]
    users = [call for call in training.calls if add.outputs[0].id in {t.id for t in call.inputs}]
    assert browser.texts('[aria-label="Consumers"] span') == [
        f"#{call.index}  ${add.outputs[0].id}" for call in users
    ]
    browser.click('[aria-label="Consumers"] button', "addmm")
    assert chosen_index(browser) == users[0].index


def test_searches_find_what_filters_of_the_trace_do(browser, training):
    def touches(call, number):
        return any(tensor.id == number for tensor in call.inputs + call.outputs)

    browser.open(training.page)
    for words, expected in {
        "ADDMM blocks.1 phase:forward": list(training.trace.calls(op="addmm", module="blocks.1")),
        "tanh -backward step:2": list(training.trace.calls(op="tanh", step=2)),
        "$1": [call for call in training.calls if touches(call, 1)],
        "#17": [training.calls[17]],
    }.items():
        browser.search(words)
        assert expected
        assert browser.texts(".row .index") == [str(call.index) for call in expected], words
    browser.search("is:nan")
    assert browser.text(".status") == f"0 of {len(training.calls)} calls"


def test_value_ranges_are_those_of_the_tensors_at_each_step(browser, training):
    browser.open(training.page)
    browser.press("3")
    browser.click(".row .name", "head")
    for output in training.outputs:
        shown = {name: float(text) for name, text in facts(browser, ".figures dl").items()}
        figures = (output.min(), output.max(), output.square().mean().sqrt())
        assert list(shown.values()) == pytest.approx([each.item() for each in figures], rel=1e-3)
        browser.press("ArrowRight")
    browser.click(f"{CHOSEN} canvas")  # Its middle lies between two steps.
    assert browser.text(".title span.dim") in ("forward, step 1", "forward, step 2")
    assert len(browser.texts('[aria-label="Over steps"] .range')) == STEPS
    assert len(browser.texts('[aria-label^="Over layers"] .range')) == len(browser.texts(".row"))


def test_the_theme_follows_the_system_until_a_key_changes_it(browser, training):
    def is_dark():
        colour = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour))) < 128

    for scheme in ("dark", "light"):
        browser.prefer(scheme)
        browser.open(training.page)
        assert is_dark() == (scheme == "dark")
        browser.press("t")
        assert is_dark() == (scheme == "light")
    browser.press("?")
    assert "choose a view" in browser.text("dialog[open]")


def test_a_nan_opens_on_its_path(browser, guide):
    answer = torchtap.load(guide / "nan_in_backward.ttap").nan()
    browser.open(guide / "nan_in_backward.html")
    assert browser.text(".verdict h2") == str(answer).splitlines()[0]
    assert browser.texts(".path .card > :first-child") == [
        f"#{call['index']} {call['text']}" for call in answer.json["path"]
    ]
    assert browser.text(".line.current code").strip() == "return x.square().sum(dim=1).sqrt()"
    browser.press("Tab", "Enter")
    assert chosen_index(browser) == answer.origin.index
    browser.search("is:inf")
    assert chosen_index(browser) == answer.origin.index


def test_a_run_with_a_bug_opens_on_its_findings(browser, folder):
    model, name = nn.Sequential(), NAMES[0]
    model.add_module(name, nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with torchtap.record("stale.ttap") as trace:
        for _ in range(2):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
    (finding,) = trace.check().findings
    browser.open(make_page(trace.path))
    assert browser.text('[aria-current="page"]') == "Findings"
    assert browser.text(".finding h3") == f"stale-gradient {finding.message}"
    assert name in finding.message
    assert browser.texts("img, i, main script") == []
    assert browser.texts(".finding .card > :first-child") == [
        f"#{call.index} {call.text}" for call in (finding.call, *finding.related)
    ]
    assert "--values: nan, " in browser.text(".verdict")
    assert "torchtap run --values" in browser.texts(".verdict code")
    browser.press("Tab", "Enter")
    assert chosen_index(browser) == finding.call.index


def test_two_runs_stand_side_by_side(browser, guide):
    browser.open(guide / "ports.html")
    assert browser.text(".verdict h2") == "The runs diverge at aten.gelu: its arguments differ."
    assert browser.cells(".pair .differs")[0] == ["approximate", "'none'", "'tanh'"]
    aligned = [
        [label, *(re.findall(r"aten\.(\w+)", cell)[:1] for cell in cells)]
        for label, *cells in browser.cells(".aligned tr")[1:]
    ]
    assert aligned[-8:-2] == [
        ["only B", [], ["mean"]],
        ["only B", [], ["_local_scalar_dense"]],
        ["same", ["addmm"], ["addmm"]],
        ["differs", ["gelu"], ["gelu"]],
        ["differs", ["addmm"], ["addmm"]],
        ["differs", ["native_layer_norm"], ["native_layer_norm"]],
    ]
    assert all("torchtap.returned" in cell for cell in browser.cells(".aligned tr")[-2][1:])
    browser.click(".pair td:last-child a")
    assert facts(browser, ".arguments")["approximate"] == "'tanh'"
    browser.press("r")
    browser.search("gelu")
    assert facts(browser, ".arguments")["approximate"] == "'none'"


def test_runs_that_agree_or_differ_in_structure_get_that_verdict(browser, guide, folder):
    cli("report", guide / "old.ttap", guide / "new.ttap", "--atol", "1")
    browser.open("old-vs-new.html")
    assert browser.text(".verdict.good h2").startswith("The runs agree")

    for name in "ab":
        with torchtap.record(f"{name}.ttap"):
            x = torch.ones(2)
            (x.cos() if name == "b" else x).sum()
    browser.open(make_page("a.ttap", "b.ttap"))
    _, in_a, in_b = browser.cells(".blamed tr")[1]
    assert (in_a, "aten.cos" in in_b) == ("", True)
    assert "Only structure was compared" in browser.text(".verdict")
    for key in "34":
        browser.press(key)
        assert "torchtap run --values" in browser.text(".empty")


def test_the_page_says_what_it_folded_and_how_to_list_it(browser, training, folder):
    per_step = len(training.calls) // STEPS
    cli("report", training.trace.path, "--max-calls", str(4 * per_step - 1), "--no-source")
    assert "x + block(x)" not in (folder / "net.html").read_text()
    browser.open("net.html", f"#view=calls&call={per_step - 1}")
    assert "--no-source" in browser.text(".source")
    browser.click(".folding a")
    assert len(browser.texts(".row")) == 1
    command = browser.text(".command").replace("TRACE", str(training.trace.path)).split()
    folded = len(cli(*command[1:]).stdout.splitlines())
    assert folded >= 2 * per_step
    assert browser.text(CHOSEN).endswith(f": {folded} calls folded, repeating calls of step 0")
    assert f"{folded} are folded as repeats" in browser.text(".folding")
    browser.press("Escape", "ArrowDown")
    assert chosen_index(browser) == per_step + folded


NAMES = (
    "</script><img src=x onerror=alert(1)>",
    "<!--<script>",
    '"it\'s" &amp; \\ `${data}` $script',
    "слой 层 שכבה طبقة 🔥",
    "__proto__",
)


def test_names_stay_text_everywhere(browser, folder):
    line = f"return torch.rand(2).log().sqrt() + x  # {' '.join(NAMES)}"
    source = write("<b>'层\".py", f"def forward(self, x):\n    {line}\n").absolute()
    names = {"torch": torch}
    exec(compile(source.read_text(), source, "exec"), names)
    model = nn.Sequential()
    for name in (*NAMES, "turned\u202e\n"):
        model.add_module(name, type(name, (nn.Module,), {"forward": names["forward"]})())
    traces = ("<i>&\"'.ttap", "<\\title>.ttap")
    for trace in traces:
        with torchtap.record(trace, values=True), torch.profiler.record_function(NAMES[0]):
            model(torch.ones(2)).sum().item()
    browser.open(make_page(*traces))

    title = "<i>&\"' vs <\\title>"
    assert (browser.text("h1"), browser.evaluate("document.title")) == (
        title,
        f"{title} · torchtap",
    )
    for key in "54321":
        browser.press(key)
        assert NAMES[0] in browser.text("main"), key
        assert browser.texts("img, i, main script") == []
    assert browser.texts('[role="tree"] .name')[2:8] == [*NAMES, "turned\\u202e\\n"]
    for name in NAMES:
        browser.search(f"aten.log {name.split()[-1]}")
        shown = facts(browser, ".facts:not(.arguments)")
        assert (shown["module"], shown["scope"]) == (name * 2, NAMES[0])
    assert browser.text(".line.current code").strip() == line
    assert browser.text(".caption") == f"{source.name}:2 in forward"


def test_the_policy_lets_no_other_script_run(browser, training, folder):
    text = training.page.read_text()
    intruder = "<script>document.title = 'taken'</script></body>"
    browser.open(write("page.html", text.replace("</body>", intruder)))
    assert browser.evaluate("document.title") == "net · torchtap"
    assert "Content Security Policy" in browser.problems.pop()["entry"]["text"]


def test_an_empty_or_damaged_trace_gives_a_page_that_says_so(browser, folder):
    with torchtap.record("empty.ttap", values=True):
        pass
    browser.open(make_page("empty.ttap"))
    browser.press("3", "4", "2")
    assert browser.text(".status") == "0 calls"

    with torchtap.record("cut.ttap"):
        for _ in range(100):
            torch.ones(1)
    (segment,) = (folder / "cut.ttap").glob("*.seg")
    segment.write_bytes(segment.read_bytes()[:-20])
    warning = cli("report", "cut.ttap").stderr.splitlines()[0].removeprefix("torchtap: warning: ")
    assert warning in cli("stats", "cut.ttap").stderr
    browser.open("cut.html")
    assert browser.texts(".warning")[0] == f"Warning: {warning}"


def test_a_generated_kernel_shows_the_operators_that_it_fuses(browser, tmp_path):
    def function(x):
        return (x - 2).log()

    with torchtap.record(tmp_path / "compiled.ttap", values=True) as trace:
        torch.compile(function)(torch.ones(8)).sum().item()
    line = f"test_report_page.py:{function.__code__.co_firstlineno + 1}"
    browser.open(make_page(trace.path))
    assert any("aten.log" in text and line in text for text in browser.texts("ul.code li"))
    browser.press("Tab", "Enter")
    assert chosen_index(browser) == trace.nan().origin.index
    assert re.findall(r"aten\.(\w+)", facts(browser, "dl.facts")["fuses"]) == ["sub", "log"]
