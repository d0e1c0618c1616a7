"""Run a program and record its operator calls."""

import argparse
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from torchtap._adapter.options import DEFAULT_CAPTURE_SIZE, Options, parse_max_size, parse_size
from torchtap._adapter.steps import steps_as_text
from torchtap._errors import Error

_SITE = Path(__file__).absolute().parents[1] / "_launch" / "site"
_TAKES_VALUE = (
    "-o",
    "--output",
    "--job",
    "--max-size",
    "--capture",
    "--capture-size",
    "--upcast",
    "--steps",
)


def _size(parse: Callable[[str], int]) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _capture(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,18}|(?![0-9]+$)[A-Za-z0-9_.:*?!\[\]-]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not nan, an index or an operator pattern")
    return text


def _steps(text: str) -> str:
    try:
        return steps_as_text(text)[0]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _job_name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError(
            "the name is empty; is it a shell variable that is not set?"
        )
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "torchtap run [options] SCRIPT [ARGS]\n"
        "       torchtap run [options] -m MODULE [ARGS]\n"
        "       torchtap run [options] -c CODE [ARGS]\n"
        "       torchtap run [options] -- COMMAND [ARGS]"
    )
    parser.epilog = "All arguments after the program, including options, are passed to the program."
    parser.add_argument(
        "-o", "--output", metavar="TRACE", help="the trace to create (default: PROGRAM.ttap)"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace an existing trace, unless it is being written",
    )
    parser.add_argument(
        "--job",
        metavar="NAME",
        type=_job_name,
        help="share one trace with the other `torchtap run` commands that have this name; not "
        "needed within one SLURM step or torchrun rendezvous",
    )
    parser.add_argument(
        "--values",
        action="store_true",
        help="also store summaries of tensors, for check, nan and diff",
    )
    parser.add_argument(
        "--replayable",
        action="store_true",
        help="also store the weights and data that enter the run, for replay and "
        "`diff --match values`; implies --values",
    )
    parser.add_argument(
        "--memory", action="store_true", help="also store allocations and frees, for memory"
    )
    parser.add_argument("--stacks", action="store_true", help="also store whole Python stacks")
    parser.add_argument("--inner", action="store_true", help="also store calls made by kernels")
    parser.add_argument(
        "--steps",
        metavar="A:B",
        type=_steps,
        action="append",
        default=[],
        help="record only steps A to B-1, or with A:B/N those of every N steps; can be repeated",
    )
    parser.add_argument(
        "--max-size",
        metavar="SIZE",
        type=_size(parse_max_size),
        help="keep only the newest calls within this much disk, such as 2GB",
    )
    parser.add_argument(
        "--stop-on-nan",
        action="store_true",
        help="stop with a report once a loss or a weight is not finite; implies --values",
    )
    parser.add_argument(
        "--capture",
        metavar="nan|INDEX|PATTERN",
        type=_capture,
        action="append",
        default=[],
        help="save the inputs of these calls for repro; can be repeated; nan implies --values",
    )
    parser.add_argument(
        "--capture-size",
        metavar="SIZE",
        type=_size(parse_size),
        default=DEFAULT_CAPTURE_SIZE,
        help="how much --capture may save in each process (default: 256MB)",
    )
    parser.add_argument(
        "--upcast",
        metavar="PATTERN",
        action="append",
        default=[],
        help="compute these operators or modules in a wider float type; can be repeated",
    )
    parser.add_argument(
        "--check-precision",
        action="store_true",
        help="rerun each operator in float64, and rank operators, modules and lines by error",
    )


def split_program(words: list[str]) -> tuple[list[str], list[str]]:
    """Splits `run ...` where the program begins. argparse must not see the program's options."""
    index = 1
    while index < len(words):
        word = words[index]
        if word in ("-", "--") or word[:2] in ("-m", "-c") or not word.startswith("-"):
            break
        index += 2 if word in _TAKES_VALUE else 1
    return words[:index], words[index:]


def _plan(program: list[str]) -> tuple[list[str], str]:
    """The command line to run, and a name for its trace."""
    if not program or program in (["--"], ["-m"], ["-c"]):
        raise Error("there is no program to run; give SCRIPT, -m MODULE, -c CODE or -- COMMAND")
    first = program[0]
    if first == "--":
        if shutil.which(program[1]) is None:
            raise Error(f"{program[1]!r} is not a command; for a Python script leave out the `--`")
        return program[1:], Path(program[1]).name
    if first.startswith("-m"):
        name = Path(first[2:] or program[1]).name
    elif first.startswith("-"):
        name = "code"
    elif os.path.exists(first):
        name = Path(first).absolute().stem
    elif shutil.which(first):
        raise Error(f"there is no script {first!r}; to run that command put `--` before it")
    else:
        raise Error(f"there is no script {first!r}; check the path")
    return [sys.executable, *program], name


def _refuse_python_options(arguments: argparse.Namespace, program: str) -> None:
    for option in ("stacks", "steps", "stop_on_nan", "upcast", "check_precision"):
        if getattr(arguments, option):
            flag = "--" + option.replace("_", "-")
            raise Error(f"{flag} needs Python, and {program!r} is a libtorch program; leave it out")


def execute(arguments: argparse.Namespace) -> int:
    from torchtap._adapter.cache import ensure_adapter
    from torchtap._adapter.sources import INTERCEPTOR, RECORDER
    from torchtap._adapter.torch_install import find_torch, require_supported_python

    if arguments.program[:1] != ["--"]:
        # Before importing the core, which warns on a free-threaded Python.
        require_supported_python()
    from torchtap._launch import job, native, settings, watcher

    if arguments.replayable and arguments.upcast:
        raise Error("a replay runs torch's own kernels, which --upcast replaces; give one of them")
    command, name = _plan(arguments.program)
    trace = f"{name}.ttap" if arguments.output is None else arguments.output
    preload = None
    # A command may use another Python and torch, so its adapter is built when it imports torch.
    if arguments.program[0] != "--":
        ensure_adapter(RECORDER, find_torch())
        if arguments.upcast or arguments.check_precision:
            ensure_adapter(INTERCEPTOR, find_torch())
    elif libtorch := native.linked_libtorch(command[0]):
        _refuse_python_options(arguments, command[0])
        preload = native.build_preload(libtorch)
    mark = job.create_or_join(trace, arguments.force, arguments.job, command)

    options = Options(
        values=arguments.values
        or arguments.replayable
        or arguments.stop_on_nan
        or "nan" in arguments.capture,
        stacks=arguments.stacks,
        inner=arguments.inner,
        max_size=arguments.max_size,
        stop_on_nan=arguments.stop_on_nan,
        capture=tuple(arguments.capture),
        capture_size=arguments.capture_size,
        steps=tuple(arguments.steps),
        replayable=arguments.replayable,
        memory=arguments.memory,
    )
    here = os.getcwd()
    watcher_pid = watcher.start_watcher(here, trace, mark)
    program_settings = settings.Settings(
        first_pid=os.getpid(),
        watcher_pid=watcher_pid,
        launcher_mark=mark,
        launcher_python=sys.executable,
        start_directory=here,
        trace=trace,
        options=options,
        upcast=arguments.upcast,
        check_precision=arguments.check_precision,
    )
    environment = {
        **os.environ,
        settings.VARIABLE: program_settings.encode(),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(_SITE), os.environ.get("PYTHONPATH")))),
    }
    if preload is not None:
        environment |= native.preload_environment(preload, trace, options)
    # Python ignores these signals, and ignored signals stay ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        watcher.dismiss_watcher(watcher_pid, mark)
        raise Error(f"cannot run {command[0]!r}: {error.strerror}; check the command") from None
