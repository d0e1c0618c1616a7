"""A trace as an HTML table, for notebooks."""

import html
import os
from collections.abc import Iterable
from pathlib import Path

from torchtap import _core
from torchtap._reading.calls import Call, parse_calls
from torchtap._reading.selection import Filters
from torchtap._trace import read_lines, read_stats

_HEADINGS = ("index", "call", "module", "line", "phase", "step", "time")
_CALLS_AT_EACH_END = 10
_LONGEST_CELL = 160


def _row(cells: Iterable[object], tag: str = "td") -> str:
    texts = ("" if cell is None else str(cell) for cell in cells)
    short = (text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "..." for text in texts)
    # MathJax leaves <code> alone. Elsewhere it would typeset what lies between two dollar signs.
    cell = f'<{tag} style="text-align: left"><code>{{}}</code></{tag}>'
    return f"<tr>{''.join(cell.format(html.escape(text)) for text in short)}</tr>"


def _call_row(call: Call) -> str:
    module = call.module or call.module_class
    line = call.file and f"{os.path.basename(call.file)}:{call.line}"
    time = _core.format_duration(call.duration_ns)
    return _row((call.index, call.text, module, line, call.phase, call.step, time))


def _call_rows(path: Path, start: int, stop: int) -> list[str]:
    pieces = read_lines(path, "json", "op", Filters(start=start, stop=stop), lambda _: None)
    return list(map(_call_row, parse_calls(pieces)))


def calls_table(path: Path) -> str:
    """The first and the last calls of level `op`, and what is amiss with the trace."""
    warnings: list[str] = []
    count = sum(row.calls for row in read_stats(path, "op", False, warnings.append).rows)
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
        + "".join(f"<p><code>{html.escape(_core.printable(note))}</code></p>" for note in notes)
    )
