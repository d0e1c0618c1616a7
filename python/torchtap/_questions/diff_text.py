"""An answer of `diff` as text."""

import itertools
import math
from collections.abc import Iterator, Sequence

from torchtap._lazy import core
from torchtap._questions import diff_verdict, wording
from torchtap._questions.answer import optional_call
from torchtap._questions.diff_answer import DiffAnswer, Growth, RunCall
from torchtap._reading.calls import Call, Summary, TensorInfo, make_fused_ops, real

_MAX_TENSORS = 3
_MAX_EXTRAS = 10
_MAX_REWRITES = 5
_MAX_MODULES = 30
_MAX_INFINITE = 3


def fingerprint(tensor: TensorInfo, summary: Summary | None) -> object:
    """Equal for tensors that are the same in both runs."""
    return tensor.dtype, tensor.shape, summary and summary.hash


def views_in(answer: DiffAnswer, run: str | None) -> wording.Views:
    return wording.view_labels(answer["views_in_a"] if run == "a" else answer["views_in_b"])


def _changed(
    name: str, a: list[wording.Tensor], b: list[wording.Tensor], answer: DiffAnswer
) -> Iterator[str]:
    pairs = [
        pair for pair in zip(a, b, strict=False) if fingerprint(*pair[0]) != fingerprint(*pair[1])
    ]
    for left, right in pairs[:_MAX_TENSORS]:
        yield wording.labelled(name, f"A: {wording.tensor_text(left, 8, views_in(answer, 'a'))}")
        yield wording.labelled("", f"B: {wording.tensor_text(right, 8, views_in(answer, 'b'))}")
        values = [summary and wording.values_of(summary, 8) for _, summary in (left, right)]
        if values[0] and values[0] == values[1] and left[0].dtype == right[0].dtype:
            yield wording.labelled(
                "",
                "(the hashes differ: the elements are in another order, or their last bits differ)",
            )


def _pair(a: Call, b: Call, answer: DiffAnswer) -> Iterator[str]:
    yield wording.labelled("in A", wording.one_line(a, views_in(answer, "a")).lstrip())
    for change in answer["arguments"]:
        old, new = wording.clip(change["a"], 60), wording.clip(change["b"], 60)
        text = f"{change['name']}: {old} in A, {new} in B"
        yield wording.labelled("argument", core.printable(text))
    yield from _changed("input", wording.inputs_of(a), wording.inputs_of(b), answer)
    yield from _changed(
        "result", wording.results_or_outputs(a), wording.results_or_outputs(b), answer
    )


def _run_calls(entries: Sequence[RunCall], answer: DiffAnswer) -> Iterator[str]:
    views = {run: views_in(answer, run) for run in "ab"}
    for entry in entries:
        if call := optional_call(entry["call"]):
            times = f"  ({count:,} times)" if (count := entry.get("count", 1)) != 1 else ""
            yield f"  {entry['run'].upper()}{wording.one_line(call, views[entry['run']])}{times}"


def module_name(row: Growth) -> str:
    if row["module"] is None:
        return "(no module)"
    return core.printable(core.shown_path(row["module"])) or "(the root)"


def _unmatched(first: Call, eager: Call | None, answer: DiffAnswer) -> Iterator[str]:
    """`eager` is the call that makes a result of the same size in the same place."""
    own, other = ("b", "a") if answer["run"] == "b" else ("a", "b")
    results = wording.results_of(first)
    theirs = wording.results_of(eager) if eager else []
    counts = {summary.count for _, summary in theirs}
    shown = [pair for pair in results if pair[1].count in counts] or results
    if eager:
        yield wording.labelled(
            f"in {other.upper()}", wording.one_line(eager, views_in(answer, other)).lstrip()
        )
    for run, tensors in sorted({own: shown, other: theirs}.items()):
        for tensor in tensors[:_MAX_TENSORS]:
            text = wording.tensor_text(tensor, 8, views_in(answer, run))
            yield wording.labelled("result", f"{run.upper()}: {text}")


def _difference(first: Call, answer: DiffAnswer) -> Iterator[str]:
    a, b = optional_call(answer["a"]), optional_call(answer["b"])
    yield from wording.fused_fields("suspects", make_fused_ops(answer["suspects"]))
    yield from wording.call_fields(first, views_in(answer, answer["run"]))
    if answer["compiled_run"]:
        yield from _unmatched(first, a if answer["run"] == "b" else b, answer)
    elif a and b:
        if (answer["run"], first.id) != ("b", b.id):
            yield from ("", "The first call that both runs make and that this one changes:")
            yield wording.labelled("in B", wording.one_line(b, views_in(answer, "b")).lstrip())
        yield from _pair(a, b, answer)
    if answer["causes"]:
        heading = "Its inputs come from calls that only one run makes (of a chain, the two ends):"
        yield from (
            "",
            heading if a else "The other run ends with:",
            *_run_calls(answer["causes"], answer),
        )


def _growth(rows: list[Growth]) -> Iterator[str]:
    table = [["module", "phase", "differing", "at first", "largest"]]
    # After a NaN every module is infinitely far off, and only the first few say anything.
    infinite = itertools.count()
    shown = [
        row for row in rows if math.isfinite(real(row["first"])) or next(infinite) < _MAX_INFINITE
    ][:_MAX_MODULES]
    for row in shown:
        share = f"{row['differing']:,} of {row['calls']:,}"
        sizes = (f"{real(size):.1e}" for size in (row["first"], row["largest"]))
        table.append([module_name(row), row["phase"], share, *sizes])
    yield "How the difference grows, as the relative difference of summaries:"
    yield from (f"  {line}" for line in core.format_table(table, [2, 3, 4]))
    if len(rows) > len(shown):
        yield f"  and {len(rows) - len(shown):,} more, which --json lists"


def _rewrites(answer: DiffAnswer) -> Iterator[str]:
    yield "Harmless rewrites, which end in the same values:"
    for rewrite in answer["rewrites"][:_MAX_REWRITES]:
        starts: list[RunCall] = [
            {"run": "a", "call": rewrite["a"]},
            {"run": "b", "call": rewrite["b"]},
        ]
        yield from _run_calls(starts, answer)
        if call := optional_call(rewrite["rejoined"]):
            times = f" ({rewrite['count']:,} times)" if rewrite["count"] != 1 else ""
            line = f", {line}" if (line := wording.line_of(call)) else ""
            where = f"call {call.index} of B, {wording.op_of(call)}{line}"
            yield f"    the same again at {where}{times}"
    if rest := len(answer["rewrites"][_MAX_REWRITES:]):
        yield f"  and {rest} more, which --json lists"


def lines(answer: DiffAnswer) -> Iterator[str]:
    first = optional_call(answer["first"])
    yield diff_verdict.headline(answer)
    yield from diff_verdict.verdict(answer)
    if first is not None:
        yield from _difference(first, answer)
    yield from diff_verdict.caveats(answer)
    if answer["rewrites"]:
        yield from ("", *_rewrites(answer))

    blamed: set[object] = {
        (entry["run"], entry["call"]["id"]) for entry in answer["causes"] if entry["call"]
    }
    blamed.add((answer["run"], first and first.id))
    extras = [
        entry
        for entry in answer["extras"]
        if entry["call"] and (entry["run"], entry["call"]["id"]) not in blamed
    ]
    if extras:
        scope = "" if answer["identical"] else ", before the difference"
        heading = f"Calls that only one run makes, and that are not blamed{scope}:"
        if answer["causes"] and answer["a"]:
            heading = f"Other calls that only one run makes{scope}, perhaps within a chain:"
        if answer["compiled_run"]:
            heading = "Results that have no match, although the eager run has the same operator:"
        yield from ("", heading, *_run_calls(extras[:_MAX_EXTRAS], answer))
        if len(extras) > _MAX_EXTRAS:
            yield f"  and {len(extras) - _MAX_EXTRAS} more, which --json lists"
    if answer["growth"]:
        yield from ("", *_growth(answer["growth"]))
