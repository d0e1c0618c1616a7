"""The answer of `check` as text."""

from collections.abc import Iterator

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.check_answer import CheckAnswer, FindingJson
from torchtap._reading.calls import make_call


def headline(answer: CheckAnswer) -> str:
    rules = wording.counted(len(answer["checked"]), "rule")
    extent = f"{rules} read {wording.counted(answer['calls'], 'call')}"
    if count := len(answer["findings"]):
        order = ", the likeliest cause first" if count > 1 else ""
        return f"{wording.counted(count, 'finding')}{order}; {extent}."
    return f"{'Cannot tell' if answer['cannot_tell'] else 'No finding'}; {extent}."


def title(finding: FindingJson) -> str:
    return finding["rule"] + ("" if finding["certain"] else " (not certain)")


def affected(finding: FindingJson) -> str | None:
    """The message names only the first."""
    if finding["name_count"] < 2:
        return None
    names = ", ".join(core.printable(core.shown_path(name)) for name in finding["names"])
    more = finding["name_count"] - len(finding["names"])
    return f"{names} and {more:,} more" if more else names


def caveats(answer: CheckAnswer) -> Iterator[str]:
    """A sentence for each reason why rules were undecided, and then for why they were skipped."""
    rules: dict[tuple[bool, str, str | None], list[str]] = {}
    for skipped in sorted(answer["skipped"], key=lambda one: not one["partly"]):
        reason = (skipped["partly"], skipped["reason"], skipped["flag"])
        rules.setdefault(reason, []).append(skipped["rule"])
    for (partly, why, flag), names in rules.items():
        remedy = f"; record with `torchtap run {flag}`" if flag else ""
        yield f"{'Undecided' if partly else 'Skipped'}, because {why}{remedy}: {', '.join(names)}."
    if answer["windows"]:
        yield f"{wording.windows_text(answer['windows'])}."


def _finding_lines(finding: FindingJson, views: wording.Views) -> Iterator[str]:
    yield f"{title(finding)}: {finding['message']}"
    if finding["call"]:
        call = make_call(finding["call"])
        yield from wording.call_fields(call, views)
        yield from wording.fused_fields("fused", call.fused or ())
    if names := affected(finding):
        yield wording.labelled("affects", names)
    for index, (note, fields) in enumerate(zip(finding["notes"], finding["related"], strict=True)):
        yield wording.labelled("" if index else "evidence", f"{note}:")
        if fields:
            yield wording.labelled("", f"  {wording.one_line(make_call(fields), views).strip()}")
    yield wording.labelled("fix", finding["fix"])


def lines(answer: CheckAnswer) -> Iterator[str]:
    yield headline(answer)
    views = wording.view_labels(answer["views"])
    for finding in answer["findings"]:
        yield ""
        yield from _finding_lines(finding, views)
    if notes := list(caveats(answer)):
        yield from ("", *notes)
