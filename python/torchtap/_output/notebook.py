"""A trace as an HTML table, for notebooks."""

import html
from collections.abc import Iterable
from pathlib import Path

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._reading.calls import Call, parse_calls
from torchtap._reading.listing import count_calls, read_lines, read_windows
from torchtap._reading.selection import Filters

_HEADINGS = ("index", "call", "names", "module", "line", "phase", "step", "time")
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
    text = " ".join(filter(None, (call.text, wording.error_of(call))))
    module = core.shown_path(call.module or "") or call.module_class
    step = "setup" if call.setup else call.step
    time = core.format_duration(call.duration_ns)
    names, line = wording.names_of(call), wording.line_of(call)
    return _row((call.index, text, names, module, line, call.phase, step, time))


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
    notes = [f"{path.name}: {count:,} call{'' if count == 1 else 's'} at level op", *warnings]
    if windows := read_windows(path):
        notes.append(wording.windows_text(windows))
    return (
        f"<table><thead>{_row(_HEADINGS, 'th')}</thead><tbody>{''.join(rows)}</tbody></table>"
        + "".join(f"<p><code>{html.escape(core.printable(note))}</code></p>" for note in notes)
    )
