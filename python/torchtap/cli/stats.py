"""Total the calls of a trace by operator, api, module, line or phase."""

import argparse
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

from torchtap._calls import OpStats, OriginStats
from torchtap._errors import Error
from torchtap._trace import GROUPINGS, read_origin_stats, read_stats
from torchtap.cli import common

_TIME_HEADINGS = ("calls", "self", "self %", "total")
_RIGHT_ALIGNED = range(1, 5)
_SHAPES_WIDTH = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser)
    parser.add_argument("--by", choices=("op", *GROUPINGS), default="op", help="what to total by")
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


def _op_cells(row: OpStats) -> tuple[str, str, str]:
    from torchtap import _core

    name = _core.printable(f"{row.op.replace('::', '.', 1)}.{row.overload}")
    return name, " ".join(map(_core.short_dtype, row.dtypes)), _commonest_shapes(row)


def _origin_cells(row: OriginStats) -> tuple[str, str]:
    from torchtap import _core

    if row.name is None:
        name = "(none)"
    elif row.module_class is not None:
        name = f"{row.name or row.root_class} ({row.module_class if row.name else 'root'})"
    else:
        name = row.name if row.line is None else f"{row.name}:{row.line}"
    ops = [op.removeprefix("aten.").removesuffix(".default") for op in row.ops]
    more = f" (and {len(ops) - 3:,} more)" if len(ops) > 3 else ""
    return _core.printable(name), _core.printable(", ".join(ops[:3]) + more)


def _shape_lines(row: OpStats) -> Iterator[str]:
    for shapes, calls in row.shapes.items():
        yield f"  {calls:>10,}  {shapes or 'no tensor arguments'}"
    if row.other_shapes:
        yield f"  {row.other_shapes:>10,}  other shapes"


def _print_table(rows: Sequence[OpStats | OriginStats], arguments: argparse.Namespace) -> None:
    from torchtap import _core

    all_self_ns = sum(row.self_ns for row in rows)
    details = ("dtypes", "commonest shapes") if arguments.by == "op" else ("commonest operators",)
    table = [(arguments.by, *_TIME_HEADINGS, *details)]
    for row in rows:
        name, *rest = _op_cells(row) if isinstance(row, OpStats) else _origin_cells(row)
        share = f"{100 * row.self_ns / max(all_self_ns, 1):.1f}"
        self_time, total_time = map(_core.format_duration, (row.self_ns, row.total_ns))
        table.append((name, f"{row.calls:,}", self_time, share, total_time, *rest))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]

    def line(cells: tuple[str, ...]) -> str:
        return "  ".join(
            cell.rjust(widths[column]) if column in _RIGHT_ALIGNED else cell.ljust(widths[column])
            for column, cell in enumerate(cells[:-1] if arguments.shapes else cells)
        ).rstrip()

    heading = line(table[0])
    print(f"\x1b[1m{heading}\x1b[0m" if common.wants_colour(arguments.color) else heading)
    for row, cells in zip(rows, table[1:], strict=True):
        print(line(cells))
        if arguments.shapes and isinstance(row, OpStats):
            print(*_shape_lines(row), sep="\n")
    raised = sum(row.raised for row in rows)
    groups = "operators" if arguments.by == "op" else f"{arguments.by}s"
    print(
        f"\nlevel {arguments.level}: calls {sum(row.calls for row in rows):,}, "
        f"{groups} {len(rows):,}, time {_core.format_duration(min(all_self_ns, 2**64 - 1))}"
        + (f", raised {raised:,}" if raised else "")
    )


def _json_row(row: OpStats | OriginStats, by: str) -> dict[str, Any]:
    fields = dataclasses.asdict(row)
    return fields if by == "op" else {"file" if by == "line" else by: fields["name"], **fields}


def execute(arguments: argparse.Namespace) -> int:
    if arguments.shapes and arguments.by != "op":
        raise Error("--shapes lists the shapes of each operator; leave out it or --by")
    common.prepare_stdout(json=arguments.json)
    warnings: list[str] = []
    source = (arguments.trace, arguments.level, arguments.compiling, warnings.append)
    rows = read_stats(*source) if arguments.by == "op" else read_origin_stats(*source, arguments.by)
    if arguments.json:
        answer = {
            "level": arguments.level,
            "by": arguments.by,
            "calls": sum(row.calls for row in rows),
            "rows": [_json_row(row, arguments.by) for row in rows],
            "complete": not warnings,
            "warnings": warnings,
        }
        print(json.dumps(answer))
    else:
        _print_table(rows, arguments)
    for message in warnings:
        common.warn(message)
    return 0
