"""Recording a program that links libtorch itself, by preloading the recorder into it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from torchtap._adapter.cache import ensure_adapter
from torchtap._adapter.options import Options
from torchtap._adapter.sources import PRELOAD
from torchtap._adapter.torch_install import TorchInstall, read_install
from torchtap._errors import AdapterError

_VERSION_HEADERS = ("torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h")


def linked_libtorch(command: str) -> Path | None:
    """The libtorch_cpu.so that the loader would give an executable, unless it embeds Python."""
    path = shutil.which(command)
    try:
        with open(path or command, "rb") as file:
            if file.read(4) != b"\x7fELF":
                return None
        listing = subprocess.run(
            ["ldd", os.path.abspath(file.name)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        ).stdout
    except OSError:
        return None
    found = re.search(rb"^\s*libtorch_cpu\.so => (/.*) \(0x", listing, re.MULTILINE)
    if found is None or b"libtorch_python.so" in listing:
        return None
    return Path(os.path.normpath(os.fsdecode(found[1])))


def _read_libtorch(library: Path) -> TorchInstall:
    """A standalone libtorch has no version.py, so its version is read from its headers."""
    root = library.parents[1]
    headers = (root / "include" / name for name in _VERSION_HEADERS)
    text = "".join(header.read_text() for header in headers if header.is_file())
    parts = [int(n) for n in re.findall(r"#define TORCH_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", text)]
    if len(parts) < 3:
        raise AdapterError(
            f"the program uses {library}, but {root / 'include'} lacks torch's headers; "
            "the recorder is compiled against them, so use a complete libtorch"
        )
    return TorchInstall(root, ".".join(map(str, parts[:3])), "")


def install_of(library: Path) -> TorchInstall:
    install = read_install(library.parents[1]) or _read_libtorch(library)
    install.require_new_enough()
    return install


def build_preload(library: Path) -> str:
    """The value for LD_PRELOAD. libtorch comes first, because the recorder has no rpath to it."""
    paths = [os.fspath(library), os.fspath(ensure_adapter(PRELOAD, install_of(library)))]
    for path in paths:
        if re.search(r"[\s:]", path):
            raise AdapterError(
                f"{path!r} cannot be preloaded, as it has a space or a colon; move libtorch, or "
                "set TORCHTAP_CACHE_DIR, to a path without them"
            )
    return ":".join(paths)


def preload_environment(preload: str, trace: str, options: Options) -> dict[str, str]:
    """The variables that src/adapter/libtorch/preload/preload.cpp reads."""
    others = os.environ.get("LD_PRELOAD", "")
    settings = {
        "OTHERS": others,
        "TRACE": os.path.abspath(trace),
        "VALUES": int(options.values),
        "INNER": int(options.inner),
        "REPLAYABLE": int(options.replayable),
        "MEMORY": int(options.memory),
        "MAX_BYTES": options.max_size or 0,
        "CAPTURE": "\n".join(options.capture),
        "CAPTURE_BYTES": options.capture_size,
    }
    return {
        "LD_PRELOAD": ":".join(filter(None, (others, preload))),
        **{f"TORCHTAP_PRELOAD_{name}": str(value) for name, value in settings.items()},
    }
