"""Runs an adapter's self-test (see canaries/) in a separate process.

A wrong struct layout can crash the process, and the test calls torch.compile, defines operators and
changes torch's global state. None of that may happen in the user's program.
"""

import functools
import importlib.util
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from torchtap._adapter import child, compiler
from torchtap._adapter.sources import Adapter
from torchtap._adapter.torch_install import TorchInstall
from torchtap._errors import AdapterError

_CANARIES = Path(__file__).with_name("canaries")
_TIMEOUT_SECONDS = 600  # A first import of torch from a busy file server can take minutes.
_MAX_FAILURES_SHOWN = 4

# The package is loaded by its path, since it may be installed for another Python only.
_START = """
import gc, importlib.util, json, sys
gc.disable()  # Importing torch is most of the work, and makes no garbage.
request = json.load(sys.stdin)
sys.path[:] = request["path"]
spec = importlib.util.spec_from_file_location("torchtap", request["package"])
sys.modules["torchtap"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["torchtap"])
from torchtap._adapter.canaries import main
main(request)
"""

launcher_python: str | None = None
"""The Python of `torchtap run`. It reads the test's trace if the core is not built for this one."""


@functools.cache
def source() -> bytes:
    """Part of the key of a cached verdict, so that changing a canary repeats the test."""
    return b"".join(path.read_bytes() for path in sorted(_CANARIES.glob("*.py")))


def _request(adapter: Adapter, torch: TorchInstall, library: Path) -> dict[str, object]:
    python = child.this_python()
    has_core = importlib.util.find_spec("torchtap._core") is not None
    return {
        "path": child.import_path(),
        "package": os.fspath(_CANARIES.parents[1] / "__init__.py"),
        "adapter": adapter.name,
        "canaries": adapter.canaries,
        "library": os.fspath(library),
        "libtorch": os.fspath(torch.library_dir() / "libtorch_cpu.so"),
        "reader": python if has_core else launcher_python or python,
    }


def run(adapter: Adapter, torch: TorchInstall, library: Path) -> str:
    """Returns what failed, or "" for a pass. Raises if the test could not be run at all."""
    compiler.say(f"testing the {adapter.name} on torch {torch.version}, once")
    try:
        with tempfile.TemporaryDirectory(prefix="torchtap-", ignore_cleanup_errors=True) as scratch:
            done = subprocess.run(
                [child.this_python(), "-c", _START],
                input=json.dumps(_request(adapter, torch, library)),
                capture_output=True,
                text=True,
                errors="replace",
                cwd=scratch,
                env=child.environment(scratch),
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
            report = Path(scratch, "report.json")
            failures: list[str] | None = json.loads(report.read_text()) if report.exists() else None
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", None) or f"it took over {_TIMEOUT_SECONDS} s"
    else:
        if failures is not None:
            more = len(failures) - _MAX_FAILURES_SHOWN
            return "; ".join(failures[:_MAX_FAILURES_SHOWN] + [f"and {more} more"] * (more > 0))
        if -done.returncode in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL):
            stage = done.stdout.strip().rpartition("\n")[2]
            return f"it crashed with {signal.Signals(-done.returncode).name} while {stage}"
        cause = done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"
    raise AdapterError(
        f"cannot run the {adapter.name}'s self-test ({cause}); check that {child.this_python()} "
        "can import torch and that the temporary directory can be written"
    )
