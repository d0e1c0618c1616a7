"""`torchtap show`."""

import pytest
import torch

import torchtap
from commands import assert_error, cli, show_json
from outlets import ESCAPE, imports_of, into_closed_pipe, on_terminal

LINES = [
    "$1: f32[3, 4] = aten.t.default($0)",
    "$3: f32[2, 4] = aten.mm.default($2, $1)",
    "$3: f32[2, 4] = aten.add_.Tensor($3, 1.5, alpha=2)",
    "($4: f32[2], $5: i64[2]) = aten.max.dim($3, 1)",
    "$6: bf16[2] = aten._to_copy.default($4, dtype=torch.bfloat16)",
    "$7: bf16[2] = aten.clamp.default($6, None, inf)",
    "aten.view.default($7, [5])  # raised",
]


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    x, weight = torch.randn(2, 3), torch.randn(4, 3)
    with torchtap.record(tmp_path_factory.mktemp("show") / "small.ttap") as recorded:
        y = torch.nn.functional.linear(x, weight).add_(1.5, alpha=2)
        z = y.max(1).values.to(torch.bfloat16).clamp(max=float("inf"))
        with pytest.raises(RuntimeError):
            z.view(5)
    return recorded.path


def plain(*arguments):
    done = cli("show", *arguments, "--plain")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_plain_is_the_text_form(trace):
    assert plain(trace) == LINES


def test_by_default_each_call_has_its_index_in_front(trace):
    shown = cli("show", trace).stdout.splitlines()
    assert [int(line.split()[0]) for line in shown] == list(range(len(LINES)))
    for line, text in zip(shown, LINES, strict=True):
        assert text.removesuffix("  # raised") in line


def test_levels_give_the_outermost_calls_or_the_tree(trace):
    assert plain(trace, "--level", "call")[0] == "$2: f32[2, 4] = aten.linear.default($0, $1)"
    assert plain(trace, "--level", "all")[:2] == [
        "$2: f32[2, 4] = aten.linear.default($0, $1)",
        "  $3: f32[3, 4] = aten.t.default($1)",
    ]


@pytest.mark.parametrize(
    ("filters", "indices"),
    [
        ("--op mm", [1]),
        ("--op aten::add_.Tensor", [2]),
        ("--op torch.ops.aten.max", [3]),
        ("--op m*", [1, 3]),
        ("--op view --op t", [0, 6]),
        ("--range 2:4", [2, 3]),
        ("--range 5:", [5, 6]),
        ("--range :2", [0, 1]),
        ("--range 3", [3]),
        (f"--range 6:{10**30}", [6]),
        ("--range 2: --op m*", [3]),
    ],
)
def test_filters_choose_calls_and_renumber_nothing(trace, filters, indices):
    assert plain(trace, *filters.split()) == [LINES[index] for index in indices]


@pytest.mark.parametrize("filters", ["--op add", "--range 7:", "--range 2:2"])
def test_finding_nothing_is_said_on_stderr_and_is_no_error(trace, filters):
    done = cli("show", trace, *filters.split())
    assert (done.returncode, done.stdout) == (0, "")
    assert "no call matches" in done.stderr
    assert ("--level call" in done.stderr) == filters.startswith("--op")


def test_a_forgotten_suffix_is_pointed_out(trace):
    assert_error(cli("show", trace.with_suffix("")), f"did you mean '{trace}'")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--range a:b", "'a:b' is not a range"),
        ("--range=-1", "'-1' is not a range"),
        ("--range 5:2", "write 2:5"),
        ("--level deep", "'deep'"),
        ("--plain --json", "not allowed"),
    ],
)
def test_bad_options_get_one_line(trace, options, phrase):
    assert_error(cli("show", trace, *options.split()), phrase)


def test_json_has_one_call_object_a_line(trace):
    calls = show_json(trace)
    assert [call["index"] for call in calls] == list(range(len(LINES)))
    assert [call["raised"] for call in calls] == [False] * 6 + [True]
    promised = {"api", "module", "file", "line", "phase", "step", "thread", "pid", "rank"}
    assert all(promised <= call.keys() for call in calls)

    mm = calls[1]
    assert (mm["op"], mm["overload"]) == ("aten::mm", "default")
    fields = ("id", "dtype", "shape", "strides", "device")
    assert [[tensor[name] for name in fields] for tensor in mm["inputs"] + mm["outputs"]] == [
        [2, "float32", [2, 3], [3, 1], "cpu"],
        [1, "float32", [3, 4], [1, 3], "cpu"],
        [3, "float32", [2, 4], [4, 1], "cpu"],
    ]
    assert (calls[2]["args"][1], calls[2]["kwargs"]) == (1.5, {"alpha": 2})


def test_json_takes_the_filters(trace):
    calls = show_json(trace, "--op", "m*", "--range", "2:")
    assert [(call["index"], call["op"]) for call in calls] == [(3, "aten::max")]


def test_colour_on_a_terminal_changes_no_text(trace):
    coloured, piped = on_terminal("show", trace), cli("show", trace).stdout
    assert ESCAPE.search(coloured)
    assert ESCAPE.sub("", coloured) == piped


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ([], {"NO_COLOR": "1"}),
        ([], {"TERM": "dumb"}),
        (["--color", "never"], {}),
        (["--plain"], {}),
        (["--json"], {}),
    ],
)
def test_a_terminal_can_go_without_colour(trace, options, variables):
    shown = on_terminal("show", trace, *options, **variables)
    assert LINES[1] in shown
    assert "\x1b" not in shown


def test_colour_can_be_forced_into_a_pipe(trace):
    assert ESCAPE.search(cli("show", trace, "--color", "always", env={"NO_COLOR": "1"}).stdout)


@pytest.mark.parametrize("calls", [1, 20_000], ids=["at exit", "midway"])
def test_a_closed_pipe_ends_it_quietly(calls):
    x = torch.ones(2)
    with torchtap.record() as recorded:
        for _ in range(calls):
            x.neg()
    done = into_closed_pipe("show", recorded.path)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_full_disk_is_an_error(trace):
    with open("/dev/full", "w") as full:
        assert_error(cli("show", trace, stdout=full), "No space left")


def test_torch_is_not_imported(trace):
    imported = imports_of("show", trace)
    assert "torchtap._core" in imported
    assert not imported & {"torch", "numpy"}
