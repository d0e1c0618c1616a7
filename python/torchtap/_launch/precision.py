"""`run --upcast` and `run --check-precision` inside the program, and their closing reports."""

import os
from collections.abc import Callable, Sequence

from torchtap._intercept.compiled import count_scope
from torchtap._intercept.library import load_interceptor
from torchtap._launch.settings import Settings

_ROWS_SHOWN = 10
_Row = tuple[str, int, float, float, int, str]


def _describe_upcast(patterns: Sequence[str], counts: list[tuple[int, int]], first: bool) -> str:
    lines = []
    for pattern, (matched, widened) in zip(patterns, counts, strict=True):
        if widened:
            lines.append(f"--upcast {pattern}: widened {widened:,} of {matched:,} matching calls")
        elif matched:
            lines.append(
                f"warning: --upcast {pattern} widened none of {matched:,} matching calls: they are "
                "views, random, not floating-point, or in float64 already"
            )
        elif first:
            lines.append(
                f"warning: --upcast {pattern} matched no operator or module in this process; "
                "`torchtap stats TRACE --by op` and `--by module` list them"
            )
    return "".join(f"torchtap: {line}\n" for line in lines)


def _describe_ranking(title: str, rows: list[_Row], here: str) -> str:
    if not rows:
        return ""
    lines = [f"\n{'worst':>9}  {'mean':>9}  {'calls':>7}  {title}"]
    for name, calls, worst, mean, non_finite, worst_op in rows[:_ROWS_SHOWN]:
        notes = "" if worst_op == name else f", worst in {worst_op}"
        if non_finite:
            notes += f", {non_finite:,} finite only in float64"
        lines.append(f"{worst:9.2e}  {mean:9.2e}  {calls:7,}  {name.removeprefix(here)}{notes}")
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"{'':31}and {len(rows) - _ROWS_SHOWN:,} more")
    return "\n".join(lines) + "\n"


def _describe_errors(report: tuple[int, int, list[_Row], list[_Row], list[_Row]], here: str) -> str:
    checked, skipped, *rankings = report
    text = f"torchtap: --check-precision compared {checked:,} calls with float64"
    text += f" in process {os.getpid()}"
    if skipped:
        text += f"; {skipped:,} more cannot run in that type"
    titled = zip(("op", "module", "line"), rankings, strict=True)
    tables = "".join(_describe_ranking(title, rows, here) for title, rows in titled)
    return f"{text}\n{tables}\n" if tables else f"{text}\n"


def start(settings: Settings) -> Callable[[], str]:
    """Returns a function that gives the closing report. A forked child has none of its own."""
    upcast, first_pid, directory = settings.upcast, settings.first_pid, settings.start_directory
    interceptor = load_interceptor()
    widener = interceptor("start_upcast", list(upcast)) if upcast else None
    # Entered last, so the check sees what the upcast gives.
    ledger = interceptor("start_check") if settings.check_precision else None
    count_scope(+1)
    pid = os.getpid()

    def report() -> str:
        if os.getpid() != pid:
            return ""
        text = ""
        if widener is not None:
            counts = interceptor("upcast_counts", widener)
            text += _describe_upcast(upcast, counts, pid == first_pid)
        if ledger is not None:
            errors = interceptor("precision_report", ledger)
            if errors[0] or pid == first_pid:
                text += _describe_errors(errors, os.path.join(directory, ""))
        return text

    return report
