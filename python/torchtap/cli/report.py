"""Write one HTML page that shows a trace, or two and where they diverge."""

import argparse
import contextlib
import errno
import os
import stat
from pathlib import Path

from torchtap._errors import Error
from torchtap._questions.stats import narrowing
from torchtap.cli import common, filters
from torchtap.cli.diff import add_comparison_arguments, chosen_comparison
from torchtap.cli.stats import add_setup_argument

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
    add_setup_argument(parser)
    add_comparison_arguments(parser)
    filters.add_arguments(parser)


def _check_output(output: Path, *, force: bool) -> None:
    from torchtap._output.page import is_report

    if os.path.isdir(output):
        raise Error(f"{str(output)!r} is a directory; give -o the name of a file")
    if not os.path.isdir(output.parent):
        raise Error(f"there is no directory {str(output.parent)!r}; create it, or change -o")
    if os.path.lexists(output) and not force and not is_report(output):
        raise Error(f"{str(output)!r} exists and is not a report; change -o, or pass --force")


def _write(output: Path, page: bytes) -> None:
    """Writes a draft and renames it, so that a full disk or a kill leaves the old page whole."""
    old = output.stat() if output.exists() else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        output.write_bytes(page)  # A pipe or a device, such as /dev/stdout, cannot be replaced.
        return
    target = Path(os.path.realpath(output))
    draft = target.with_name(f".torchtap-{os.urandom(6).hex()}.html")
    try:
        with draft.open("xb") as file:
            if old is not None:
                with contextlib.suppress(OSError):  # Some file systems have no permissions.
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(page)
            file.flush()
            os.fsync(file.fileno())  # NFS can report a full disk as late as this.
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def execute(arguments: argparse.Namespace) -> int:
    from torchtap._output.page import Options, make_page, name_of
    from torchtap._reading.listing import check_trace

    paths = [arguments.trace] if arguments.other is None else [arguments.trace, arguments.other]
    if len(paths) == 1 and not arguments.ranks and (arguments.rtol, arguments.atol) != (None, None):
        raise Error("a tolerance needs two runs; give a second trace, or --ranks 0 1")
    if len(paths) == 1 and not arguments.ranks and arguments.pair_steps:
        raise Error("--pair-steps needs two runs; give a second trace")
    comparison = chosen_comparison(arguments)
    for path in paths:
        check_trace(path)
    output = Path(arguments.output or "-vs-".join(map(name_of, paths)) + ".html")
    _check_output(output, force=arguments.force)

    options = Options(
        arguments.max_calls,
        not arguments.no_source,
        comparison,
        filters.chosen(arguments),
        arguments.setup,
    )
    with common.question() as (progress, warn):
        page = make_page(paths, options, progress, warn)
    try:
        _write(output, page.html)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "free some space, or change -o" if full else "change -o"
        raise Error(f"cannot write {str(output)!r}: {error.strerror}; {remedy}") from error

    counts = f"{page.listed:,} calls listed"
    counts += f", {page.folded:,} folded as repeats" if page.folded else ""
    counts += f", {page.left_out:,} left out for lack of room" if page.left_out else ""
    common.tell(f"wrote {str(output)!r} ({len(page.html) / 1e6:.1f} MB): {counts}")
    if page.listed + page.folded + page.left_out == 0 and narrowing(options.filters):
        filters.explain_no_calls(options.filters, "op", paths)
    return 0
