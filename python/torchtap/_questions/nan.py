from collections.abc import Iterator
from typing import Any

from torchtap import _core
from torchtap._questions import words
from torchtap._questions.answers import NanReport, optional_call
from torchtap._reading.calls import Call, Summary, TensorInfo, make_call

_MOST_TENSORS = 6
FATES = {
    "harm": "did harm at",
    "mask": "is a deliberate infinity, last seen at",
    "skipped": "was in gradients that GradScaler skipped, last at",
    "discarded": "was discarded by",
    "unused": "went no further than",
}


def is_finite(summary: Summary | None) -> bool:
    return summary is None or not (summary.nan or summary.posinf or summary.neginf)


def _damaged(harm: dict[str, Any]) -> tuple[str, str, Call]:
    """NaN or Inf, what it reached, and the call that shows it."""
    call = make_call(harm["call"])
    tensor = call.outputs[0] if harm["input"] is None else call.inputs[harm["input"]]
    summary = tensor.summary if is_finite(tensor.written) else tensor.written
    kind = words.type_of(tensor)
    what = {
        "backward_root": f"the loss (the root of a backward pass, {kind})",
        "gradient": f"the gradient of a parameter ({kind})",
        "parameter": f"a parameter ({kind})",
        "read_out": f"a value that the program read out ({kind})",
    }[harm["kind"]]
    return "NaN" if summary and summary.nan else "Inf", what, call


def verdict(answer: dict[str, Any]) -> Iterator[str]:
    if not answer["found"]:
        yield f"No NaN or Inf did harm, in {answer['checked']:,} tensors checked."
    for place, harm in enumerate(harm for harm in answer["harms"] if harm["call"]):
        value, what, call = _damaged(harm)
        if place == 0 and harm["kind"] == "gradient":
            # The call that computed it tells whose it is.
            makers = [
                make_call(fields) for fields in answer["path"] if fields and fields["forward"]
            ]
            if makers and (module := words.module_of(makers[-1])):
                what += f" in module {module}"
        where = ", ".join(filter(None, (words.when(call), words.line_of(call))))
        yield f"{value} reached {what} at {where}." if place == 0 else f"  then {what} at {where}"


def _tensor_fields(name: str, tensors: list[tuple[TensorInfo, Summary]]) -> Iterator[str]:
    for place, (tensor, summary) in enumerate(tensors[:_MOST_TENSORS]):
        text = f"${tensor.id}: {words.type_of(tensor)}  {words.values_of(summary)}"
        yield words.field("" if place else name, text)
    if len(tensors) > _MOST_TENSORS:
        yield words.field("", f"and {len(tensors) - _MOST_TENSORS} more")


def cause(origin: Call, answer: dict[str, Any]) -> str:
    verb = "comes from" if answer["cause"] == "computed" else "enters at"
    return f"It {verb} {words.op_of(origin)}: {_core.printable(answer['explanation'])}."


def _origin(origin: Call, answer: dict[str, Any]) -> Iterator[str]:
    results = [pair for pair in words.results_of(origin) if not is_finite(pair[1])]
    inputs = [(tensor, tensor.summary) for tensor in origin.inputs if tensor.summary]
    if len(inputs) > _MOST_TENSORS and results:  # An operator on lists: those of the same shape.
        inputs.sort(key=lambda pair: pair[0].shape != results[0][0].shape)
    yield cause(origin, answer)
    yield from words.place_fields(origin)
    yield from _tensor_fields("inputs", inputs)
    yield from _tensor_fields("results", results)
    if mask := optional_call(answer["mask"]):
        yield words.field("mask", f"from call {words.one_line(mask).lstrip()}")


def _path(answer: dict[str, Any]) -> Iterator[str]:
    yield "The path to the damage:"
    first_nan = optional_call(answer["first_nan"])
    calls = [make_call(fields) for fields in answer["path"] if fields]
    for place, call in enumerate(calls):
        if answer["path_omitted"] and place == len(calls) // 2:
            yield f"        ... {answer['path_omitted']:,} more calls"
        turns = first_nan is not None and call.id == first_nan.id
        yield words.one_line(call) + ("  <- the Inf becomes NaN" if turns else "")


def _sources(sources: list[dict[str, Any]]) -> Iterator[str]:
    yield "All sources of NaN and Inf:" if sources else "No call made a NaN or Inf."
    for source in sources:
        if (call := optional_call(source["call"])) and (end := optional_call(source["end"])):
            times = f" (and {source['count'] - 1:,} more like it)" if source["count"] > 1 else ""
            place = " ".join(filter(None, (words.op_of(end), words.line_of(end))))
            yield words.one_line(call)
            yield f"          {FATES[source['fate']]} call {end.index}, {place}{times}"


def _lines(report: NanReport) -> Iterator[str]:
    answer = report.json
    yield from verdict(answer)
    if report.origin is not None:
        yield from ("", *_origin(report.origin, answer), "", *_path(answer))
    if answer["unchecked"]:
        yield (
            f"{answer['unchecked']:,} tensors are unchecked: they had no data to read, as on the "
            "meta device or in a collective."
        )
    if "sources" in answer:
        yield from ("", *_sources(answer["sources"]))
    elif answer["harmless"]:
        yield f"Calls that made a harmless one: {answer['harmless']:,}; --all lists them."


def describe_nan(report: NanReport) -> str:
    return "".join(f"{line}\n" for line in _lines(report))
