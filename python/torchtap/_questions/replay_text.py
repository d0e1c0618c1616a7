"""The answers of `replay` as text."""

import sys
from collections.abc import Iterator

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.answer import optional_call
from torchtap._questions.replay_answer import DeviceAnswer, OperatorVerdict, ReplayAnswer
from torchtap._reading.calls import real

_MAX_OPERATORS = 20
_MAX_STORED = 5
_KINDS = {
    "result": "the same arguments give another result",
    "arguments": "an argument is not what the call had in the run",
    "raises": "it raises",
}


def departure(answer: ReplayAnswer) -> str | None:
    """Where the replay first departs from the run, in a few words."""
    if answer["kind"] is None:
        return None
    first = optional_call(answer["first"])
    call = f"call {first.index}, {wording.op_of(first)}," if first else "a call"
    return f"{call} does not reproduce: {_KINDS[answer['kind']]}"


def _likely_causes(answer: ReplayAnswer) -> str:
    if answer["kind"] == "arguments":
        return (
            "Something outside torch may have changed the argument unnoticed, or another thread "
            "wrote it meanwhile."
        )
    here = sys.modules["torch"].__version__
    if here != answer["torch_version"]:
        return core.printable(f"The run used torch {answer['torch_version']}, and this is {here}.")
    return (
        "The kernel may be nondeterministic or overridden, or the run was on another kind of "
        "processor."
    )


def _difference(answer: ReplayAnswer) -> Iterator[str]:
    if first := optional_call(answer["first"]):
        yield from wording.call_fields(first)
    for label, key in (("replay", "message"), ("recorded", "recorded"), ("replayed", "replayed")):
        if text := answer.get(key):
            yield wording.labelled(label, str(text))
    yield _likely_causes(answer)
    yield f"In all, {answer['differing']:,} of {answer['ran']:,} calls do not reproduce."
    origins = [
        (call, each["count"]) for each in answer["origins"] if (call := optional_call(each["call"]))
    ]
    if sum(count for _, count in origins) > 1:
        yield "These differ although their arguments do not:"
        for call, count in sorted(origins, key=lambda pair: pair[0].index)[:_MAX_OPERATORS]:
            yield wording.one_line(call) + (f"  ({count:,} times)" if count > 1 else "")


def _gaps(answer: ReplayAnswer) -> Iterator[str]:
    if not answer["not_replayed"]:
        return
    first = optional_call(answer["first_not_replayed"])
    start = f", from call {first.index} in step {first.step} on" if first else ""
    yield f"{answer['not_replayed']:,} of {answer['calls']:,} calls could not be run{start}:"
    yield from (f"  {gap}" for gap in answer["gaps"])


def _stored_operators(answer: ReplayAnswer) -> str:
    stored = sorted(answer["stored_operators"], key=lambda each: -each["count"])
    names = ", ".join(core.printable(each["op"]) for each in stored[:_MAX_STORED])
    return names + (" and others" if len(stored) > _MAX_STORED else "")


def _extent(answer: ReplayAnswer) -> Iterator[str]:
    stored = f"cannot be run again, so the results were stored: {_stored_operators(answer)}"
    others = {
        "needed no run, such as views and allocations": answer["views"],
        stored: answer["stored"],
        "raised or never ended in the run": answer["failed"],
    }
    for what, count in others.items():
        if count:
            yield f"  {count:>9,} more {what}"
    if unchecked := answer["unchecked"]:
        yield f"  {unchecked:>9,} of the results went unchecked, for lack of a hash or as workspace"
    if answer["windows"]:
        yield f"{wording.windows_text(answer['windows'])}."


def lines(answer: ReplayAnswer) -> Iterator[str]:
    checked = answer["checked"]
    matches = "the result matches" if checked == 1 else f"all {checked:,} results match"
    ran = wording.counted(answer["ran"], "call")
    if text := departure(answer):
        yield f"{text[0].upper()}{text[1:]}."
        yield from _difference(answer)
    elif answer["not_replayed"]:
        yield f"Cannot tell whether the whole run reproduces. {ran} ran, and {matches}."
    elif not answer["ran"]:
        yield "Cannot tell whether the run reproduces, because it has no call that can be run."
    else:
        yield f"The run reproduces bit for bit: {ran} ran again, and {matches}."
    yield from _extent(answer)
    yield from _gaps(answer)


def _operator(verdict: OperatorVerdict) -> Iterator[str]:
    share = f"{verdict['count']:,} of {wording.counted(verdict['calls'], 'call')}"
    elements = verdict["elements"]
    if elements:
        error = f"{real(elements['error']):.1e}"
        allowed = f"{elements['tolerance']:.1e}" if elements["tolerance"] else "none"
        share += f", relative error {error} (allowed: {allowed})"
    yield f"{core.printable(verdict['op'])}: {share}"
    if verdict["message"]:
        yield wording.labelled("problem", verdict["message"])
    if elements:
        yield wording.labelled(
            "elements",
            f"{elements['wrong']:,} of {elements['count']:,} are wrong; {elements['position']} is "
            f"{real(elements['actual']):.8g}, not {real(elements['expected']):.8g}",
        )
    if call := optional_call(verdict["call"]):
        yield wording.labelled("call", wording.one_line(call).lstrip())
        yield wording.labelled("inputs", ", ".join(map(wording.type_of, call.inputs[:6])) or "none")
    others = (optional_call(each) for each in verdict["lines"])
    places = dict.fromkeys(line for each in others if each and (line := wording.line_of(each)))
    if len(places) > 1:
        yield wording.labelled("lines", ", ".join(places))


def device_lines(answer: DeviceAnswer) -> Iterator[str]:
    device = core.printable(answer["device"])
    tested = (
        f"{wording.counted(answer['tested'], 'call')} of "
        f"{wording.counted(answer['operators'], 'operator')}"
    )
    wrong, raised = answer["wrong"], answer["raised"]
    if wrong or raised:
        yield f"On {device}, of {tested}: {len(wrong)} wrong, {len(raised)} raising."
    elif answer["tested"]:
        yield f"No operator is wrong or raises on {device}, in {tested}."
    else:
        yield f"Cannot tell, because the trace has no call that can be run on {device}."
    for heading, verdicts in (("Wrong, the largest error first:", wrong), ("Raising:", raised)):
        if verdicts:
            yield from ("", heading)
        for verdict in verdicts[:_MAX_OPERATORS]:
            yield from _operator(verdict)
        if rest := verdicts[_MAX_OPERATORS:]:
            yield f"Also {', '.join(core.printable(each['op']) for each in rest)}."
    if answer["undecided"]:
        yield from ("", "Cannot tell for:")
    for verdict in answer["undecided"]:
        calls = wording.counted(verdict["count"], "call")
        yield f"  {core.printable(verdict['op'])} ({calls}): {verdict['message']}"
    if answer["stored"]:
        stored = wording.counted(answer["stored"], "call")
        yield f"Not tested: {stored} that a replay does not run: {_stored_operators(answer)}."
    if text := departure(answer):
        yield f"The reference is the replay, which departs from the run: {text}."
    yield from _gaps(answer)
