from collections.abc import Iterator
from typing import Any

from torchtap import _core
from torchtap._questions import words
from torchtap._questions.answers import DiffReport, optional_call
from torchtap._reading.calls import Call, Summary, TensorInfo, real

_MOST_TENSORS = 3
_MOST_EXTRAS = 10
_MOST_MODULES = 30
_KINDS = {
    "inputs": "it gets other inputs",
    "arguments": "it gets other arguments",
    "random_state": "the random state differs",
    "dtype": "it computes in another dtype",
    "result": "the same inputs give another result",
    "uninitialised": "it reads out what was computed from uninitialised memory",
    "extra_write": "only run {run} makes this write to a parameter",
    "structure": "only run {run} makes this call",
}

_Tensors = list[tuple[TensorInfo, Summary | None]]


def mark(tensor: TensorInfo, summary: Summary | None) -> object:
    """Equal for tensors that are the same in both runs."""
    return tensor.dtype, tensor.shape, summary and summary.hash


def _changed(name: str, a: _Tensors, b: _Tensors) -> Iterator[str]:
    pairs = [pair for pair in zip(a, b, strict=False) if mark(*pair[0]) != mark(*pair[1])]
    for pair in pairs[:_MOST_TENSORS]:
        values = [words.values_of(summary, 8) if summary else "" for _, summary in pair]
        for run, (tensor, _), text in zip("AB", pair, values, strict=True):
            line = f"{run}: ${tensor.id}: {words.type_of(tensor)}  {text}".rstrip()
            yield words.field(name if run == "A" else "", line)
        if values[0] and values[0] == values[1] and pair[0][0].dtype == pair[1][0].dtype:
            yield words.field(
                "", "(the hashes differ: another order, or a change in the last bits)"
            )


def _pair(a: Call, b: Call, answer: dict[str, Any]) -> Iterator[str]:
    yield words.field("in A", words.one_line(a).lstrip())
    for change in answer["arguments"]:
        old, new = (words.clip(change[run], 60) for run in "ab")
        text = f"{change['name']}: {old} in A, {new} in B"
        yield words.field("argument", _core.printable(text))
    inputs = ([(tensor, tensor.summary) for tensor in call.inputs] for call in (a, b))
    yield from _changed("input", *inputs)
    results: list[_Tensors] = [
        list(words.results_of(call)) or [(tensor, None) for tensor in call.outputs]
        for call in (a, b)
    ]
    yield from _changed("result", *results)


def _run_calls(entries: list[dict[str, Any]]) -> Iterator[str]:
    for entry in entries:
        if call := optional_call(entry["call"]):
            times = f"  ({entry['count']:,} times)" if entry.get("count", 1) > 1 else ""
            yield f"  {entry['run'].upper()}{words.one_line(call)}{times}"


def _is_extra_draw(first: Call, answer: dict[str, Any]) -> bool:
    return answer["b"] is not None and (answer["run"], first.id) != ("b", answer["b"]["id"])


def headline(report: DiffReport) -> str:
    answer, first = report.json, report.first
    if report.identical:
        return f"The runs agree, in {answer['matched']:,} calls compared."
    if first is None:
        return "The runs part at a call that is no longer in the trace."
    extra_draw = _is_extra_draw(first, answer)
    reason = "only run {run} makes this random draw" if extra_draw else _KINDS[answer["kind"]]
    return f"The runs part at {words.op_of(first)}: {reason.format(run=answer['run'].upper())}."


def caveat(answer: dict[str, Any]) -> str | None:
    if answer["compared"] == "structure":
        return "Only structure was compared: for values, record both runs with `run --values`."
    if answer["unchecked"]:
        return f"{answer['unchecked']:,} tensors could not be read, and are not compared."
    return None


def module_name(row: dict[str, Any]) -> str:
    return (
        "(no module)" if row["module"] is None else _core.printable(row["module"]) or "(the root)"
    )


def _difference(first: Call, answer: dict[str, Any]) -> Iterator[str]:
    a, b = optional_call(answer["a"]), optional_call(answer["b"])
    yield from words.place_fields(first)
    if a and b:
        if _is_extra_draw(first, answer):
            yield from ("", "The first call of both runs that it changes:")
            yield words.field("in B", words.one_line(b).lstrip())
        yield from _pair(a, b, answer)
    if answer["causes"]:
        heading = "Its inputs come from calls that one run alone makes:"
        yield from ("", heading if a else "The other run ends with:", *_run_calls(answer["causes"]))


def _growth(rows: list[dict[str, Any]]) -> Iterator[str]:
    names = [module_name(row) for row in rows[:_MOST_MODULES]]
    width = max(map(len, ("module", *names)))
    yield "How the difference grows, as the relative difference of summaries:"
    yield f"  {'module':<{width}}  phase      {'differing':>15}  {'at first':>8}  {'largest':>8}"
    for name, row in zip(names, rows, strict=False):
        share = f"{row['differing']:,} of {row['calls']:,}"
        first, largest = (f"{real(row[key]):8.1e}" for key in ("first", "largest"))
        yield f"  {name:<{width}}  {row['phase']:<9}  {share:>15}  {first}  {largest}"
    if len(rows) > _MOST_MODULES:
        yield f"  and {len(rows) - _MOST_MODULES:,} more, which --json lists"


def _lines(report: DiffReport) -> Iterator[str]:
    answer = report.json
    yield headline(report)
    if report.first is not None:
        yield from _difference(report.first, answer)
    if note := caveat(answer):
        yield note

    blamed = {(entry["run"], entry["call"]["id"]) for entry in answer["causes"] if entry["call"]}
    blamed.add((answer["run"], report.first and report.first.id))
    extras = [
        entry
        for entry in answer["extras"]
        if entry["call"] and (entry["run"], entry["call"]["id"]) not in blamed
    ]
    if extras:
        scope = "" if report.identical else ", up to there"
        yield from (
            "",
            f"Extra calls that are not blamed{scope}:",
            *_run_calls(extras[:_MOST_EXTRAS]),
        )
        if len(extras) > _MOST_EXTRAS:
            yield f"  and {len(extras) - _MOST_EXTRAS} more, which --json lists"
    if answer["growth"]:
        yield from ("", *_growth(answer["growth"]))


def describe_diff(report: DiffReport) -> str:
    return "".join(f"{line}\n" for line in _lines(report))
