"""Where do two runs diverge?"""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.answer import Answer, View, optional_call, parse_answer
from torchtap._reading.calls import Call, CallJson, Summary, TensorInfo, real
from torchtap._reading.listing import OnProgress, StrPath, Warn
from torchtap._reading.selection import NO_END, Filters, core_filters

_MAX_TENSORS = 3
_MAX_EXTRAS = 10
_MAX_MODULES = 30
_MAX_STEP_RANGES = 6
_KINDS = {
    "inputs": "its inputs differ",
    "arguments": "its arguments differ",
    "random_state": "the random state differs",
    "dtype": "it computes in a different dtype",
    "result": "the same inputs give a different result",
    "uninitialised": "it reads a value that was computed from uninitialised memory",
    "extra_write": "only run {run} makes this write to a parameter",
    "structure": "only run {run} makes this call",
}


class ChangedArgument(TypedDict):
    name: str
    a: str
    b: str


class RunCall(TypedDict):
    run: Literal["a", "b"]
    call: CallJson | None


class ExtraCalls(RunCall):
    count: int


class Growth(TypedDict):
    module: str | None
    phase: str
    calls: int
    differing: int
    first: float | dict[str, str]
    largest: float | dict[str, str]


class AlignedCalls(TypedDict):
    a: CallJson | None
    b: CallJson | None
    differ: bool


class _WithAligned(Answer, total=False):
    aligned: list[AlignedCalls]


class DiffAnswer(_WithAligned):
    identical: bool
    first: CallJson | None
    run: Literal["a", "b"] | None
    kind: str | None
    a: CallJson | None
    b: CallJson | None
    arguments: list[ChangedArgument]
    causes: list[RunCall]
    compared: Literal["values", "structure"]
    matched: int
    unchecked: int
    only_in_a: int
    only_in_b: int
    extras: list[ExtraCalls]
    growth: list[Growth]
    filtered: bool
    steps: list[list[int]]
    views_in_a: list[View]
    views_in_b: list[View]


@dataclass(frozen=True)
class DiffReport:
    identical: bool
    first: Call | None
    kind: str | None
    json: DiffAnswer = field(repr=False, compare=False)

    def __str__(self) -> str:
        return wording.join_lines(_lines(self))


def compare(
    paths: tuple[StrPath, StrPath],
    ranks: tuple[int, int] | None,
    rtol: float | None,
    atol: float | None,
    progress: OnProgress,
    warn: Warn,
    *,
    aligned: bool = False,
    filters: Filters | None = None,
) -> DiffReport:
    for tolerance in (rtol, atol):
        if tolerance is not None and not (math.isfinite(tolerance) and tolerance >= 0):
            raise ValueError(f"a tolerance must be finite and not negative, unlike {tolerance}")
    options = core_filters(filters or {})
    for name in ("compiling", "events"):
        if options.get(name):
            raise ValueError(f"diff compares only the program's own calls; leave out `{name}`")
    if "rank" in options:
        if ranks is not None:
            raise ValueError(
                "`rank` takes the same rank of both runs; give it or `ranks`, not both"
            )
        ranks = (options["rank"], options["rank"])
    rank_a, rank_b = (None, None) if ranks is None else (min(rank, NO_END) for rank in ranks)
    a, b = map(os.fsencode, paths)
    text = core.diff(a, b, rank_a, rank_b, rtol, atol, aligned, options, progress)
    answer: DiffAnswer = parse_answer(text, warn, restore_calls=True)
    return DiffReport(answer["identical"], optional_call(answer["first"]), answer["kind"], answer)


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


def _is_extra_draw(first: Call, answer: DiffAnswer) -> bool:
    return answer["b"] is not None and (answer["run"], first.id) != ("b", answer["b"]["id"])


def headline(report: DiffReport) -> str:
    answer, first = report.json, report.first
    if report.identical:
        if answer["filtered"] or answer["steps"]:
            return f"The runs agree in the {answer['matched']:,} calls that were compared."
        return f"The runs agree, in {answer['matched']:,} calls compared."
    if first is None or report.kind is None or answer["run"] is None:
        return "The runs diverge at a call that is no longer in the trace."
    extra_draw = _is_extra_draw(first, answer)
    reason = "only run {run} makes this random draw" if extra_draw else _KINDS[report.kind]
    return (
        f"The runs diverge at {wording.op_of(first)}: {reason.format(run=answer['run'].upper())}."
    )


def _steps_text(ranges: list[list[int]]) -> str:
    texts = [
        f"{start}" if stop == start + 1 else f"{start} to {stop - 1}"
        for start, stop in ranges[:_MAX_STEP_RANGES]
    ]
    if len(ranges) > _MAX_STEP_RANGES:
        texts.append(f"and so on up to {ranges[-1][1] - 1}")
    single = len(ranges) == 1 and ranges[0][1] == ranges[0][0] + 1
    return f"step{'' if single else 's'} {', '.join(texts)}"


def _caveats(answer: DiffAnswer) -> Iterator[str]:
    if answer["steps"]:
        steps = _steps_text(answer["steps"])
        yield f"Not all steps were recorded, so only {steps} could be compared."
    if answer["filtered"]:
        yield "Only the calls that pass the filters were compared."
    if (answer["steps"] or answer["filtered"]) and not answer["identical"]:
        yield "The runs may diverge earlier, in a call that was left out."
    if answer["compared"] == "structure":
        yield "Only structure was compared: for values, record both runs with `run --values`."
    elif answer["unchecked"]:
        yield (
            f"{answer['unchecked']:,} tensors are unchecked: they could not be read, or they were "
            "large and only the elements that a call touched are compared."
        )


def caveat(answer: DiffAnswer) -> str | None:
    return " ".join(_caveats(answer)) or None


def module_name(row: Growth) -> str:
    if row["module"] is None:
        return "(no module)"
    return core.printable(core.shown_path(row["module"])) or "(the root)"


def _difference(first: Call, answer: DiffAnswer) -> Iterator[str]:
    a, b = optional_call(answer["a"]), optional_call(answer["b"])
    yield from wording.call_fields(first, views_in(answer, answer["run"]))
    if a and b:
        if _is_extra_draw(first, answer):
            yield from ("", "The first call that both runs make and that this draw changes:")
            yield wording.labelled("in B", wording.one_line(b, views_in(answer, "b")).lstrip())
        yield from _pair(a, b, answer)
    if answer["causes"]:
        heading = "Its inputs come from calls that only one run makes:"
        yield from (
            "",
            heading if a else "The other run ends with:",
            *_run_calls(answer["causes"], answer),
        )


def _growth(rows: list[Growth]) -> Iterator[str]:
    table = [["module", "phase", "differing", "at first", "largest"]]
    for row in rows[:_MAX_MODULES]:
        share = f"{row['differing']:,} of {row['calls']:,}"
        sizes = (f"{real(size):.1e}" for size in (row["first"], row["largest"]))
        table.append([module_name(row), row["phase"], share, *sizes])
    yield "How the difference grows, as the relative difference of summaries:"
    yield from (f"  {line}" for line in core.format_table(table, [2, 3, 4]))
    if len(rows) > _MAX_MODULES:
        yield f"  and {len(rows) - _MAX_MODULES:,} more, which --json lists"


def _lines(report: DiffReport) -> Iterator[str]:
    answer = report.json
    yield headline(report)
    if report.first is not None:
        yield from _difference(report.first, answer)
    yield from _caveats(answer)

    blamed: set[object] = {
        (entry["run"], entry["call"]["id"]) for entry in answer["causes"] if entry["call"]
    }
    blamed.add((answer["run"], report.first and report.first.id))
    extras = [
        entry
        for entry in answer["extras"]
        if entry["call"] and (entry["run"], entry["call"]["id"]) not in blamed
    ]
    if extras:
        scope = "" if report.identical else ", before the difference"
        yield from (
            "",
            f"Calls that only one run makes, and that are not blamed{scope}:",
            *_run_calls(extras[:_MAX_EXTRAS], answer),
        )
        if len(extras) > _MAX_EXTRAS:
            yield f"  and {len(extras) - _MAX_EXTRAS} more, which --json lists"
    if answer["growth"]:
        yield from ("", *_growth(answer["growth"]))
