"""Where a built adapter is: in the per-user cache, or in the package if its wheel carries one."""

import functools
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


def checksum_path(library: Path) -> Path:
    return library.with_suffix(".sha256")


def checksum(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()


def is_built(library: Path) -> bool:
    """Compares the checksum, since loading a truncated or altered library could crash."""
    try:
        return checksum(library).encode() == checksum_path(library).read_bytes()
    except OSError:
        return False


class Locations:
    """The two paths that an adapter for one torch can have.

    The name of each folder ends in a hash of all that the library depends on. The compiler is not
    part of that hash, since a container image with a ready adapter may have no compiler.
    """

    def __init__(self, adapter: Adapter, torch: TorchInstall) -> None:
        self._name, self._torch = adapter.name, torch
        platform_facts = (platform.machine(), sysconfig.get_config_var("SOABI"), compiler.flags())
        self._common_key = hashlib.sha256(repr(platform_facts).encode())
        for path, content in sorted(_read_sources(adapter).items()):
            self._common_key.update(path.name.encode() + b"\0" + content)
        # CPython's internal structures can change in any release.
        python = platform.python_version() if adapter.needs_python else None
        facts = (torch.identity(), platform.libc_ver(), python)
        self.compiled = self._path(cache_root(), torch.version, facts)
        """Where the adapter compiled for exactly this torch and Python is, or will be."""

    def _path(self, root: Path, version: str, facts: tuple[object, ...]) -> Path:
        key = self._common_key.copy()
        key.update(repr(facts).encode())
        version = re.sub(r"[^\w.+-]", "_", version)
        return root / f"torch-{version}-{key.hexdigest()[:16]}" / f"{self._name}.so"

    @functools.cached_property
    def prebuilt(self) -> Path:
        """Where a wheel puts the adapter. It serves the CPU and CUDA builds of a torch release, and
        all patch releases of a Python version, provided that its self-test passes."""
        facts = (self._torch.commit, self._torch.uses_cxx11_abi())
        return self._path(prebuilt_root(), self._torch.public_version(), facts)

    def existing(self) -> Path | None:
        """The compiled adapter if there is one, or else the wheel's."""
        if is_built(self.compiled):
            return self.compiled
        return self.prebuilt if prebuilt_root().is_dir() and is_built(self.prebuilt) else None
