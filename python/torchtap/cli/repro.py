"""Write a script that reruns a captured call with torch alone."""

import argparse
import shlex
from pathlib import Path

from torchtap._errors import Error
from torchtap._lazy import core
from torchtap._questions.nan import find_nan
from torchtap._reading.calls import Call, parse_calls
from torchtap._reading.listing import check_trace, read_lines
from torchtap.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="where to write")
    parser.add_argument(
        "--index",
        type=common.count,
        help="the call to rerun (default: the one that `nan` blames, or else the first captured)",
    )
    parser.add_argument("--force", action="store_true", help="replace a script that is there")


def _choose(trace: str, index: int | None) -> Call:
    if index is None and check_trace(trace)["values"]:
        with common.question() as (progress, warn):
            blamed = find_nan(trace, False, progress, warn).origin
        if blamed is not None and blamed.capture is not None:
            return blamed
        if blamed is not None and blamed.op.startswith(("inductor::", "triton::")):
            common.warn(
                f"call {blamed.index}, {core.printable(blamed.op)}, which `nan` blames, is a "
                "compiled kernel, and only operators can be captured"
            )
        elif blamed is not None:
            common.warn(
                f"call {blamed.index}, {core.printable(blamed.op)}, which `nan` blames, was not "
                f"captured: for that, record with --capture {blamed.index}"
            )
    stop = None if index is None else index + 1
    pieces = read_lines(trace, "captured", "op", {"start": index or 0, "stop": stop}, common.warn)
    if call := next(parse_calls(pieces), None):
        return call
    if index is None:
        raise Error(
            "the trace holds no captured call; record with `run --capture nan|INDEX|PATTERN`"
        )
    raise Error(f"call {index} was not captured; record with `run --capture {index}`")


def execute(arguments: argparse.Namespace) -> int:
    from torchtap._output.repro import SCRIPT, write_repro
    from torchtap._questions.wording import one_line

    common.prepare_stdout(json=False)
    call = _choose(arguments.trace, arguments.index)
    directory = Path(arguments.output)
    write_repro(Path(arguments.trace), call, directory, force=arguments.force)
    print(f"call {one_line(call).lstrip()}")
    print(f"rerun it with: python {shlex.quote(str(directory / SCRIPT))}")
    return 0
