"""Where did this NaN come from?"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.answer import Answer, View, optional_call, parse_answer
from torchtap._reading.calls import Call, CallJson, Summary, TensorInfo, make_call
from torchtap._reading.listing import OnProgress, StrPath, Warn

_MAX_TENSORS = 6
_FATES = {
    "harm": "caused harm at",
    "mask": "is a deliberate infinity, last seen at",
    "skipped": "was in gradients that GradScaler skipped, last at",
    "discarded": "was discarded by",
    "unused": "went no further than",
}


class Harm(TypedDict):
    kind: Literal["backward_root", "gradient", "parameter", "read_out"]
    input: int | None
    call: CallJson | None


class Source(TypedDict):
    call: CallJson | None
    count: int
    cause: str
    fate: Literal["harm", "mask", "skipped", "discarded", "unused"]
    end: CallJson | None


class _WithSources(Answer, total=False):
    sources: list[Source]


class NanAnswer(_WithSources):
    found: bool
    origin: CallJson | None
    cause: str | None
    explanation: str | None
    harms: list[Harm]
    first_nan: CallJson | None
    mask: CallJson | None
    path: list[CallJson | None]
    path_omitted: int
    harmless: int
    checked: int
    unchecked: int
    views: list[View]
    windows: list[str]


@dataclass(frozen=True)
class NanReport:
    found: bool
    origin: Call | None
    cause: str | None
    json: NanAnswer = field(repr=False, compare=False)

    def __str__(self) -> str:
        return wording.join_lines(_lines(self))


def find_nan(path: StrPath, sources: bool, progress: OnProgress, warn: Warn) -> NanReport:
    answer: NanAnswer = parse_answer(
        core.nan(os.fsencode(path), sources, progress), warn, restore_calls=True
    )
    return NanReport(answer["found"], optional_call(answer["origin"]), answer["cause"], answer)


def is_finite(summary: Summary | None) -> bool:
    return summary is None or not (summary.nan or summary.posinf or summary.neginf)


def _harmed_tensor(harm: Harm, call: Call) -> TensorInfo:
    return call.outputs[0] if harm["input"] is None else call.inputs[harm["input"]]


def _harmed_name(harm: Harm, call: Call, views: wording.Views) -> str | None:
    tensor = _harmed_tensor(harm, call)
    if harm["kind"] != "gradient":
        return wording.label_of(tensor, views)
    # A gradient gets its name from the call that stores it, which may copy it or add it to another.
    stored = (other for other in (tensor, *call.outputs, *call.inputs) if other.kind == "gradient")
    return next(map(wording.label_of, stored), None)


def _harmed(harm: Harm, call: Call, name: str | None) -> tuple[str, str]:
    """Whether it is a NaN or an Inf, and what it reached."""
    tensor = _harmed_tensor(harm, call)
    summary = tensor.summary if is_finite(tensor.written) else tensor.written
    kind = wording.type_of(tensor)
    both = f"{name}, {kind}" if name else kind
    what = {
        "backward_root": f"the loss (the root of a backward pass, {kind})",
        "gradient": f"the gradient {name} ({kind})"
        if name
        else f"the gradient of a parameter ({kind})",
        "parameter": f"the parameter {name} ({kind})" if name else f"a parameter ({kind})",
        "read_out": f"a value that the program read out ({both})",
    }[harm["kind"]]
    return "NaN" if summary and summary.nan else "Inf", what


def verdict(answer: NanAnswer) -> Iterator[str]:
    if not answer["found"]:
        yield (
            "No NaN or Inf reached a loss, a gradient, a parameter or a value read by the program, "
            f"in {answer['checked']:,} tensors checked."
        )
    views = wording.view_labels(answer["views"])
    harms = [(harm, make_call(harm["call"])) for harm in answer["harms"] if harm["call"]]
    for index, (harm, call) in enumerate(harms):
        name = _harmed_name(harm, call, views)
        value, what = _harmed(harm, call, name)
        if index == 0 and harm["kind"] == "gradient" and name is None:
            # The last backward call on the path shows which module the gradient belongs to.
            makers = [
                make_call(fields) for fields in answer["path"] if fields and fields["forward"]
            ]
            if makers and (module := wording.module_of(makers[-1])):
                what += f" in module {module}"
        where = ", ".join(filter(None, (wording.when(call), wording.line_of(call))))
        yield f"{value} reached {what} at {where}." if index == 0 else f"  then {what} at {where}"
    if answer["windows"]:
        yield f"{wording.windows_text(answer['windows'])}, so no other step was checked."


def _tensor_fields(
    name: str, tensors: list[tuple[TensorInfo, Summary]], views: wording.Views
) -> Iterator[str]:
    for index, tensor in enumerate(tensors[:_MAX_TENSORS]):
        yield wording.labelled("" if index else name, wording.tensor_text(tensor, views=views))
    if len(tensors) > _MAX_TENSORS:
        yield wording.labelled("", f"and {len(tensors) - _MAX_TENSORS} more")


def cause(origin: Call, answer: NanAnswer) -> str:
    verb = "comes from" if answer["cause"] == "computed" else "enters at"
    return f"It {verb} {wording.op_of(origin)}. {core.printable(answer['explanation'] or '')}"


def _origin(origin: Call, answer: NanAnswer, views: wording.Views) -> Iterator[str]:
    results = [pair for pair in wording.results_of(origin) if not is_finite(pair[1])]
    inputs = [(tensor, tensor.summary) for tensor in origin.inputs if tensor.summary]
    if len(inputs) > _MAX_TENSORS and results:  # Of long lists, show first the likely inputs.
        inputs.sort(key=lambda pair: pair[0].shape != results[0][0].shape)
    yield cause(origin, answer)
    yield from wording.call_fields(origin, views)
    yield from _tensor_fields("inputs", inputs, views)
    yield from _tensor_fields("results", results, views)
    if mask := optional_call(answer["mask"]):
        yield wording.labelled("mask", f"from call {wording.one_line(mask, views).lstrip()}")


def _path(answer: NanAnswer, views: wording.Views) -> Iterator[str]:
    yield "The path from there to the first harm:"
    first_nan = optional_call(answer["first_nan"])
    calls = [make_call(fields) for fields in answer["path"] if fields]
    for index, call in enumerate(calls):
        if answer["path_omitted"] and index == len(calls) // 2:
            yield f"        ... {answer['path_omitted']:,} more calls"
        turns = first_nan is not None and call.id == first_nan.id
        yield wording.one_line(call, views) + ("  <- the Inf becomes NaN" if turns else "")


def fate_of(source: Source, end: int) -> str:
    return f"{_FATES[source['fate']]} call {end}"


def _sources(sources: list[Source], views: wording.Views) -> Iterator[str]:
    yield "All sources of NaN and Inf:" if sources else "No call made a NaN or Inf."
    for source in sources:
        if (call := optional_call(source["call"])) and (end := optional_call(source["end"])):
            times = f" (and {source['count'] - 1:,} more like it)" if source["count"] > 1 else ""
            where = " ".join(filter(None, (wording.op_of(end), wording.line_of(end))))
            yield wording.one_line(call, views)
            yield f"          {fate_of(source, end.index)}, {where}{times}"


def _lines(report: NanReport) -> Iterator[str]:
    answer = report.json
    views = wording.view_labels(answer["views"])
    yield from verdict(answer)
    if report.origin is not None:
        yield from ("", *_origin(report.origin, answer, views), "", *_path(answer, views))
    if answer["unchecked"]:
        yield (
            f"{answer['unchecked']:,} tensors are unchecked: they had no data to read, as on the "
            "meta device or in a collective, or they were large and only the elements that a call "
            "touched were read."
        )
    if "sources" in answer:
        yield from ("", *_sources(answer["sources"], views))
    elif answer["harmless"]:
        yield f"Calls that made a harmless NaN or Inf: {answer['harmless']:,}; --all lists them."
