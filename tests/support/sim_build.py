"""Builds the libraries of the test devices, which `sim` and `few_kernels` load."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path

_SOURCES = Path(__file__).resolve().with_name("device")
_SRC = _SOURCES.parents[2] / "src"
# NDEBUG must match torch's own build, because the layout of RecordFunction depends on it.
_FLAGS = (
    *("-std=c++20", "-O0", "-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS"),
    *("-shared", "-fPIC", "-fvisibility=hidden", "-pthread"),
)


def _digest(files):
    digest = hashlib.sha256(repr((_FLAGS, importlib.metadata.version("torch"))).encode())
    digest.update(sysconfig.get_python_version().encode())
    for path in sorted(files):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


def _compile(files, output):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    unit = "".join(f'#include "{path}"\n' for path in sorted(files) if path.suffix == ".cpp")
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *_FLAGS,
        *(f"-I{_SRC}", f"-isystem{torch}/include", f"-isystem{sysconfig.get_path('include')}"),
        *("-x", "c++", "-", "-o", output, f"-L{torch}/lib", "-ltorch_cpu", "-lc10"),
    ]
    subprocess.run(command, input=unit, text=True, check=True)


def build(name, files):
    """Returns the library's path. Of several processes, one builds it and the others wait.

    The cache is in SIM_CACHE if that is set, for a test that gives its program another TMPDIR.
    """
    folder = os.environ.get("SIM_CACHE") or tempfile.gettempdir()
    path = Path(folder, f"torchtap-{name}-{os.getuid()}-{_digest(files)}.so")
    if not path.exists():
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _compile(files, path.with_suffix(".partial"))
                path.with_suffix(".partial").replace(path)
    return path


def library():
    return build("sim", [*_SOURCES.glob("*.cpp"), *_SOURCES.glob("*.h"), *_SRC.glob("scan/*.h")])
