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
import sys
import sysconfig
import tempfile
from pathlib import Path

from torchtap._adapter import compiler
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


def _this_python() -> str:
    """In a program that embeds Python, sys.executable is that program."""
    standard = Path(sys.exec_prefix, "bin", f"python{sysconfig.get_python_version()}")
    embedded = not Path(sys.executable or "").name.startswith("python")
    return os.fspath(standard) if embedded and standard.is_file() else sys.executable


def _environment(scratch: str) -> dict[str, str]:
    """Drops the user's job settings, which could switch a torch feature off or take a GPU."""
    dropped = ("TORCH", "PYTORCH", "OMPI_", "PMI", "SLURM_", "RANK", "PYTHONWARN", "PYTHONINSPECT")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(dropped)},
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "TORCHINDUCTOR_CACHE_DIR": scratch,
    }


def _request(adapter: Adapter, torch: TorchInstall, library: Path) -> dict[str, object]:
    python = _this_python()
    has_core = importlib.util.find_spec("torchtap._core") is not None
    return {
        # The standard library first, because a module beside the user's script could shadow it.
        "path": [sysconfig.get_path("stdlib"), *map(os.path.abspath, sys.path)],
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
                [_this_python(), "-c", _START],
                input=json.dumps(_request(adapter, torch, library)),
                capture_output=True,
                text=True,
                errors="replace",
                cwd=scratch,
                env=_environment(scratch),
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
        f"cannot run the {adapter.name}'s self-test ({cause}); check that {_this_python()} can "
        "import torch and that the temporary directory can be written"
    )
