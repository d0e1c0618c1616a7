"""Starts the process of the stand-in device, and has it run and record calls.

src/core/questions/coverage/paths.h says why. This side never imports torch.
"""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from torchtap._adapter import child
from torchtap._adapter.locations import cache_root
from torchtap._errors import Error

# Each restart imports torch again.
_MAX_CRASHES = 10
_START = """
import json, os, sys
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # Whatever else is printed goes to stderr.
request = json.loads(sys.stdin.readline())
sys.path[:] = request["path"]
from torchtap.catalog._stand_in_process import serve
serve(request, replies)
"""


class StandInError(Error):
    """The device cannot be started. The message completes "... because"."""


class Recorded(NamedTuple):
    traces: list[bytes]
    failures: list[str]
    """For each call, why it did not run to its end. Empty if it did."""


_Process = subprocess.Popen[bytes]


def _ask(process: _Process, request: dict[str, Any]) -> None:
    assert process.stdin is not None
    with contextlib.suppress(BrokenPipeError):  # Then there is no reply either.
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()


def _reply(process: _Process) -> str | None:
    """None if the process has ended."""
    assert process.stdout is not None
    line = process.stdout.readline()
    return str(json.loads(line)) if line else None


class StandIn:
    def __init__(self, device: dict[str, Any]) -> None:
        """`device` is the JSON that `Backend.stand_in` gives."""
        self._device = device
        self._cleanup = contextlib.ExitStack()
        self._folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="torchtap-"))
        self._process: _Process | None = None
        self._traces = 0
        self._crashes = 0

    def close(self) -> None:
        self._cleanup.close()

    def _start(self) -> _Process:
        errors = Path(self._folder, "stderr")
        with errors.open("w") as stderr:
            process = subprocess.Popen(
                [child.this_python(), "-c", _START],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                cwd=self._folder,
                env=child.environment(self._folder) | _build_settings(),
            )
        self._cleanup.callback(process.communicate)
        self._cleanup.callback(process.kill)
        _ask(process, {"path": child.import_path(), **self._device})
        if _reply(process) is None:
            process.wait()
            cause = errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StandInError(f"the stand-in device did not start ({cause})")
        return process

    def record(self, calls: list[str], *, decompose: bool) -> Recorded:
        """Runs JSON call objects, or with `decompose` their operators' decompositions."""
        recorded = Recorded([], [])
        while (first := len(recorded.failures)) < len(calls):
            if self._crashes == _MAX_CRASHES:
                recorded.failures.append(f"the stand-in had crashed {_MAX_CRASHES} times")
                continue
            process = self._process = self._process or self._start()
            self._traces += 1
            trace = os.path.join(self._folder, f"{self._traces}.ttap")
            batch = {"trace": trace, "first": first, "calls": calls[first:], "decompose": decompose}
            _ask(process, batch)
            while len(recorded.failures) < len(calls) and self._process is not None:
                if (failure := _reply(process)) is None:
                    failure = "it crashed or hung there"
                    self._crashes += 1
                    self._process = None
                recorded.failures.append(failure)
            if self._process is not None:
                _reply(process)  # The trace is complete.
            if os.path.exists(trace):
                recorded.traces.append(os.fsencode(trace))
        return recorded


def _build_settings() -> dict[str, str]:
    """The variables that say where the adapters are, and how they are built."""
    flags = os.environ.get("TORCHTAP_CXXFLAGS", "")
    return {"TORCHTAP_CACHE_DIR": os.fspath(cache_root()), "TORCHTAP_CXXFLAGS": flags}
