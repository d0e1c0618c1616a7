"""The answer of `nan`, in words."""

from collections.abc import Iterator

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.answer import optional_call
from torchtap._questions.nan_answer import Finding, Harm, NanAnswer, Source
from torchtap._reading.calls import Call, Summary, TensorInfo, make_call, make_fused_ops

_MAX_TENSORS = 6
_MAX_OTHERS = 5
_FATES = {
    "harm": "caused harm at",
    "mask": "is a deliberate infinity, last seen at",
    "skipped": "was in gradients whose step was skipped, last at",
    "discarded": "was discarded by",
    "unused": "went no further than",
}
_DOUBTS = {
    "read_out": "The value only leaves torch there, so the trace cannot tell whether it does harm: "
    "the program may expect it, as np.nanmean does.",
    "raised": "The trace cannot tell whether the value is the reason for the exception.",
    "decision": "Only a part of that result is used, and the trace cannot tell whether it is the "
    "part that the value decided.",
}
_PLACEHOLDER = "The program filled the value in itself, so it may be a placeholder and do no harm."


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


def _reached(harm: Harm, call: Call, name: str | None) -> str:
    """What the value reached, to follow "NaN reached"."""
    tensor = _harmed_tensor(harm, call)
    kind, op = wording.type_of(tensor), wording.op_of(call)
    both = f"{name}, {kind}" if name else kind
    state = "optimizer state" if tensor.kind == "optimizer_state" else "buffer"
    if tensor.kind is None:
        state = "state in a"  # It goes on with "view of".
    module = (
        core.printable(core.shown_path(str(call.args[0]))) if harm["kind"] == "returned" else ""
    )
    if call.error:
        raised = f"{op}, which raised {wording.clip(wording.error_of(call) or '')},"
    elif harm["certain"]:
        raised = "a check of arguments, which failed,"
    else:
        raised = "Python just before the program ended with an exception,"
    return {
        "backward_root": f"the loss (the root of a backward pass, {kind})",
        "gradient": f"the gradient {name} ({kind})"
        if name
        else f"the gradient of a parameter ({kind})",
        "parameter": f"the parameter {name} ({kind})" if name else f"a parameter ({kind})",
        "read_out": f"a value that the program read out ({both})",
        "raised": raised,
        "decision": f"{op} and decided a result that the program goes on to use,",
        "state": f"the {state} {name or 'tensor'} ({kind})",
        "saved": f"a tensor that was saved ({both})",
        "returned": f"what {f'the module {module}' if module else 'the model'} returned ({both})",
        "saturated": f"{op}, which turned the overflow into a wrong finite number,",
    }[harm["kind"]]


def _harms(finding: Finding, views: wording.Views) -> Iterator[str]:
    harms = [(harm, make_call(harm["call"])) for harm in finding["harms"] if harm["call"]]
    for index, (harm, call) in enumerate(harms):
        name = _harmed_name(harm, call, views)
        what = _reached(harm, call, name)
        where = wording.when_and_where(call)
        if index > 0:
            link = "then" if call.index >= harms[index - 1][1].index else "and"
            yield f"  {link} {what} at {where}"
            continue
        if harm["kind"] == "gradient" and name is None:
            # The last backward call on the path shows which module the gradient belongs to.
            makers = [
                make_call(fields) for fields in finding["path"] if fields and fields["forward"]
            ]
            if makers and (module := wording.module_of(makers[-1])):
                what += f" in module {module}"
        yield f"{_value_at(harm, call, finding)} reached {what} at {where}."
    if harms and not finding["certain"]:
        yield _DOUBTS.get(harms[0][0]["kind"], _PLACEHOLDER)
    if finding["skipped_steps"]:
        yield (
            f"The program skipped that step and all {finding['skipped_steps'] - 1:,} after it. "
            "A lower loss scale cannot help, so it has stopped learning."
        )


def _value_at(harm: Harm, call: Call, finding: Finding) -> str:
    """Whether it is NaN or Inf. A check sees only a boolean, so the path before it has to tell."""
    tensor = _harmed_tensor(harm, call)
    summaries = [tensor.written, tensor.summary]
    for fields in reversed(finding["path"]):
        summaries += (
            [summary for _, summary in wording.results_of(make_call(fields))] if fields else []
        )
    last = next((summary for summary in summaries if not is_finite(summary)), None)
    return "Inf" if last and not last.nan else "NaN"


def cannot_tell(answer: NanAnswer) -> bool:
    return answer["unchecked"] > 0 and answer["checked"] == 0 and not answer["found"]


def verdict(answer: NanAnswer) -> Iterator[str]:
    if cannot_tell(answer):
        yield "Cannot tell whether a NaN or Inf did harm, because no tensor's values could be read."
    elif not answer["found"]:
        yield (
            "No NaN or Inf reached a loss, a gradient, a model's state, a decision or an output, "
            f"in {answer['checked']:,} tensors checked."
        )
    yield from _harms(answer, wording.view_labels(answer["views"]))
    if answer["windows"]:
        yield f"{wording.windows_text(answer['windows'])}, so no other step was checked."
    if answer["trimmed"]:
        yield "--max-size dropped the start of the run, so only the rest was checked."


def _tensor_fields(
    name: str, tensors: list[tuple[TensorInfo, Summary]], views: wording.Views
) -> Iterator[str]:
    for index, tensor in enumerate(tensors[:_MAX_TENSORS]):
        yield wording.labelled("" if index else name, wording.tensor_text(tensor, views=views))
    if len(tensors) > _MAX_TENSORS:
        yield wording.labelled("", f"and {len(tensors) - _MAX_TENSORS} more")


def cause(origin: Call, answer: Finding) -> str:
    verb = "comes from" if answer["cause"] == "computed" else "enters at"
    return f"It {verb} {wording.op_of(origin)}. {core.printable(answer['explanation'] or '')}"


def _origin(origin: Call, answer: Finding, views: wording.Views) -> Iterator[str]:
    results = [pair for pair in wording.results_of(origin) if not is_finite(pair[1])]
    inputs = [(tensor, tensor.summary) for tensor in origin.inputs if tensor.summary]
    if len(inputs) > _MAX_TENSORS and results:  # Of long lists, show first the likely inputs.
        inputs.sort(key=lambda pair: pair[0].shape != results[0][0].shape)
    yield cause(origin, answer)
    yield from wording.fused_fields("suspects", make_fused_ops(answer["suspects"]))
    yield from wording.call_fields(origin, views)
    yield from _tensor_fields("inputs", inputs, views)
    yield from _tensor_fields("results", results, views)
    if mask := optional_call(answer["mask"]):
        yield wording.labelled("mask", f"from call {wording.one_line(mask, views).lstrip()}")
    if earlier := optional_call(answer["earlier"]):
        began = f"call {earlier.index}, in step {earlier.step}, began a NaN or Inf on this line too"
        yield wording.labelled("earlier", began)


def poisoned(finding: Finding) -> str | None:
    names = [
        wording.name_text(state["name"], state["model"], state["shard"])
        for state in finding["poisoned"]
    ]
    more = finding["poisoned_count"] - len(names)
    rest = f" and {more:,} more" if more else ""
    return f"State that holds the value: {', '.join(names)}{rest}." if names else None


def _path(finding: Finding, views: wording.Views) -> Iterator[str]:
    marks = {
        fields["id"]: f"  <- {mark}"
        for fields, mark in (
            (finding["first_nan"], "the Inf becomes NaN"),
            (finding["comes_back"], "the masked value comes back: a zero gradient times it is NaN"),
        )
        if fields
    }
    harm = finding["harms"][0]
    if (call := optional_call(harm["call"])) and harm["kind"] in ("parameter", "state"):
        marks[call.id] = (
            marks.get(call.id, "")
            + f"  <- poisons {_harmed_name(harm, call, views) or 'a parameter'}"
        )
    yield "The path from there to the first harm:"
    calls = [make_call(fields) for fields in finding["path"] if fields]
    for index, call in enumerate(calls):
        if finding["path_omitted"] and index == len(calls) // 2:
            listed = {call.id for call in calls}
            hidden = {
                fields["id"]: make_call(fields)
                for fields in (finding["first_nan"], finding["comes_back"])
                if fields and fields["id"] not in listed
            }
            among = ", among them:" if hidden else ""
            yield f"        ... {finding['path_omitted']:,} more calls{among}"
            yield from (wording.one_line(call, views) + marks[call.id] for call in hidden.values())
            yield from ["        ..."] if hidden else []
        yield wording.one_line(call, views) + marks.get(call.id, "")
    yield from filter(None, [poisoned(finding)])


def other_origin(finding: Finding, views: wording.Views) -> list[str]:
    """Its first harm, any doubt about it, and its cause."""
    origin = optional_call(finding["origin"])
    first: Finding = {**finding, "harms": finding["harms"][:1]}
    return [*_harms(first, views), *([cause(origin, finding)] if origin else [])]


def _others(others: list[Finding], views: wording.Views) -> Iterator[str]:
    yield "Other origins, each independent of the one above:"
    for finding in others[:_MAX_OTHERS]:
        if origin := optional_call(finding["origin"]):
            yield wording.one_line(origin, views)
        yield from (f"          {line}" for line in other_origin(finding, views))
    if len(others) > _MAX_OTHERS:
        yield f"  and {len(others) - _MAX_OTHERS} more, which --json lists"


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


def lines(answer: NanAnswer) -> Iterator[str]:
    views = wording.view_labels(answer["views"])
    yield from verdict(answer)
    if origin := optional_call(answer["origin"]):
        yield from ("", *_origin(origin, answer, views), "", *_path(answer, views))
    if answer["others"]:
        yield from ("", *_others(answer["others"], views))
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
