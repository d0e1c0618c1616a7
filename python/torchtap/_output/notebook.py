"""A trace as an HTML table, for notebooks."""

import html
import os
from collections.abc import Iterable
from pathlib import Path

from torchtap._lazy import core
from torchtap._reading.calls import Call, parse_calls
from torchtap._reading.listing import count_calls, read_lines
from torchtap._reading.selection import Filters

_HEADINGS = ("index", "call", "module", "line", "phase", "step", "time")
_CALLS_AT_EACH_END = 10
_MAX_CELL_CHARS = 160


def _row(cells: Iterable[object], tag: str = "td") -> str:
    texts = ("" if cell is None else str(cell) for cell in cells)
    short = (
        text if len(text) <= _MAX_CELL_CHARS else text[:_MAX_CELL_CHARS] + "..." for text in texts
    )
    # MathJax leaves <code> alone. Elsewhere it would typeset what lies between two dollar signs.
    cell = f'<{tag} style="text-align: left"><code>{{}}</code></{tag}>'
    return f"<tr>{''.join(cell.format(html.escape(text)) for text in short)}</tr>"


def _call_row(call: Call) -> str:
    module = call.module or call.module_class
    line = call.file and f"{os.path.basename(call.file)}:{call.line}"
    time = core.format_duration(call.duration_ns)
    return _row((call.index, call.text, module, line, call.phase, call.step, time))


def _call_rows(path: Path, start: int, stop: int) -> list[str]:
    pieces = read_lines(path, "json", "op", Filters(start=start, stop=stop), lambda _: None)
    return list(map(_call_row, parse_calls(pieces)))


def calls_table(path: Path) -> str:
    """The first and the last calls of level `op`, and the trace's warnings."""
    warnings: list[str] = []
    count = count_calls(path, warnings.append)
    hidden = count - 2 * _CALLS_AT_EACH_END
    if hidden > 1:
        rows = [
            *_call_rows(path, 0, _CALLS_AT_EACH_END),
            _row(("...", f"{hidden:,} more calls", *[None] * (len(_HEADINGS) - 2))),
            *_call_rows(path, count - _CALLS_AT_EACH_END, count),
        ]
    else:
        rows = _call_rows(path, 0, count)
    notes = (f"{path.name}: {count:,} call{'' if count == 1 else 's'} at level op", *warnings)
    return (
        f"<table><thead>{_row(_HEADINGS, 'th')}</thead><tbody>{''.join(rows)}</tbody></table>"
        + "".join(f"<p><code>{html.escape(core.printable(note))}</code></p>" for note in notes)
    )
