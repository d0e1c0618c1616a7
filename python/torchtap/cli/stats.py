"""Total calls, time and FLOPs; list likely waste; follow the norms of weights and gradients."""

import argparse
import json
import sys
from collections.abc import Iterable
from typing import Literal

from torchtap._errors import Error
from torchtap._questions import norms_text, stats_text
from torchtap._questions.norms import parameter_stats, read_norms
from torchtap._questions.stats import (
    GROUPINGS,
    TREE_GROUPINGS,
    Grouping,
    OpStats,
    Stats,
    narrowing,
    not_for_parameters,
    read_stats,
)
from torchtap._reading.selection import Filters
from torchtap.cli import common, filters

_WASTE_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    common.add_level_arguments(parser)
    parser.add_argument(
        "--by",
        choices=("op", *GROUPINGS, "parameter"),
        help="what to total by, op by default; parameter: weight and gradient norms over steps",
    )
    parser.add_argument(
        "--tree",
        action="store_true",
        help="the module tree, each row including its children; "
        "with --by line, the lines of libraries under your own",
    )
    add_setup_argument(parser)
    filters.add_arguments(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--shapes", action="store_true", help="list each operator's shapes under it")
    form.add_argument("--waste", action="store_true", help="list all likely waste, and no totals")
    form.add_argument("--json", action="store_true", help="one JSON object")
    common.add_colour_argument(parser)


def add_setup_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--setup",
        action="store_true",
        help="also count the calls before the first call of a model, such as those that load it",
    )


def _print_heading(table: stats_text.Table, arguments: argparse.Namespace) -> list[str]:
    """Returns the other lines."""
    heading, *lines = table.lines()
    print(f"\x1b[1m{heading}\x1b[0m" if common.wants_colour(arguments.color) else heading)
    return lines


def _print_table(table: stats_text.Table, arguments: argparse.Namespace) -> None:
    print(*_print_heading(table, arguments), sep="\n")


def _print_notes(notes: Iterable[str | None]) -> None:
    for note in filter(None, notes):
        print(note)


def _print_totals(stats: Stats, arguments: argparse.Namespace) -> None:
    lines = _print_heading(stats_text.totals_table(stats, shapes=arguments.shapes), arguments)
    for row, line in zip(stats_text.shown_rows(stats), lines, strict=True):
        print(line)
        if arguments.shapes and isinstance(row, OpStats):
            print(*stats_text.shape_lines(row), sep="\n")
    print(f"\n{stats_text.summary(stats)}")


def _print_stats(stats: Stats, arguments: argparse.Namespace) -> None:
    answer, waste = stats.json, stats_text.shown_waste(stats.waste)
    if not arguments.waste:
        _print_totals(stats, arguments)
    elif waste:
        _print_table(stats_text.waste_table(waste), arguments)
    else:
        print(
            f"No likely waste was found in {answer['calls']:,} call{'s' * (answer['calls'] != 1)}."
        )
    windows = stats_text.windows_note(answer["windows"], answer["steps"])
    _print_notes([stats_text.setup_note(answer), windows, *stats_text.exception_notes(answer)])
    if arguments.waste:
        return
    if answer["collectives"]:
        print()
        _print_table(stats_text.collectives_table(answer), arguments)
    if waste:
        print()
        _print_table(stats_text.waste_table(waste[:_WASTE_SHOWN]), arguments)
    if len(waste) > _WASTE_SHOWN:
        print(f"and {len(waste) - _WASTE_SHOWN:,} more, which --waste lists")


def _show_norms(chosen: Filters, arguments: argparse.Namespace) -> None:
    flags = [name for name in ("waste", "setup", "compiling") if getattr(arguments, name)]
    flags += ["level"] * (arguments.level != "op")
    if others := flags + not_for_parameters(chosen):
        option = "range" if others[0] in ("start", "stop") else others[0]
        raise Error(
            f"--{option} is about calls, and does not apply to --by parameter; "
            "choose parameters with --module, --tensor, --step, --rank or --pid"
        )
    with common.question() as (progress, warn):
        max_steps = 0 if arguments.json else norms_text.TREND_STEPS
        answer = read_norms(arguments.trace, chosen, warn, max_steps, progress)
    if not answer["rows"]:
        common.tell("no parameter matches; without filters, this command lists them all")
    if arguments.json:
        print(json.dumps(answer))
        return
    rows = list(map(parameter_stats, answer["rows"]))
    totals = list(map(parameter_stats, answer["totals"]))
    unicode = sys.stdout.encoding.lower().startswith("utf")
    for total in totals:
        print(f"{norms_text.model_text(total, totals)}: {norms_text.steps_text(total)}")
        own = [row for row in rows if row.group == total.group]
        _print_table(norms_text.norms_table(own, total, unicode=unicode), arguments)
        print()
    if rows:
        _print_notes([*norms_text.norms_notes(rows), stats_text.windows_note(answer["windows"])])


def execute(arguments: argparse.Namespace) -> int:
    by: Grouping | Literal["op", "parameter"]
    by = arguments.by or ("module" if arguments.tree else "op")
    if arguments.shapes and by != "op":
        other = "--by" if arguments.by else "--tree"
        raise Error(f"--shapes lists the shapes of each operator; drop either --shapes or {other}")
    if arguments.tree and by not in TREE_GROUPINGS:
        raise Error(f"--tree nests modules or lines, so it cannot total by {by}; drop --by")
    common.prepare_stdout(json=arguments.json)
    chosen = filters.chosen(arguments)
    if by == "parameter":
        _show_norms(chosen, arguments)
        return 0
    warnings: list[str] = []
    stats = read_stats(
        arguments.trace,
        arguments.level,
        arguments.compiling,
        warnings.append,
        by,
        setup=arguments.setup,
        tree=arguments.tree,
        filters=chosen,
    )
    if arguments.json:
        print(json.dumps(stats.json))
    else:
        _print_stats(stats, arguments)
    if not stats.rows and not stats.json["setup_calls"] and narrowing(chosen):
        filters.explain_no_calls(chosen, arguments.level, [arguments.trace])
    common.warn(*warnings)
    return 0
