"""Records the programs of programs.py, and reads the trace back as a user would."""

import functools
import importlib
import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import Any

from torchtap._adapter.canaries import programs
from torchtap._adapter.canaries.suite import (
    NoVerdict,
    ProgramFailed,
    Subject,
    announce,
    describe,
)
from torchtap._adapter.options import Options
from torchtap._adapter.recorder import load_recorder

Call = dict[str, Any]
_PRINT_CALLS = """
import sys
from torchtap._reading.listing import read_lines
filters = {"compiling": True, "events": True}
for piece in read_lines(sys.argv[1], "json", "all", filters, lambda warning: None):
    sys.stdout.buffer.write(piece.encode())
"""


def loaded_torch() -> Any:
    return importlib.import_module("torch")


def program_file(subject: Subject) -> str:
    return os.fspath(subject.scratch / "self_test_programs.py")


def new_trace(subject: Subject, name: str) -> Path:
    trace = subject.scratch / f"{name}.ttap"
    trace.mkdir()
    (trace / "manifest").write_text("torchtap trace 2\n")
    return trace


def ask_reader(subject: Subject, code: str, trace: Path) -> bytes:
    """What `code` prints in a Python that has the core, with the trace as its argument."""
    package_parent = Path(__file__).parents[3]
    done = subprocess.run(
        [subject.reader, "-c", code, trace],
        capture_output=True,
        cwd=package_parent,
        check=False,
    )
    if done.returncode != 0 or not done.stdout:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise NoVerdict(f"{subject.reader} cannot read the test's trace: {cause}")
    return done.stdout


@functools.cache
def _record(subject: Subject) -> dict[str, list[Call] | str]:
    """The calls of each program by its name, or else what went wrong."""
    trace = new_trace(subject, "self-test")
    try:
        recorder = load_recorder()
    except Exception as error:
        failure = f"starting the recorder raised {describe(error)}"
        return {program.__name__: failure for program in programs.PROGRAMS}
    # Optimizers import this lazily, and the import calls operators, which must not be recorded.
    importlib.import_module("torch._dynamo")

    # Source locations skip frames inside torchtap, so run a copy from outside the package.
    copy = runpy.run_path(shutil.copy(programs.__file__, program_file(subject)))
    failures = {}
    options = Options(values=True, stacks=True)
    recording = recorder.start_trace(trace, options, follow_forks=False)
    for program in copy["PROGRAMS"]:
        announce(f"recording the test of {program.__name__}")
        try:
            with loaded_torch().profiler.record_function(program.__name__):
                program(loaded_torch())
        except Exception as error:
            failures[program.__name__] = f"the test of {program.__name__} raised {describe(error)}"
    recorder.stop(recording)

    found: dict[str, list[Call]] = {program.__name__: [] for program in programs.PROGRAMS}
    for call in map(json.loads, ask_reader(subject, _PRINT_CALLS, trace).splitlines()):
        found.get(next(iter(call["scopes"]), ""), []).append(call)
    return {**found, **failures}


def calls_of(subject: Subject, program: str, op: str | None = None, **fields: object) -> list[Call]:
    calls = _record(subject)[program]
    if isinstance(calls, str):
        raise ProgramFailed(calls)
    if op is not None:
        fields["op"] = op if "::" in op else f"aten::{op}"
    return [call for call in calls if all(call[key] == value for key, value in fields.items())]


def fields_of(calls: list[Call], *names: str) -> list[tuple[object, ...]]:
    return [tuple(call[name] for name in names) for call in calls]


def frames_of(calls: list[Call]) -> list[tuple[str, str]]:
    """The file and function of each frame of the calls' stacks. torch's paths are made relative."""
    folder = os.path.join(os.path.dirname(loaded_torch().__file__), "")
    frames = (frame for call in calls for frame in call["stack"])
    return list({(frame["file"].removeprefix(folder), frame["function"]) for frame in frames})
