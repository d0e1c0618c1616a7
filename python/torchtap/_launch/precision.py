"""Starts `run --upcast` and `run --check-precision`, and writes their exit messages."""

import os
from collections.abc import Callable, Sequence

from torchtap._intercept.compiled import count_scope
from torchtap._intercept.library import load_interceptor
from torchtap._launch.settings import Settings

_ROWS_SHOWN = 10
# Name, calls, worst error, mean error, calls that are finite only in float64, worst operator.
_Row = tuple[str, int, float, float, int, str]


def _describe_upcast(patterns: Sequence[str], counts: list[tuple[int, int]], is_main: bool) -> str:
    lines = []
    for pattern, (matched, widened) in zip(patterns, counts, strict=True):
        if widened:
            lines.append(f"--upcast {pattern}: widened {widened:,} of {matched:,} matching calls")
        elif matched:
            lines.append(
                f"warning: --upcast {pattern} widened none of {matched:,} matching calls: they are "
                "views, random, not floating-point, or already in float64"
            )
        elif is_main:
            lines.append(
                f"warning: --upcast {pattern} matched no operator or module in this process; "
                "`torchtap stats TRACE --by op` and `--by module` list them"
            )
    return "".join(f"torchtap: {line}\n" for line in lines)


def _describe_ranking(title: str, rows: list[_Row], path_prefix: str) -> str:
    if not rows:
        return ""
    table = [["worst", "mean", "calls", title]]
    for name, calls, worst, mean, non_finite, worst_op in rows[:_ROWS_SHOWN]:
        notes = "" if worst_op == name else f", worst in {worst_op}"
        if non_finite:
            notes += f", {non_finite:,} finite only in float64"
        label = name.removeprefix(path_prefix) + notes
        table.append([f"{worst:.2e}", f"{mean:.2e}", f"{calls:,}", label])
    if len(rows) > _ROWS_SHOWN:
        table.append(["", "", "", f"and {len(rows) - _ROWS_SHOWN:,} more"])
    cells = [list(map(os.fsencode, row)) for row in table]
    return "\n" + "".join(
        f"{line}\n" for line in load_interceptor()("format_table", cells, [0, 1, 2])
    )


def _describe_errors(
    report: tuple[int, int, list[_Row], list[_Row], list[_Row]], path_prefix: str
) -> str:
    checked, skipped, *rankings = report
    text = f"torchtap: --check-precision compared {checked:,} calls with float64"
    text += f" in process {os.getpid()}"
    if skipped:
        text += f"; {skipped:,} more could not run in float64"
    titled = zip(("op", "module", "line"), rankings, strict=True)
    tables = "".join(_describe_ranking(title, rows, path_prefix) for title, rows in titled)
    return f"{text}\n{tables}\n" if tables else f"{text}\n"


def start(settings: Settings) -> Callable[[], str]:
    """Returns a function that builds the exit message, which is empty in a forked child."""
    upcast, first_pid, directory = settings.upcast, settings.first_pid, settings.start_directory
    interceptor = load_interceptor()
    upcast_mode = interceptor("start_upcast", list(upcast)) if upcast else None
    # Entered last, so that the check measures the upcast results.
    check_mode = interceptor("start_check") if settings.check_precision else None
    count_scope(+1)
    pid = os.getpid()

    def report() -> str:
        if os.getpid() != pid:
            return ""
        text = ""
        if upcast_mode is not None:
            counts = interceptor("upcast_counts", upcast_mode)
            text += _describe_upcast(upcast, counts, pid == first_pid)
        if check_mode is not None:
            errors = interceptor("precision_report", check_mode)
            if errors[0] or pid == first_pid:
                text += _describe_errors(errors, os.path.join(directory, ""))
        return text

    return report
