"""List the Python functions and methods that a tracer must wrap."""

import argparse
import sys

from torchtap._errors import Error
from torchtap.cli import common, ops


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help = "yaml: names by namespace (the default); json: also each function's operators"
    ops.add_format_arguments(parser, ["yaml", "json"], help)
    parser.add_argument("--snapshot", metavar="FILE", help=ops.SNAPSHOT_HELP)
    parser.add_argument(
        "--merge",
        metavar="FILE",
        action="append",
        default=[],
        help="add the functions in another version's list that this torch has; can be repeated",
    )
    parser.add_argument(
        "--diff",
        metavar=("OLD", "NEW"),
        nargs="+",
        help="compare two lists or snapshots, or OLD with this list",
    )


def execute(arguments: argparse.Namespace) -> int:
    from torchtap.catalog import _sources

    paths = arguments.diff or []
    if len(paths) > 2 or (len(paths) == 2 and (arguments.snapshot or arguments.merge)):
        raise Error("--diff takes OLD and NEW; with both, drop --snapshot, --merge and other lists")
    lists = [_sources.read_api_list(path)[0] for path in paths]
    if len(lists) < 2:
        snapshot = None
        if arguments.snapshot is not None:
            snapshot = _sources.open_catalog(arguments.snapshot).catalog
        lists.append(_sources.open_api(snapshot, arguments.merge, common.tell, common.warn))

    common.prepare_stdout(json=True)
    if paths:
        sys.stdout.write(lists[0].diff(lists[1], arguments.format))
    else:
        sys.stdout.write(lists[0].json() if arguments.format == "json" else lists[0].yaml())
    return 0
