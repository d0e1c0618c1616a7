"""Compiling the adapter's sources into a shared library."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torchtap
from torchtap._adapter.torch_install import TorchInstall
from torchtap._errors import AdapterError

# NDEBUG as in torch's own build: the layout of RecordFunction depends on it.
_FLAGS = (
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "-DAT_PER_OPERATOR_HEADERS",
    "-fPIC",
    "-fvisibility=hidden",
    "-fvisibility-inlines-hidden",
    "-pthread",
)
_GET_COMPILER = "install GCC 11 or newer (`apt install g++`), or set CXX to a C++20 compiler"


def source_root() -> Path:
    # An editable install spreads the package over several folders.
    for folder in torchtap.__path__:
        if (root := Path(folder, "_adapter_src")).is_dir():
            return root
    raise AdapterError("this torchtap lacks the adapter's sources; install it with pip")


def source_files() -> list[Path]:
    return sorted(path for path in source_root().glob("*/*") if path.suffix in (".h", ".cpp"))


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
    raise AdapterError(f"no C++ compiler is found to build the recorder with; {_GET_COMPILER}")


def say(message: str, end: str = "\n") -> None:
    if sys.stderr is not None:
        print(message, end=end, file=sys.stderr, flush=True)


def _wait_with_progress(process: subprocess.Popen[bytes]) -> int:
    start = time.monotonic()
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    while True:
        try:
            status = process.wait(timeout=1 if on_terminal else 20)
        except subprocess.TimeoutExpired:
            seconds = time.monotonic() - start
            say(f"torchtap: compiling, {seconds:.0f} s", end="\r" if on_terminal else "\n")
        else:
            if status == 0:
                say(f"torchtap: built the recorder in {time.monotonic() - start:.0f} s")
            return status


def _explain(compiler: list[str], log: Path) -> AdapterError:
    lines = log.read_text(errors="replace").splitlines()[1:]
    errors = (line for line in lines if "error" in line.lower() or "undefined" in line)
    cause = next(errors, lines[-1] if lines else "it printed nothing")
    return AdapterError(
        f"{compiler[0]} could not build the recorder ({cause.strip()[:200]}); "
        f"its output is in {log}; if it is too old, {_GET_COMPILER}"
    )


def compile_adapter(compiler: list[str], torch: TorchInstall, output: Path, log: Path) -> None:
    # One translation unit: torch's headers are parsed once, and the hot path inlines across files.
    unit = output.with_suffix(".cpp")
    root = source_root()
    sources = (path.relative_to(root) for path in source_files() if path.suffix == ".cpp")
    unit.write_text("".join(f'#include "{source}"\n' for source in sources))
    # No run path: the library is loaded after torch, and binds to the copy that is in memory.
    command = [
        *compiler,
        *flags(),
        *("-I", str(root), "-isystem", str(torch.include_dir())),
        *("-shared", str(unit), "-o", str(output)),
        *("-L", str(torch.library_dir()), "-ltorch_cpu", "-lc10", "-Wl,--no-undefined"),
    ]
    with log.open("w", errors="backslashreplace") as output_file:
        print(shlex.join(command), file=output_file, flush=True)
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output_file, stderr=subprocess.STDOUT
        ) as process:
            try:
                status = _wait_with_progress(process)
            finally:
                process.kill()
    if status != 0 or not output.is_file():
        raise _explain(compiler, log)
