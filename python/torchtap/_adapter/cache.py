"""The per-user cache of compiled adapters."""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import sysconfig
import tempfile
from pathlib import Path

from torchtap._adapter import compiler
from torchtap._adapter.sources import Adapter, source_root
from torchtap._adapter.torch_install import TorchInstall
from torchtap._errors import AdapterError

_SCRATCH_PREFIX = "building-"
_INCLUDE = re.compile(rb'#include "([^"]+)"')


def cache_root() -> Path:
    if chosen := os.environ.get("TORCHTAP_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torchtap")


def _read_sources(adapter: Adapter) -> dict[Path, bytes]:
    """The adapter's own files, and those that they include from other folders."""
    root = source_root()
    sources: dict[Path, bytes] = {}
    names: set[bytes] = set()
    waiting = adapter.files()
    while waiting:
        if (path := waiting.pop()) not in sources and path.is_file():
            sources[path] = path.read_bytes()
            included = set(_INCLUDE.findall(sources[path])) - names
            names |= included
            waiting += (root / os.fsdecode(name) for name in included)
    return sources


def adapter_path(adapter: Adapter, torch: TorchInstall) -> Path:
    """Where the adapter for this torch is, or will be. The compiler has no part in the key, since
    an image that was built ahead of time may have none."""
    abi = (platform.machine(), *platform.libc_ver(), sysconfig.get_config_var("SOABI"))
    # CPython's internal structures can change in any release.
    python = platform.python_version() if adapter.needs_python else None
    key = hashlib.sha256(repr((torch.identity(), abi, python, compiler.flags())).encode())
    for path, content in sorted(_read_sources(adapter).items()):
        key.update(path.name.encode() + b"\0" + content)
    version = re.sub(r"[^\w.+-]", "_", torch.version)
    return cache_root() / f"torch-{version}-{key.hexdigest()[:16]}" / f"{adapter.name}.so"


def _checksum_path(library: Path) -> Path:
    return library.with_suffix(".sha256")


def _checksum(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def is_built(library: Path) -> bool:
    """Loading a library that is cut short or altered would crash the program."""
    try:
        return _checksum(library) == _checksum_path(library).read_bytes()
    except OSError:
        return False


def _build(adapter: Adapter, torch: TorchInstall, library: Path, command: list[str]) -> None:
    folder = library.parent
    for leftover in folder.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    compiler.say(f"torchtap: building the {adapter.name} for torch {torch.version}, once")
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as scratch:
        output = Path(scratch, library.name)
        compiler.compile_adapter(command, adapter, torch, output, folder / "build.log")
        _checksum_path(library).write_bytes(_checksum(output))
        output.replace(library)


def _unwritable(adapter: Adapter, cause: object) -> AdapterError:
    return AdapterError(
        f"cannot build the {adapter.name} in {cache_root()}: {cause}; "
        "set TORCHTAP_CACHE_DIR to a directory that can be written"
    )


def require_buildable(adapter: Adapter, torch: TorchInstall) -> None:
    """Raises what a build would for missing headers or an unwritable cache, and writes nothing."""
    torch.include_dir()
    if adapter.needs_python:
        compiler.python_include_dir()
    nearest = next(filter(os.path.exists, adapter_path(adapter, torch).parents))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise _unwritable(adapter, f"nothing can be created in {nearest}")


def ensure_adapter(adapter: Adapter, torch: TorchInstall) -> Path:
    """The adapter for `torch`, built if need be. Any number of processes may ask at once."""
    library = adapter_path(adapter, torch)
    if is_built(library):
        return library
    command = compiler.find_compiler()
    require_buildable(adapter, torch)
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        # The OS drops the lock with its holder, so a killed build blocks no one.
        with (library.parent / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                compiler.say(f"torchtap: waiting for another process to build the {adapter.name}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_built(library):
                _build(adapter, torch, library, command)
    except OSError as error:
        raise _unwritable(adapter, error) from None
    return library
