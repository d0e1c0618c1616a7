"""How to start a Python process that imports torch for torchtap's own use."""

import os
import sys
import sysconfig
from pathlib import Path


def this_python() -> str:
    """In a program that embeds Python, sys.executable is that program."""
    standard = Path(sys.exec_prefix, "bin", f"python{sysconfig.get_python_version()}")
    embedded = not Path(sys.executable or "").name.startswith("python")
    return os.fspath(standard) if embedded and standard.is_file() else sys.executable


def environment(scratch: str) -> dict[str, str]:
    """Drops the user's job settings, which could switch a torch feature off or take a GPU."""
    dropped = ("TORCH", "PYTORCH", "OMPI_", "PMI", "SLURM_", "RANK", "PYTHONWARN", "PYTHONINSPECT")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(dropped)},
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "TORCHINDUCTOR_CACHE_DIR": scratch,
    }


def import_path() -> list[str]:
    """The standard library is first, because a module beside the user's script could shadow it."""
    return [sysconfig.get_path("stdlib"), *map(os.path.abspath, sys.path)]
