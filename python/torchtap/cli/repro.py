"""Write a script that reruns one call with torch alone."""

import argparse
import shlex
from pathlib import Path

from torchtap._errors import Error
from torchtap._lazy import core
from torchtap._questions.nan import find_nan
from torchtap._questions.replay import replay_call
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


_KERNELS = ("inductor::", "triton::")


def _choose_replayed(trace: str, index: int | None) -> Call | None:
    """None if there is no index and no NaN, which leaves the first captured call."""
    if index is None:
        with common.question() as (progress, warn):
            call = find_nan(trace, False, progress, warn).origin
        if call is None:
            return None
    else:
        pieces = read_lines(trace, "json", "op", {"start": index, "stop": index + 1}, common.warn)
        if (call := next(parse_calls(pieces), None)) is None:
            raise Error(f"the trace has no call {index}; `torchtap show` lists the calls")
    if call.op.startswith(_KERNELS):
        raise Error(
            f"call {call.index}, {core.printable(call.op)}, is a compiled kernel, which no script "
            "can call; `torchtap replay --tensor` gives its arguments and results"
        )
    return call


def _choose_captured(trace: str, index: int | None) -> Call:
    if index is None and check_trace(trace)["values"]:
        with common.question() as (progress, warn):
            blamed = find_nan(trace, False, progress, warn).origin
        if blamed is not None and blamed.capture is not None:
            return blamed
        if blamed is not None and blamed.op.startswith(_KERNELS):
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
    if index is None and check_trace(trace)["replayable"]:
        raise Error("`nan` blames no call, and none was captured; choose one with --index")
    if index is None:
        raise Error(
            "the trace holds no captured call; record with `run --capture nan|INDEX|PATTERN`"
        )
    raise Error(
        f"call {index} was not captured; record with `run --capture {index}` or `run --replayable`"
    )


def execute(arguments: argparse.Namespace) -> int:
    from torchtap._output.repro import SCRIPT, write_captured, write_replayed
    from torchtap._questions.wording import one_line

    common.prepare_stdout(json=False)
    trace, directory = arguments.trace, Path(arguments.output)
    call = _choose_replayed(trace, arguments.index) if check_trace(trace)["replayable"] else None
    if call is None:
        call = _choose_captured(trace, arguments.index)
        write_captured(Path(trace), call, directory, force=arguments.force)
    else:
        with common.question("replaying") as (progress, warn):
            layout, data = replay_call(trace, call.index, progress, warn)
        write_replayed(call, layout, data, directory, force=arguments.force)
    print(f"call {one_line(call).lstrip()}")
    print(f"rerun it with: python {shlex.quote(str(directory / SCRIPT))}")
    return 0
