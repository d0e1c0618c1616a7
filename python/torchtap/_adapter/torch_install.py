"""The installed torch, as far as it can be known without importing it."""

import ast
import importlib.util
import platform
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from torchtap._errors import AdapterError

OLDEST = (2, 9)
NEWEST = (2, 16)
"""A later torch is not refused: its adapter's self-test decides."""
SUPPORTED = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
NEWEST_PYTHON = (3, 14)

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

    def public_version(self) -> str:
        """Without the part that names the build: "2.16.0" for "2.16.0+cu132"."""
        return self.version.partition("+")[0]

    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])

    def uses_cxx11_abi(self) -> bool:
        """Whether its std::string has libstdc++'s C++11 ABI, which shows in its symbol names."""
        return b"__cxx11" in (self.library_dir() / "libc10.so").read_bytes()

    def is_tested(self) -> bool:
        """False for a later release, a nightly, and a build for other hardware or by a vendor."""
        official = re.fullmatch(r"\d+\.\d+\.\d+(\+(cpu|cu\d+))?", self.version)
        return official is not None and self.release() <= NEWEST

    def require_new_enough(self) -> None:
        if self.release() < OLDEST:
            raise AdapterError(
                f"torch {self.version} is not supported, only {SUPPORTED} and later; upgrade torch"
            )


def read_install(root: Path) -> TorchInstall | None:
    """The torch package in the folder `root`, if that holds one."""
    try:
        statements = ast.parse((root / "version.py").read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return None
    constants = {
        target.id: statement.value.value
        for statement in statements
        if isinstance(statement, ast.Assign)
        and isinstance(statement.value, ast.Constant)
        and isinstance(statement.value.value, str)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }
    if "__version__" not in constants:
        return None
    return TorchInstall(root, constants["__version__"], constants.get("git_version", ""))


def require_supported_python() -> None:
    """The recorder reads CPython's frames, and relies on the GIL while it describes them."""
    if sys.platform != "linux":
        raise AdapterError(f"recording needs Linux, not {sys.platform}; only reading works here")
    name = f"{platform.python_implementation()} {platform.python_version()}"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise AdapterError(f"free-threaded {name} is not supported; use a build that has the GIL")
    if sys.implementation.name != "cpython" or sys.version_info[:2] > NEWEST_PYTHON:
        raise AdapterError(
            f"{name} is not supported, only CPython 3.10 to 3.{NEWEST_PYTHON[1]}; "
            "use one of those, or upgrade torchtap"
        )


def find_torch() -> TorchInstall:
    """The torch that `import torch` gives or would give. Raises if it cannot be recorded."""
    require_supported_python()
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise AdapterError(
            f"torch is not installed for {sys.executable}; install it with `pip install torch`"
        )
    install = read_install(Path(spec.origin).parent)
    if install is None:
        raise AdapterError(f"{spec.origin} is not a complete PyTorch; move it away or {_REINSTALL}")
    install.require_new_enough()
    return install


def require_loaded(install: TorchInstall, version: str, commit: str) -> None:
    """Raises if torch was replaced after its import, as its headers then match another version."""
    if (version, commit) != (install.version, install.commit):
        raise AdapterError(
            f"torch {version} is loaded, but {install.version} has since been installed over it; "
            "restart Python"
        )
