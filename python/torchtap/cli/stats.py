"""Total the calls of a trace by operator."""

import argparse
import dataclasses
import json

from torchtap._calls import OpStats
from torchtap._trace import read_stats
from torchtap.cli import common

_HEADINGS = ("op", "calls", "self", "self %", "total", "dtypes", "commonest shapes")
_RIGHT_ALIGNED = range(1, 5)
_SHAPES_WIDTH = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser)
    parser.add_argument("--by", choices=("op",), default="op", help="what to total by")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--shapes", action="store_true", help="list each operator's shapes under it")
    form.add_argument("--json", action="store_true", help="one JSON object")
    common.add_colour_argument(parser)


def _commonest_shapes(row: OpStats) -> str:
    text = next(iter(row.shapes), "")
    if len(text) > _SHAPES_WIDTH:
        text = text[: _SHAPES_WIDTH - 3] + "..."
    if row.other_shapes:
        return f"{text} (and many more)"
    return f"{text} (and {len(row.shapes) - 1:,} more)" if len(row.shapes) > 1 else text


def _cells(row: OpStats, all_self_ns: int) -> tuple[str, ...]:
    from torchtap import _core

    return (
        _core.printable(f"{row.op.replace('::', '.', 1)}.{row.overload}"),
        f"{row.calls:,}",
        _core.format_duration(row.self_ns),
        f"{100 * row.self_ns / max(all_self_ns, 1):.1f}",
        _core.format_duration(row.total_ns),
        " ".join(map(_core.short_dtype, row.dtypes)),
        _commonest_shapes(row),
    )


def _print_shapes(row: OpStats) -> None:
    for shapes, calls in row.shapes.items():
        print(f"  {calls:>10,}  {shapes or 'no tensor arguments'}")
    if row.other_shapes:
        print(f"  {row.other_shapes:>10,}  other shapes")


def _print_table(rows: list[OpStats], level: str, *, shapes: bool, colour: bool) -> None:
    from torchtap import _core

    all_self_ns = sum(row.self_ns for row in rows)
    table = [_cells(row, all_self_ns) for row in rows]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *table, strict=True)]

    def line(cells: tuple[str, ...]) -> str:
        return "  ".join(
            cell.rjust(widths[column]) if column in _RIGHT_ALIGNED else cell.ljust(widths[column])
            for column, cell in enumerate(cells[:-1] if shapes else cells)
        ).rstrip()

    print(f"\x1b[1m{line(_HEADINGS)}\x1b[0m" if colour else line(_HEADINGS))
    for row, cells in zip(rows, table, strict=True):
        print(line(cells))
        if shapes:
            _print_shapes(row)
    raised = sum(row.raised for row in rows)
    print(
        f"\nlevel {level}: calls {sum(row.calls for row in rows):,}, operators {len(rows):,}, "
        f"time {_core.format_duration(min(all_self_ns, 2**64 - 1))}"
        + (f", raised {raised:,}" if raised else "")
    )


def execute(arguments: argparse.Namespace) -> int:
    common.prepare_stdout(json=arguments.json)
    warnings: list[str] = []
    rows = read_stats(arguments.trace, arguments.level, warnings.append)
    if arguments.json:
        answer = {
            "level": arguments.level,
            "by": arguments.by,
            "calls": sum(row.calls for row in rows),
            "rows": [dataclasses.asdict(row) for row in rows],
            "warnings": warnings,
        }
        print(json.dumps(answer))
    else:
        colour = common.wants_colour(arguments.color)
        _print_table(rows, arguments.level, shapes=arguments.shapes, colour=colour)
    for message in warnings:
        common.warn(message)
    return 0
