"""`torchtap stats`."""

import json
import re
from collections import Counter

import pytest
import torch

import torchtap
from commands import assert_error, cli, show_json
from outlets import ESCAPE, imports_of, into_closed_pipe, on_terminal


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    x, weight, counts = torch.randn(2, 3), torch.randn(4, 3), torch.arange(5)
    with torchtap.record(tmp_path_factory.mktemp("stats") / "small.ttap") as recorded:
        torch.nn.functional.linear(x, weight)
        for _ in range(1200):
            x.neg()
        counts.neg()
        x.view(6)
        with pytest.raises(RuntimeError):
            x.view(5)
    return recorded.path


def stats_json(*arguments):
    done = cli("stats", *arguments, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def rows_by_op(*arguments):
    return {row["op"]: row for row in stats_json(*arguments)["rows"]}


def test_json_counts_calls_dtypes_and_shapes_by_op(trace):
    answer = stats_json(trace)
    assert (answer["level"], answer["by"], answer["calls"]) == ("op", "op", 1205)
    rows = {row["op"]: row for row in answer["rows"]}
    assert {op: (row["calls"], row["raised"]) for op, row in rows.items()} == {
        "aten::t": (1, 0),
        "aten::mm": (1, 0),
        "aten::neg": (1201, 0),
        "aten::view": (2, 1),
    }
    assert list(rows["aten::neg"]["dtypes"].items()) == [("float32", 1200), ("int64", 1)]
    assert list(rows["aten::neg"]["shapes"].items()) == [("f32[2, 3]", 1200), ("i64[5]", 1)]
    assert rows["aten::mm"]["shapes"] == {"f32[2, 3], f32[3, 4]": 1}


@pytest.mark.parametrize("level", ["call", "op", "all"])
def test_totals_are_the_sums_of_what_show_lists(trace, level):
    calls, total_ns = Counter(), Counter()
    for call in show_json(trace, "--level", level):
        calls[call["op"]] += 1
        total_ns[call["op"]] += call["duration_ns"]
    rows = rows_by_op(trace, "--level", level)
    assert {op: row["calls"] for op, row in rows.items()} == calls
    assert {op: row["total_ns"] for op, row in rows.items()} == total_ns
    assert ("aten::linear" in rows) == (level != "op")


def test_self_time_leaves_out_nested_calls(trace):
    rows = rows_by_op(trace, "--level", "all")
    nested_ns = rows["aten::t"]["total_ns"] + rows["aten::matmul"]["total_ns"]
    assert nested_ns > 0
    assert rows["aten::linear"]["self_ns"] == rows["aten::linear"]["total_ns"] - nested_ns


def test_the_table_has_a_row_for_each_op_with_the_most_self_time_first(trace):
    heading, *lines, _, summary = cli("stats", trace).stdout.splitlines()
    names = re.split(r"  +", heading)
    table = [dict(zip(names, re.split(r"  +", line), strict=True)) for line in lines]
    rows = sorted(stats_json(trace)["rows"], key=lambda row: -row["self_ns"])
    assert [(cells["op"], cells["calls"]) for cells in table] == [
        (f"{row['op'].replace('::', '.')}.default", f"{row['calls']:,}") for row in rows
    ]
    assert sum(float(cells["self %"]) for cells in table) == pytest.approx(100, abs=0.3)
    (neg,) = (cells for cells in table if cells["op"] == "aten.neg.default")
    assert (neg["dtypes"], neg["commonest shapes"]) == ("f32 i64", "f32[2, 3] (and 1 more)")
    assert (neg["FLOPs"], neg["bytes"]) == ("0", "28.8k")
    assert re.fullmatch(
        r"level op: calls 1,205, operators 4, time \S+, FLOPs 48, bytes produced 28.9k, raised 1",
        summary,
    )


def test_the_row_of_a_call_that_raised_has_the_message(trace):
    with pytest.raises(RuntimeError) as caught:
        torch.ones(6).view(5)
    error = f"RuntimeError: {caught.value}"
    assert rows_by_op(trace)["aten::view"]["errors"] == {error: 1}
    assert re.search(rf"aten\.view.* # raised {re.escape(error)}\n", cli("stats", trace).stdout)


def test_shapes_are_listed_under_their_op(trace):
    listed = r"aten\.neg\.default .*\n +1,200  f32\[2, 3\]\n +1  i64\[5\]\n"
    assert re.search(listed, cli("stats", trace, "--shapes").stdout)


def test_an_empty_trace_has_no_rows():
    with torchtap.record() as empty:
        pass
    assert stats_json(empty.path)["rows"] == []
    assert "calls 0, operators 0" in cli("stats", empty.path).stdout


def test_an_unknown_grouping_gets_one_line(trace):
    assert_error(cli("stats", trace, "--by", "colour"), "--by", "'colour'")


def test_colour_is_for_a_terminal_without_no_color(trace):
    coloured, piped = on_terminal("stats", trace), cli("stats", trace).stdout
    assert ESCAPE.search(coloured)
    assert ESCAPE.sub("", coloured) == piped
    assert on_terminal("stats", trace, NO_COLOR="1") == piped


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_ends_it_quietly(trace, options):
    done = into_closed_pipe("stats", trace, *options)
    assert (done.returncode, done.stderr) == (0, "")


def test_torch_is_not_imported(trace):
    imported = imports_of("stats", trace)
    assert "torchtap._core" in imported
    assert not imported & {"torch", "numpy"}
