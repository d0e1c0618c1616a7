"""Run a trace's calls again: check them, get any tensor, or test a backend."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from torchtap._errors import Error
from torchtap._questions.replay import replay, require_replayable
from torchtap._questions.tensor import replay_tensor
from torchtap.cli import common

_CANNOT_TELL = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument(
        "--tensor",
        metavar="ID|NAME",
        type=common.tensor,
        help="compute and print only this tensor: a number as `show` prints it, or a name",
    )
    parser.add_argument(
        "--at",
        metavar="INDEX",
        type=common.count,
        help="the tensor as that call saw or returned it (default: at the end)",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the tensor to a .safetensors or .npy file"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is there")
    parser.add_argument(
        "--device", metavar="D", help="also run each call on this device, and compare the results"
    )
    parser.add_argument(
        "--import",
        dest="modules",
        metavar="MODULE",
        action="append",
        default=[],
        help="import this first, such as the package of a backend; can be repeated",
    )
    for name in ("rank", "pid"):
        parser.add_argument(
            f"--{name}", metavar="N", type=common.count, help=f"replay only this {name}"
        )
    parser.add_argument("--model", metavar="N|CLASS", help="look for the name in this model")
    parser.add_argument("--json", action="store_true", help="one JSON object")


def _import(name: str) -> None:
    """As `python -m` finds it, or by the path of its file."""
    path = Path(name)
    is_file = path.suffix == ".py" and path.is_file()
    sys.path.append(os.path.abspath(path.parent if is_file else os.curdir))
    try:
        importlib.import_module(path.stem if is_file else name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise Error(f"cannot import {name!r} ({cause}); check the name and PYTHONPATH") from None


def _check_options(arguments: argparse.Namespace) -> None:
    if arguments.tensor is None:
        for name in ("at", "output", "model"):
            if getattr(arguments, name) is not None:
                raise Error(f"--{name} is about one tensor; name it with --tensor")
    elif arguments.device is not None:
        raise Error("--tensor gives the run's own tensor, and --device tests a device; give one")
    else:
        common.require_name_for_choice(arguments)


def _show_tensor(arguments: argparse.Namespace) -> int:
    from torchtap._output.tensor_file import find_writer, write_tensor

    path = None if arguments.output is None else Path(arguments.output)
    writer = path and find_writer(path, force=arguments.force)
    choice = {name: getattr(arguments, name) for name in ("rank", "pid", "model")}
    with common.question("replaying") as (progress, warn):
        found = replay_tensor(
            arguments.trace, arguments.tensor, arguments.at, progress, warn, **choice
        )
    common.print_answer(found, as_json=arguments.json)
    if path:
        write_tensor(
            writer, path, found.name or str(found.json["tensor"]), found.tensor, common.warn
        )
        common.tell(f"wrote {path}")
    return int(found.doubt is not None)


def execute(arguments: argparse.Namespace) -> int:
    from torchtap._adapter.loading import import_torch

    _check_options(arguments)
    require_replayable(arguments.trace)
    import_torch()
    for name in arguments.modules:
        _import(name)
    if arguments.tensor is not None:
        return _show_tensor(arguments)
    with common.question("replaying") as (progress, warn):
        report = replay(
            arguments.trace,
            arguments.device,
            progress,
            warn,
            rank=arguments.rank,
            pid=arguments.pid,
        )
    common.print_answer(report, as_json=arguments.json)
    answer = report.json
    if report.wrong or report.raised or (arguments.device is None and answer["differing"]):
        return 1
    return _CANNOT_TELL if answer["not_replayed"] or not answer["ran"] else 0
