"""The libraries that are compiled against the user's torch, and their sources."""

from dataclasses import dataclass
from pathlib import Path

import torchtap
from torchtap._errors import AdapterError


def source_root() -> Path:
    # An editable install spreads the package over several folders.
    for folder in torchtap.__path__:
        if (root := Path(folder, "_adapter_src")).is_dir():
            return root
    raise AdapterError("this torchtap lacks the adapter's sources; install it with pip")


@dataclass(frozen=True)
class Adapter:
    """One library. Each is built on its own first use."""

    name: str
    units: tuple[tuple[str, ...], ...]
    """The folders of each translation unit. In one unit torch's headers are parsed once, and the
    hot path inlines across files. Units are compiled side by side."""
    needs_python: bool = False
    needs_torch_python: bool = False
    canaries: tuple[str, ...] = ()
    """The suites of its self-test."""

    def files(self) -> list[Path]:
        return [path for unit in self.units for path in unit_files(unit)]


def unit_files(folders: tuple[str, ...]) -> list[Path]:
    paths = (path for folder in folders for path in (source_root() / folder).glob("*"))
    return sorted(path for path in paths if path.suffix in (".h", ".cpp"))


RECORDER = Adapter(
    "recorder",
    (("record", "trace", "compat"), ("scan",), ("origin",)),
    needs_python=True,
    canaries=("native", "operators", "recording"),
)
INTERCEPTOR = Adapter(
    "interceptor",
    (("handlers", "intercept", "precision", "compat"), ("origin", "trace")),
    needs_python=True,
    needs_torch_python=True,
    canaries=("native", "interception"),
)
CATALOG = Adapter("catalog", (("dispatcher", "compat"),), canaries=("native",))
PRELOAD = Adapter(
    "preload",
    (("record", "libtorch", "preload", "trace", "compat"), ("scan",), ("trace_creation",)),
    canaries=("native", "operators"),
)
ADAPTERS = (RECORDER, INTERCEPTOR, CATALOG, PRELOAD)
