"""The answers of `stats`, cut down to what the page shows: notes, waste and norms."""

import json
import math
import os
import shlex
from itertools import accumulate
from typing import cast

from torchtap._errors import TraceError
from torchtap._lazy import core
from torchtap._output.page.findings import Fields
from torchtap._questions import norms_text, stats_text
from torchtap._questions.norms import NORM_FILTERS, Norms, NormsAnswer, parameter_stats, read_norms
from torchtap._questions.stats import narrowing, read_stats
from torchtap._reading.listing import OnProgress
from torchtap._reading.selection import NO_END, Filters

_MAX_TABLE_ROWS = 500
_MAX_EXCEPTIONS = 20
# The steps to keep of each parameter. The next is tried if they do not fit.
_STEP_LIMITS = (200, 40, 8)


def filter_options(filters: Filters) -> list[str]:
    """The filters as options of the command line, quoted for a shell."""
    given = narrowing(filters)
    if "start" in given or "stop" in given:
        given["range"] = range(given.pop("start", 0), given.pop("stop", NO_END))
    options = []
    for name, values in given.items():
        for value in values if isinstance(values, list) else [values]:
            text = str(value)
            if isinstance(value, range):
                text = f"{value.start}:{'' if value.stop == NO_END else value.stop}"
            shown = core.printable(os.fsencode(text).decode(errors="backslashreplace"))
            options.append(f"--{name}={shlex.quote(shown)}")
    return options


def _table(table: stats_text.Table) -> Fields:
    heading, *rows = table.rows
    return {
        "heading": heading,
        "rows": [[cell[:1000] for cell in row] for row in rows[:_MAX_TABLE_ROWS]],
        "more": len(rows[_MAX_TABLE_ROWS:]),
        "numbers": list(table.right_aligned),
    }


def overview(path: str, filters: Filters, setup: bool, progress: OnProgress) -> Fields:
    stats = read_stats(
        path, "op", False, lambda _: None, "phase", setup=setup, filters=filters, progress=progress
    )
    answer = stats.json
    windows = stats_text.windows_note(answer["windows"], answer["steps"])
    return {
        "setup": setup,
        "setup_note": stats_text.setup_note(answer),
        "windows_note": windows,
        "exceptions": list(stats_text.exception_notes(answer))[:_MAX_EXCEPTIONS],
        "waste": _table(stats_text.waste_table(stats_text.shown_waste(stats.waste))),
        "collectives": _table(stats_text.collectives_table(answer)),
    }


def _rounded(norms: Norms) -> list[object]:
    def rounded(norm: float) -> object:
        return float(f"{norm:.5g}") if math.isfinite(norm) else {"float": str(norm)}

    return [None if norm is None else rounded(norm) for norm in norms]


def _norm_rows(answer: NormsAnswer) -> list[Fields]:
    """Each model's total, and then its parameters."""
    totals = list(map(parameter_stats, answer["totals"]))
    rows = sorted([*totals, *map(parameter_stats, answer["rows"])], key=lambda row: row.group)
    return [
        {
            "name": core.printable(row.label) if row.name else norms_text.model_text(row, totals),
            "total": row.name is None,
            "elements": row.elements,
            "state": norms_text.state_text(row),
            "thinned": row.step_count > len(row.steps),
            "steps": row.steps,
            "weight": _rounded(row.weight_norms),
            "grad": _rounded(row.grad_norms),
            "raw": _rounded(row.raw_grad_norms) if norms_text.was_rescaled(row) else None,
        }
        for row in rows
    ]


def norms_view(path: str, filters: Filters, max_bytes: int, progress: OnProgress) -> Fields:
    applied = cast(Filters, {name: filters.get(name) for name in NORM_FILTERS})
    for max_steps in _STEP_LIMITS:
        try:
            rows = _norm_rows(read_norms(path, applied, lambda _: None, max_steps, progress))
        except TraceError as error:
            return {"rows": [], "missing": str(error)}
        ends = accumulate(len(json.dumps(row, separators=(",", ":"))) for row in rows)
        fitting = sum(end <= max_bytes for end in ends)
        if fitting == len(rows):
            break
    return {"rows": rows[:fitting], "left_out": len(rows) - fitting}
