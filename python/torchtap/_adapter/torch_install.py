"""The installed torch, as far as it can be known without importing it."""

import ast
import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from torchtap._errors import AdapterError

OLDEST = (2, 9)
NEWEST = (2, 16)
SUPPORTED = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)

_REINSTALL = "reinstall torch"


@dataclass(frozen=True)
class TorchInstall:
    root: Path
    version: str
    commit: str

    def _locate(self, folder: str, name: str, remedy: str) -> Path:
        # conda's torch keeps its headers and libraries in the environment's own folders.
        for base in (self.root, *self.root.parents[3:4], Path(sys.prefix)):
            if (base / folder / name).is_file():
                return base / folder
        raise AdapterError(f"torch at {self.root} has no {folder}/{name}; {remedy}")

    def include_dir(self) -> Path:
        return self._locate("include", "ATen/record_function.h", f"{_REINSTALL} with its headers")

    def library_dir(self) -> Path:
        return self._locate("lib", "libtorch_cpu.so", _REINSTALL)

    def identity(self) -> str:
        """Differs between builds, even two of one commit."""
        size = (self.library_dir() / "libtorch_cpu.so").stat().st_size
        return f"{self.version} {self.commit} {size}"


def _read_constants(path: Path) -> dict[str, str]:
    return {
        target.id: statement.value.value
        for statement in ast.parse(path.read_bytes()).body
        if isinstance(statement, ast.Assign)
        and isinstance(statement.value, ast.Constant)
        and isinstance(statement.value.value, str)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }


def find_torch() -> TorchInstall:
    """The torch that `import torch` gives or would give. Raises unless it is a supported one."""
    if sys.platform != "linux":
        raise AdapterError(f"recording needs Linux, not {sys.platform}; only reading works here")
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise AdapterError(
            f"torch is not installed for {sys.executable}; "
            f"install a version from {SUPPORTED} with `pip install torch`"
        )
    root = Path(spec.origin).parent
    try:
        constants = _read_constants(root / "version.py")
    except (OSError, SyntaxError, ValueError):
        constants = {}
    if "__version__" not in constants:
        raise AdapterError(f"{spec.origin} is not a whole PyTorch; move it away or {_REINSTALL}")
    install = TorchInstall(root, constants["__version__"], constants.get("git_version", ""))

    release = tuple(int(part) for part in re.findall(r"\d+", install.version)[:2])
    if not OLDEST <= release <= NEWEST:
        remedy = "upgrade torch" if release < OLDEST else "upgrade torchtap or use one of those"
        raise AdapterError(f"torch {install.version} is not supported, only {SUPPORTED}; {remedy}")
    return install


def require_loaded(install: TorchInstall, version: str, commit: str) -> None:
    """Refuses headers that are not those of the torch in memory."""
    if (version, commit) != (install.version, install.commit):
        raise AdapterError(
            f"torch {version} is loaded, but {install.version} has since been installed over it; "
            "restart Python"
        )
