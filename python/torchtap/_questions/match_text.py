"""An answer of `diff --match values` as text."""

from collections.abc import Iterator

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.answer import optional_call
from torchtap._questions.match_answer import Counts, MatchAnswer, PairError
from torchtap._reading.calls import Call, make_call, real

_MAX_REGION_LINES = 16
_LAYOUTS = {
    "same": "",
    "reordered": ", in another layout",
    "part": ", as a part of it",
    "whole": ", which is a part of it",
}


def _place(call: Call) -> str:
    notes = filter(None, (wording.line_of(call), call.module and wording.module_of(call)))
    return ", ".join((wording.op_of(call), *notes))


def _share(run: str, counts: Counts) -> str:
    text = f"{counts['matched']:,} of {counts['values']:,} in {run}"
    return text + (f" (and {partly:,} in part)" if (partly := counts["partly_matched"]) else "")


def _extent(answer: MatchAnswer) -> Iterator[str]:
    a, b = answer["in_a"], answer["in_b"]
    yield (
        f"Computed tensors that have a match: {_share('A', a)}, {_share('B', b)}. "
        f"The largest relative error of a match is {real(b['largest_error']):.1e}."
    )
    for run, counts in (("A", a), ("B", b)):
        rest = counts["outputs"] - counts["matched_outputs"]
        if rest and answer["identical"]:
            outputs = counts["outputs"]
            yield f"{rest:,} of {outputs:,} outputs of {run} have nothing to compare with."
    if reordered := b["reordered_outputs"]:
        yield (
            f"{wording.counted(reordered, 'output')} of B: the same shape and elements as in A, "
            "but in another order. Check that this is meant."
        )
    if undecided := b["undecided"]:
        yield f"Cannot tell for {undecided:,} of B: rounding alone changes them too much."
    if answer["compared"] == "summaries":
        yield (
            "Only summaries were compared. They match whole tensors, in any order of their "
            "elements, and miss slices and small faults. For elements, record both runs with "
            "`run --replayable`."
        )


def _error(error: PairError) -> Iterator[str]:
    yield wording.labelled(
        "error",
        f"{real(error['relative']):.1e} relative, where {real(error['tolerance']):.1e} is allowed",
    )
    if elements := error["elements"]:
        yield wording.labelled(
            "elements",
            f"{elements['beyond_tolerance']:,} of {elements['count']:,} are beyond that; the "
            f"farthest is {real(elements['a']):.6g} at {elements['position_in_a']} in A, and "
            f"{real(elements['b']):.6g} at {elements['position_in_b']} in B",
        )


def _difference(first: Call, answer: MatchAnswer) -> Iterator[str]:
    views = {
        "A": wording.view_labels(answer["views_in_a"]),
        "B": wording.view_labels(answer["views_in_b"]),
    }
    yield from wording.call_fields(first, views["B"])
    pair = {"A": optional_call(answer["a"]), "B": optional_call(answer["b"])}
    if answer["error"]:
        yield from ("", "These two should match:")
        for run, call in pair.items():
            if call:
                yield wording.labelled(f"in {run}", wording.one_line(call, views[run]).lstrip())
        yield from _error(answer["error"])

    if answer["last_matches"]:
        yield from ("", "The last values that match:")
    for match in answer["last_matches"]:
        if (b := optional_call(match["b"])) and (a := optional_call(match["a"])):
            yield f"  call {b.index} of B ({_place(b)})"
            yield f"    matches call {a.index} of A ({_place(a)}){_LAYOUTS[match['layout']]}"
    if answer["unmatched_inputs"]:
        yield from ("", "Weights or inputs of the region that have no match in A:")
    for each in answer["unmatched_inputs"]:
        name = f"{core.printable(each['name'])}: " if each["name"] else ""
        user = optional_call(each["call"])
        where = f", at call {user.index}" if user else ""
        yield f"  {name}{core.short_dtype(each['dtype'])}{each['shape']}{where}"

    yield from ("", f"The region of B, {wording.counted(answer['region_calls'], 'call')}:")
    shown = list(map(make_call, answer["region"]))
    if len(shown) > _MAX_REGION_LINES:
        shown = [call for call in shown if wording.results_of(call)][:_MAX_REGION_LINES]
    yield from (wording.one_line(call, views["B"]) for call in shown)
    if rest := answer["region_calls"] - len(shown):
        yield f"  and {rest:,} more, views among them, which --json lists"


def lines(answer: MatchAnswer) -> Iterator[str]:
    first = optional_call(answer["first"])
    if answer["identical"]:
        yield "The runs compute the same values, up to layout, slices and rounding."
    elif first is None:
        yield "The runs diverge at a call that is no longer in the trace."
    elif answer["kind"] == "ends_early":
        yield f"Run B ends at {_place(first)}, with a value from which run A goes on computing."
    else:
        yield f"The runs diverge at {_place(first)}: from here on, values no longer match."
    if answer["kind"] == "random_state":
        yield (
            "The region draws random numbers that run A does not. If the runs need not draw the "
            "same, turn dropout and sampling off in both."
        )
    yield from _extent(answer)
    if first is not None:
        yield from _difference(first, answer)
