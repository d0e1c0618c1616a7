"""Total calls, time and FLOPs by operator, api, module, line or phase; list likely waste."""

import argparse
import json
import os
from collections.abc import Iterator, Sequence

from torchtap._errors import Error
from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.stats import GROUPINGS, OpStats, OriginStats, Waste, read_stats
from torchtap.cli import common

_TIME_HEADINGS = ("calls", "self", "self %", "total", "FLOPs", "bytes")
_RIGHT_ALIGNED = range(1, 7)
_WASTE_SHOWN = 10
# Torch calls these internally, so show what the user wrote.
_AS_WRITTEN = {"torch.resolve_neg": "tolist() or numpy()", "torch.is_nonzero": "bool()"}
_SHAPES_WIDTH = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    common.add_level_arguments(parser)
    parser.add_argument("--by", choices=("op", *GROUPINGS), default="op", help="what to total by")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--shapes", action="store_true", help="list each operator's shapes under it")
    form.add_argument("--waste", action="store_true", help="list all likely waste, and no totals")
    form.add_argument("--json", action="store_true", help="one JSON object")
    common.add_colour_argument(parser)


def _commonest_shapes(row: OpStats) -> str:
    text = wording.clip(next(iter(row.shapes), ""), _SHAPES_WIDTH)
    if row.other_shapes:
        return f"{text} (and many more)"
    return f"{text} (and {len(row.shapes) - 1:,} more)" if len(row.shapes) > 1 else text


def _op_cells(row: OpStats) -> tuple[str, str, str]:
    name = core.printable(f"{row.op.replace('::', '.', 1)}.{row.overload}")
    return name, " ".join(map(core.short_dtype, row.dtypes)), _commonest_shapes(row)


def _origin_cells(row: OriginStats) -> tuple[str, str]:
    if row.name is None:
        name = "(none)"
    elif row.module_class is not None:
        name = f"{row.name or row.root_class} ({row.module_class if row.name else 'root'})"
    else:
        name = row.name if row.line is None else f"{row.name}:{row.line}"
    ops = [op.removeprefix("aten.").removesuffix(".default") for op in row.ops]
    more = f" (and {len(ops) - 3:,} more)" if len(ops) > 3 else ""
    return core.printable(name), core.printable(", ".join(ops[:3]) + more)


def _shape_lines(row: OpStats) -> Iterator[str]:
    for shapes, calls in row.shapes.items():
        yield f"  {calls:>10,}  {shapes or 'no tensor arguments'}"
    if row.other_shapes:
        yield f"  {row.other_shapes:>10,}  other shapes"


def _amount(number: int) -> str:
    """Three digits and an SI prefix, such as 1.20M."""
    if number < 1000:
        return str(number)
    value = float(f"{number:.3g}")
    power = min((len(str(int(value))) - 1) // 3, 6)
    return f"{value / 1000**power:#.3g}".rstrip(".") + " kMGTPE"[power]


def _lay_out(
    table: Sequence[Sequence[str]], right_aligned: range, arguments: argparse.Namespace
) -> list[str]:
    """Prints the heading, and returns the other lines."""
    heading, *lines = core.format_table(list(map(list, table)), list(right_aligned))
    print(f"\x1b[1m{heading}\x1b[0m" if common.wants_colour(arguments.color) else heading)
    return lines


def _print_waste(waste: Sequence[Waste], arguments: argparse.Namespace) -> None:
    table: list[tuple[str, ...]] = [("likely waste", "calls", "time", "bytes", "line", "what")]
    for row in waste if arguments.waste else waste[:_WASTE_SHOWN]:
        location = "(none)" if row.file is None else f"{os.path.basename(row.file)}:{row.line}"
        what = f"{_AS_WRITTEN.get(row.api or '', row.api or row.op)}: {row.types}"
        amounts = (f"{row.calls:,}", core.format_duration(row.total_ns), _amount(row.bytes))
        table.append((row.kind.replace("_", " "), *amounts, *map(core.printable, (location, what))))
    print(*_lay_out(table, range(1, 4), arguments), sep="\n")
    if len(waste) >= len(table):
        print(f"and {len(waste) - _WASTE_SHOWN:,} more, which --waste lists")


def _print_table(rows: Sequence[OpStats | OriginStats], arguments: argparse.Namespace) -> None:
    all_self_ns = sum(row.self_ns for row in rows)
    details = ("dtypes", "commonest shapes") if arguments.by == "op" else ("commonest operators",)
    table = [(arguments.by, *_TIME_HEADINGS, *details)]
    for row in rows:
        name, *rest = _op_cells(row) if isinstance(row, OpStats) else _origin_cells(row)
        share = f"{100 * row.self_ns / max(all_self_ns, 1):.1f}"
        self_time, total_time = map(core.format_duration, (row.self_ns, row.total_ns))
        cost = (_amount(row.flops), _amount(row.bytes))
        table.append((name, f"{row.calls:,}", self_time, share, total_time, *cost, *rest))
    if arguments.shapes:
        table = [cells[:-1] for cells in table]
    for row, line in zip(rows, _lay_out(table, _RIGHT_ALIGNED, arguments), strict=True):
        print(line)
        if arguments.shapes and isinstance(row, OpStats):
            print(*_shape_lines(row), sep="\n")
    raised = sum(row.raised for row in rows)
    groups = "operators" if arguments.by == "op" else f"{arguments.by}s"
    print(
        f"\nlevel {arguments.level}: calls {sum(row.calls for row in rows):,}, "
        f"{groups} {len(rows):,}, time {core.format_duration(min(all_self_ns, 2**64 - 1))}, "
        f"FLOPs {_amount(sum(row.flops for row in rows))}, "
        f"bytes produced {_amount(sum(row.bytes for row in rows))}"
        + (f", raised {raised:,}" if raised else "")
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.shapes and arguments.by != "op":
        raise Error("--shapes lists the shapes of each operator; drop either --shapes or --by")
    common.prepare_stdout(json=arguments.json)
    warnings: list[str] = []
    stats = read_stats(
        arguments.trace, arguments.level, arguments.compiling, warnings.append, arguments.by
    )
    if arguments.json:
        print(json.dumps(stats.json))
    elif not arguments.waste:
        _print_table(stats.rows, arguments)
        if stats.waste:
            print()
            _print_waste(stats.waste, arguments)
    elif stats.waste:
        _print_waste(stats.waste, arguments)
    else:
        print("No likely waste was found.")
    common.warn(*warnings)
    return 0
