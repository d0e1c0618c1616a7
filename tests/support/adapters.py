"""An adapter so small that it builds in a moment, and altered copies of the installed torch."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import torchtap
from commands import python, write
from torchtap._adapter import compiler
from torchtap._adapter.locations import Locations
from torchtap._adapter.sources import Adapter
from torchtap._adapter.torch_install import find_torch

TINY = Adapter("tiny", (("tiny",),))
# Builds TINY if need be, and prints what it answers.
USE_TINY = """if True:
    import ctypes, os, torchtap
    from torchtap._adapter.cache import ensure_adapter
    from torchtap._adapter.sources import Adapter
    from torchtap._adapter.torch_install import find_torch

    torchtap.__path__.insert(0, os.getcwd())
    torch = find_torch()
    library = ensure_adapter(Adapter("tiny", (("tiny",),)), torch)
    print(ctypes.CDLL(library.as_posix()).answer())
"""


def tiny_sources(folder, monkeypatch):
    """Replaces torchtap's sources with those of TINY. Returns the path of its future library."""
    monkeypatch.setenv("TORCHTAP_CACHE_DIR", str(folder / "cache"))
    write("src/other/factor.h", "constexpr int kFactor = 21;\n")
    write(
        "src/tiny/answer.cpp",
        """\
        #include "other/factor.h"
        #include <torch/csrc/api/include/torch/version.h>
        extern "C" [[gnu::visibility("default")]] int answer() {
          return TORCH_VERSION_MAJOR * kFactor;
        }
        """,
    )
    monkeypatch.setattr(torchtap, "__path__", [str(folder), *torchtap.__path__])
    # It calls nothing in torch's libraries, and so can be loaded without them.
    monkeypatch.setenv("TORCHTAP_CXXFLAGS", "-Wl,--as-needed")
    return Locations(TINY, find_torch()).compiled


def use_tiny(**options):
    done = python("-c", USE_TINY, **options)
    assert done.returncode == 0, done.stderr
    return int(done.stdout), done.stderr


def start_tiny(**variables):
    return subprocess.Popen(
        [sys.executable, "-c", USE_TINY],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **variables},
    )


def wrap_compiler(shell_code):
    """A value for CXX that runs `shell_code` and then the compiler."""
    real = shlex.join(compiler.find_compiler())
    return shlex.join(["sh", str(write("cxx.sh", f'{shell_code}\nexec {real} "$@"').absolute())])


def assert_one_builds_while_the_rest_wait(environments):
    """Starts a process for each dict of variables. The compiler stalls until all have started."""
    cxx = wrap_compiler('while [ ! -e go ]; do sleep 0.05; done; echo "$*" >> commands')
    processes = [start_tiny(CXX=cxx, **variables) for variables in environments]
    try:
        first_words = sorted(process.stderr.readline().split()[1] for process in processes)
    finally:
        Path("go").touch()
    assert [process.communicate()[0] for process in processes] == ["42\n"] * len(processes)
    assert first_words == ["building"] + ["waiting"] * (len(processes) - 1)
    assert Path("commands").read_text().count("-shared") == 1


def overlay(original, copy, edits):
    """Links to a package's files. Those in `edits` are copied, with that function applied."""
    copy.mkdir(parents=True)
    for path in original.iterdir():
        inner = {
            name.partition("/")[2]: edit
            for name, edit in edits.items()
            if name.startswith(f"{path.name}/")
        }
        if inner:
            overlay(path, copy / path.name, inner)
        elif path.name in edits:
            text = path.read_text()
            assert edits[path.name](text) != text
            (copy / path.name).write_text(edits[path.name](text))
        elif path.name != "__pycache__":
            (copy / path.name).symlink_to(path)


def relabelled_torch(directory, version=None, commit=None, edits=None):
    """The installed torch under another version, or with edits. Returns a value for PYTHONPATH."""
    real, root = find_torch(), Path(directory, "torch").absolute()
    label = (
        f"\n__version__ = {version or real.version!r}\ngit_version = {commit or real.commit!r}\n"
    )
    overlay(real.root, root, {"version.py": lambda text: text + label, **(edits or {})})
    # The libraries of a CUDA build look for NVIDIA's beside torch.
    if (nvidia := real.root.with_name("nvidia")).exists():
        root.with_name("nvidia").symlink_to(nvidia)
    return str(root.parent)
