"""Compiling the adapter's sources into a shared library."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import IO

from torchtap._adapter.sources import Adapter, include_roots, source_root, unit_files
from torchtap._adapter.torch_install import SUPPORTED, TorchInstall
from torchtap._errors import AdapterError

# NDEBUG must match torch's own build, because the layout of RecordFunction depends on it.
_FLAGS = (
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "-DAT_PER_OPERATOR_HEADERS",
    "-fPIC",
    "-fno-plt",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-pthread",
)
_GET_COMPILER = "install GCC 11 or newer (`apt install g++`), or set CXX to a C++20 compiler"


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise AdapterError(f"cannot split {variable} into words: {error}; correct it") from None


def flags() -> list[str]:
    return [*_FLAGS, *_words("TORCHTAP_CXXFLAGS")]


def find_compiler() -> list[str]:
    if chosen := _words("CXX"):
        if shutil.which(chosen[0]) is None:
            raise AdapterError(f"the compiler CXX={chosen[0]} is not found; {_GET_COMPILER}")
        return chosen
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise AdapterError(f"no C++ compiler is found to build the adapter with; {_GET_COMPILER}")


def say(message: str, end: str = "\n") -> None:
    """Prints progress. A closed or full stderr must not fail the build."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(f"torchtap: {message}", end=end, file=sys.stderr, flush=True)


def python_include_dir() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise AdapterError(
            f"Python's headers are not in {folder}; install them (`apt install python3-dev`)"
        )
    return folder


def _start(command: list[str], log: IO[str]) -> subprocess.Popen[bytes]:
    print("+", shlex.join(command), file=log, flush=True)
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise AdapterError(f"cannot run {command[0]}: {error.strerror}; {_GET_COMPILER}") from None


def _run_all(commands: list[list[str]], log: IO[str], start: float) -> bool:
    """Runs the commands in parallel, shows progress, and returns whether all succeeded."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            process = _start(command, log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            while process.returncode is None:
                try:
                    process.wait(timeout=1 if on_terminal else 20)
                except subprocess.TimeoutExpired:
                    seconds = time.monotonic() - start
                    say(f"compiling, {seconds:.0f} s", end="\r" if on_terminal else "\n")
            if process.returncode != 0:
                return False
    return True


def _build_error(
    compiler: list[str], adapter: Adapter, torch: TorchInstall, log: Path
) -> AdapterError:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line[:2] != "+ "]
    errors = (line for line in lines if "error:" in line.lower() or "undefined" in line)
    cause = next(errors, lines[-1] if lines else "it printed nothing")
    cause = cause.removeprefix(os.path.join(source_root(), ""))
    remedy = f"if the compiler is too old, {_GET_COMPILER}"
    if not torch.is_tested():
        remedy = (
            f"torch {torch.version} is untested and may have changed an API that torchtap uses: "
            f"upgrade torchtap, or use a release of torch from {SUPPORTED}"
        )
    return AdapterError(
        f"{compiler[0]} could not build the {adapter.name} ({cause.strip()[:200]}); "
        f"its output is in {log}; {remedy}"
    )


def compile_command(compiler: list[str], torch: TorchInstall) -> list[str]:
    includes = (f"-I{root}" for root in include_roots())
    return [*compiler, *flags(), *includes, "-isystem", str(torch.include_dir())]


def link_flags(torch: TorchInstall) -> list[str]:
    # No rpath: the library is loaded after torch, and binds to the libtorch that is in memory.
    return ["-shared", "-L", str(torch.library_dir()), "-ltorch_cpu", "-lc10"]


def compile_adapter(adapter: Adapter, torch: TorchInstall, output: Path, log: Path) -> None:
    compiler = find_compiler()
    command = compile_command(compiler, torch)
    if adapter.needs_python:
        command += ["-isystem", str(python_include_dir())]
    units = [output.with_name(f"{Path(folders[0]).name}.cpp") for folders in adapter.units]
    for unit, folders in zip(units, adapter.units, strict=True):
        sources = (path for path in unit_files(folders) if path.suffix == ".cpp")
        unit.write_text("".join(f'#include "{p.relative_to(source_root())}"\n' for p in sources))
    objects = [str(unit.with_suffix(".o")) for unit in units]
    libraries = link_flags(torch)
    if adapter.needs_torch_python:
        libraries += ["-L", str(torch.root / "lib"), "-ltorch_python"]
    steps = (
        [[*command, "-c", str(unit), "-o", str(unit.with_suffix(".o"))] for unit in units],
        [[*command, *objects, "-o", str(output), *libraries]],
    )
    start = time.monotonic()
    with log.open("w", errors="backslashreplace") as log_file:
        succeeded = all(_run_all(commands, log_file, start) for commands in steps)
    if not succeeded or not output.is_file():
        raise _build_error(compiler, adapter, torch, log)
    say(f"built the {adapter.name} in {time.monotonic() - start:.0f} s")
