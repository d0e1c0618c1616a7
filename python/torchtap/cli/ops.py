"""List torch's operators, with the kernels that each has."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchtap._errors import Error
from torchtap.cli import common

if TYPE_CHECKING:
    from torchtap.catalog import _native, _sources

SNAPSHOT_HELP = "read a snapshot from `ops --save` instead of the installed torch"


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--snapshot", metavar="FILE", help=SNAPSHOT_HELP)
    source.add_argument(
        "--import",
        dest="imports",
        metavar="MODULE",
        action="append",
        default=[],
        help="first import a module, .py file or .so that registers operators; can be repeated",
    )


def add_format_arguments(parser: argparse.ArgumentParser, formats: list[str], help: str) -> None:
    parser.add_argument("--format", choices=formats, default=formats[0], help=help)
    parser.add_argument(
        "--json", dest="format", action="store_const", const="json", help="short for --format json"
    )


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps what a library prints while it is imported out of the command's output."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def open_source(arguments: argparse.Namespace) -> _sources.Source:
    from torchtap.catalog import _sources

    with _stdout_to_stderr():
        return _sources.open_catalog(arguments.snapshot, arguments.imports)


def _condition(text: str, prefix: str = "") -> tuple[str, str]:
    column, equals, values = (prefix + text).partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMN=VALUE, such as vmap=fallback")
    return column.strip(), values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "patterns", metavar="PATTERN", nargs="*", help="add, aten::add.Tensor, '*conv*', 'c10d::*'"
    )
    add_source_arguments(parser)
    formats = ["table", "json", "csv", "functorch"]
    add_format_arguments(parser, formats, "functorch: the rows of functorch's op analysis")
    common.add_colour_argument(parser)

    filters = parser.add_argument_group("filters", "A comma separates alternative values.")
    filters.add_argument(
        "--where",
        metavar="COLUMN=VALUE",
        type=_condition,
        action="append",
        default=[],
        help="filter on a column or dispatch key: vmap=fallback, mps=none, composite=false",
    )
    for option, column in (("category", "category"), ("tag", "tags"), ("namespace", "namespace")):
        filters.add_argument(
            f"--{option}",
            dest="where",
            metavar="NAME",
            type=functools.partial(_condition, prefix=f"{column}="),
            action="append",
            help=f"short for --where {column}=NAME",
        )
    filters.add_argument(
        "--missing", metavar="BACKEND", help="only what BACKEND lacks; see `coverage --backend`"
    )
    filters.add_argument(
        "--unique", action="store_true", help="one row for each operator, not each overload"
    )

    columns = parser.add_argument_group("more columns")
    columns.add_argument(
        "--key", action="append", default=[], help="a column for a dispatch key, such as SparseCUDA"
    )
    columns.add_argument(
        "--labels", metavar="FILE", help="a label column, from rows of `name, label`"
    )

    instead = parser.add_argument_group("instead of the table").add_mutually_exclusive_group()
    instead.add_argument(
        "--detail", action="store_true", help="a page for each overload (the default for just one)"
    )
    instead.add_argument(
        "--totals", action="store_true", help="counts of overloads for each category"
    )
    instead.add_argument("--save", metavar="FILE", help="write a snapshot of the whole catalog")
    instead.add_argument(
        "--diff",
        metavar=("OLD", "NEW"),
        nargs="+",
        help="compare two snapshots, or snapshot OLD with the installed torch",
    )


def _select(arguments: argparse.Namespace, source: _sources.Source) -> _native.Rows:
    from torchtap.catalog import _native, _sources
    from torchtap.catalog._files import valid_utf8

    def words(text: str) -> list[str]:
        return [word.strip() for word in valid_utf8(text).split(",")]

    return _native.Rows(
        source.catalog,
        *_sources.open_labels_and_backend(source, arguments.labels, arguments.missing, common.warn),
        [valid_utf8(pattern) for pattern in arguments.patterns],
        [(valid_utf8(column), words(values)) for column, values in arguments.where],
        [key for keys in arguments.key for key in words(keys)],
        arguments.unique,
        arguments.format == "functorch",
    )


def _save(arguments: argparse.Namespace) -> None:
    from torchtap.catalog import _sources

    options = ("patterns", "where", "missing", "unique", "key", "labels")
    if any(getattr(arguments, option) for option in options) or arguments.format != "table":
        raise Error("--save writes the whole catalog; give filters and formats when reading it")
    source = open_source(arguments)
    _sources.save(source, arguments.save, common.warn)
    catalog = source.catalog
    common.tell(f"saved {len(catalog):,} overloads of torch {catalog.torch_version()}")


def _diff(arguments: argparse.Namespace, colour: bool) -> str:
    from torchtap.catalog import _sources

    old, *new = arguments.diff
    if len(new) > 1 or (new and (arguments.snapshot or arguments.imports)):
        raise Error("--diff takes OLD and NEW; put patterns before it, and give no third catalog")
    before = _select(arguments, _sources.open_catalog(old))
    after = _select(arguments, _sources.open_catalog(new[0]) if new else open_source(arguments))
    if not before and not after:
        for message in after.warnings():
            common.warn(message)
    return before.diff(after, arguments.format, colour)


def _list(arguments: argparse.Namespace, colour: bool) -> str:
    rows = _select(arguments, open_source(arguments))
    for message in rows.warnings():
        common.warn(message)
    if arguments.format == "functorch":
        return rows.functorch()
    if arguments.totals:
        return rows.totals(arguments.format, colour)
    is_named = arguments.patterns and not set("*?[") & set("".join(arguments.patterns))
    detail = arguments.detail or (is_named and len(rows) == 1)
    return rows.render(
        "detail" if detail and arguments.format == "table" else arguments.format, colour
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.format == "functorch" and (arguments.totals or arguments.diff or arguments.detail):
        raise Error("the functorch format has only rows; use --format table, json or csv")
    common.prepare_stdout(json=arguments.format != "table")
    if arguments.save is not None:
        _save(arguments)
    else:
        answer = _diff if arguments.diff else _list
        sys.stdout.write(answer(arguments, common.wants_colour(arguments.color)))
    return 0
