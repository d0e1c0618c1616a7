"""The libraries that are compiled against the user's torch, and their sources."""

from dataclasses import dataclass
from pathlib import Path

import torchtap
from torchtap._errors import AdapterError


def source_root() -> Path:
    # An editable install spreads the package over several folders.
    for folder in torchtap.__path__:
        if (root := Path(folder, "src")).is_dir():
            return root
    raise AdapterError("this torchtap lacks the adapter's sources; install it with pip")


def include_roots() -> tuple[Path, Path]:
    """Where `#include "..."` looks: the sources, and the headers of the public C++ API."""
    return source_root(), source_root().with_name("include")


@dataclass(frozen=True)
class Adapter:
    """A shared library that is built when it is first used."""

    name: str
    units: tuple[tuple[str, ...], ...]
    """The folders of each translation unit. Within a unit torch's headers are parsed once, and
    the hot path is inlined across files. Units are compiled in parallel."""
    needs_python: bool = False
    needs_torch_python: bool = False
    canaries: tuple[str, ...] = ()
    """The suites of checks in the library's self-test."""

    def files(self) -> list[Path]:
        return [path for unit in self.units for path in unit_files(unit)]


def unit_files(folders: tuple[str, ...]) -> list[Path]:
    paths = (path for folder in folders for path in (source_root() / folder).glob("*"))
    return sorted(path for path in paths if path.suffix in (".h", ".cpp"))


_RECORD = ("adapter/record", "adapter/identity", "adapter/device", "adapter/compat", "format")
RECORDER = Adapter(
    "recorder",
    (
        _RECORD,
        ("scan", "adapter/nvrtc"),
        ("adapter/distributed", "adapter/replay"),
        ("adapter/python/frames", "adapter/python/program", "base"),
    ),
    needs_python=True,
    canaries=("native", "operators", "recording", "facts", "allocations"),
)
INTERCEPTOR = Adapter(
    "interceptor",
    (
        (
            "adapter/python/handlers",
            "adapter/intercept",
            "adapter/precision",
            "adapter/origin/intercepted",
            "adapter/compat",
        ),
        ("adapter/python/frames", "base", "base/text", "format"),
    ),
    needs_python=True,
    needs_torch_python=True,
    canaries=("native", "interception"),
)
CATALOG = Adapter(
    "catalog", (("adapter/catalog", "adapter/compat"), ("adapter/stand_in",)), canaries=("native",)
)
PRELOAD = Adapter(
    "preload",
    (
        (*_RECORD, "adapter/libtorch", "adapter/libtorch/preload"),
        ("scan", "adapter/nvrtc"),
        ("adapter/distributed",),
        ("format/directory", "base"),
    ),
    canaries=("native", "operators"),
)
ADAPTERS = (RECORDER, INTERCEPTOR, CATALOG, PRELOAD)
