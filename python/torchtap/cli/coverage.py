"""Find the operators of a trace that a backend lacks."""

import argparse
import sys

from torchtap._errors import Error
from torchtap._trace import load
from torchtap.cli import common, ops

_STDOUT = "-"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument(
        "--backend",
        help="cpu, cuda, mps, xpu, meta or another dispatch key; vmap; a snapshot; "
        "a native_functions.yaml; or a file that lists the supported operators",
    )
    parser.add_argument(
        "--composites",
        action="store_true",
        help="for a list of operators: they are the kernels of a PyTorch device, so judge what "
        "PyTorch's composite kernels call on it",
    )
    ops.add_source_arguments(parser)
    parser.add_argument(
        "--shapes",
        metavar="FILE",
        nargs="?",
        const=_STDOUT,
        help="write each distinct call signature with its count, as JSON Lines; "
        "without FILE, print them instead of the report",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    common.add_colour_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from torchtap.catalog import _files, _sources
    from torchtap.catalog._coverage import run_coverage

    shapes = arguments.shapes
    if arguments.backend is None and shapes is None:
        raise Error("no backend was given; add --backend with cuda, mps, meta, vmap or a file")
    load(arguments.trace)
    opened: list[_sources.Source] = []

    def get_source() -> _sources.Source:
        opened.append(ops.open_source(arguments))
        return opened[0]

    backend, source = _sources.open_backend(
        "cpu" if arguments.backend is None else arguments.backend,
        get_source,
        arguments.composites,
    )
    if not opened and (arguments.snapshot or arguments.imports):
        raise Error(
            "a snapshot given as --backend is the catalog too; drop --snapshot and --import, "
            "or write --snapshot FILE --backend NAME"
        )
    coverage = run_coverage(arguments.trace, backend, source, shapes is not None)
    if shapes not in (None, _STDOUT):
        _files.write_text(shapes, coverage.signatures())

    common.prepare_stdout(json=arguments.json or shapes == _STDOUT)
    if arguments.json:
        sys.stdout.write(coverage.json(shapes == _STDOUT))
    elif shapes == _STDOUT:
        sys.stdout.write(coverage.signatures())
    else:
        sys.stdout.write(coverage.text(common.wants_colour(arguments.color)))
    for message in (*coverage.warnings(), *coverage.trace_warnings()):
        common.warn(message)
    return 1 if coverage.has_gaps() else 0
