"""Write one HTML page that shows a trace, or two and where they diverge."""

import argparse
import os
from pathlib import Path

from torchtap._errors import Error
from torchtap.cli import common
from torchtap.cli.diff import add_comparison_arguments

_MAX_CALLS = 50_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument("other", metavar="OTHER", nargs="?", help="a second run to compare it with")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="where to write (default: the trace's name, .html)"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is not a report")
    parser.add_argument(
        "--max-calls",
        metavar="N",
        type=common.count,
        default=_MAX_CALLS,
        help=f"fold a trace that has more calls than this (default: {_MAX_CALLS})",
    )
    parser.add_argument(
        "--no-source", action="store_true", help="copy no lines of source code into the page"
    )
    add_comparison_arguments(parser)


def _check_output(output: Path, *, force: bool) -> None:
    from torchtap._output.page import is_report

    if os.path.isdir(output):
        raise Error(f"{str(output)!r} is a directory; give -o the name of a file")
    if not os.path.isdir(output.parent):
        raise Error(f"there is no directory {str(output.parent)!r}; create it, or change -o")
    if os.path.lexists(output) and not force and not is_report(output):
        raise Error(f"{str(output)!r} exists and is not a report; change -o, or pass --force")


def execute(arguments: argparse.Namespace) -> int:
    from torchtap._output.page import Options, make_page, name_of
    from torchtap._reading.listing import check_trace

    paths = [arguments.trace] if arguments.other is None else [arguments.trace, arguments.other]
    if len(paths) == 1 and not arguments.ranks and (arguments.rtol, arguments.atol) != (None, None):
        raise Error("a tolerance needs two runs; give a second trace, or --ranks 0 1")
    for path in paths:
        check_trace(path)
    output = Path(arguments.output or "-vs-".join(map(name_of, paths)) + ".html")
    _check_output(output, force=arguments.force)

    options = Options(
        arguments.max_calls,
        not arguments.no_source,
        arguments.ranks,
        arguments.rtol,
        arguments.atol,
    )
    with common.question() as (progress, warn):
        page = make_page(paths, options, progress, warn)
    try:
        output.write_bytes(page.html)
    except OSError as error:
        raise Error(f"cannot write {str(output)!r}: {error.strerror}; change -o") from error

    counts = f"{page.listed:,} calls listed"
    counts += f", {page.folded:,} folded as repeats" if page.folded else ""
    counts += f", {page.left_out:,} left out for lack of room" if page.left_out else ""
    common.tell(f"wrote {str(output)!r} ({len(page.html) / 1e6:.1f} MB): {counts}")
    return 0
