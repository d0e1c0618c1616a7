"""Where a built adapter is: in the per-user cache, or in the package if its wheel carries one."""

import hashlib
import os
import platform
import re
import sysconfig
from pathlib import Path

from torchtap._adapter import compiler
from torchtap._adapter.sources import Adapter, include_roots, source_root
from torchtap._adapter.torch_install import TorchInstall

_INCLUDE = re.compile(rb'#include "([^"]+)"')


def cache_root() -> Path:
    if chosen := os.environ.get("TORCHTAP_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torchtap")


def prebuilt_root() -> Path:
    return source_root().with_name("_prebuilt")


def _read_sources(adapter: Adapter) -> dict[Path, bytes]:
    """The adapter's own files, and those that they include from other folders."""
    roots = include_roots()
    sources: dict[Path, bytes] = {}
    names: set[bytes] = set()
    waiting = adapter.files()
    while waiting:
        if (path := waiting.pop()) not in sources and path.is_file():
            sources[path] = path.read_bytes()
            included = set(_INCLUDE.findall(sources[path])) - names
            names |= included
            waiting += (root / os.fsdecode(name) for name in included for root in roots)
    return sources


def _library_path(root: Path, adapter: Adapter, version: str, *facts: object) -> Path:
    """The compiler has no part in the key, since an image that was built ahead may have none."""
    common = (platform.machine(), sysconfig.get_config_var("SOABI"), compiler.flags())
    key = hashlib.sha256(repr((*common, *facts)).encode())
    for path, content in sorted(_read_sources(adapter).items()):
        key.update(path.name.encode() + b"\0" + content)
    version = re.sub(r"[^\w.+-]", "_", version)
    return root / f"torch-{version}-{key.hexdigest()[:16]}" / f"{adapter.name}.so"


def adapter_path(adapter: Adapter, torch: TorchInstall) -> Path:
    """Where the adapter that is compiled for this very torch and Python is, or will be."""
    # CPython's internal structures can change in any release.
    python = platform.python_version() if adapter.needs_python else None
    facts = (torch.identity(), platform.libc_ver(), python)
    return _library_path(cache_root(), adapter, torch.version, *facts)


def prebuilt_path(adapter: Adapter, torch: TorchInstall) -> Path:
    """Where a wheel puts it. One serves the CPU and CUDA builds of a release, and all patch
    releases of a Python version, wherever its self-test passes."""
    facts = (torch.commit, torch.uses_cxx11_abi())
    return _library_path(prebuilt_root(), adapter, torch.public_version(), *facts)


def checksum_path(library: Path) -> Path:
    return library.with_suffix(".sha256")


def checksum(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()


def is_built(library: Path) -> bool:
    """Loading a library that is cut short or altered would crash the program."""
    try:
        return checksum(library).encode() == checksum_path(library).read_bytes()
    except OSError:
        return False


def find_prebuilt(adapter: Adapter, torch: TorchInstall) -> Path | None:
    if not prebuilt_root().is_dir():
        return None
    library = prebuilt_path(adapter, torch)
    return library if is_built(library) else None
