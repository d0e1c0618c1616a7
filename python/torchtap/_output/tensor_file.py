"""Writing one tensor to a .safetensors or .npy file."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchtap._errors import Error
from torchtap._reading.listing import Warn

if TYPE_CHECKING:
    import torch

_WRITERS = {".safetensors": "safetensors.torch", ".npy": "numpy"}


def find_writer(path: Path, *, force: bool) -> Any:
    """The library that writes this kind of file. Raises before any time is spent on the tensor."""
    if (name := _WRITERS.get(path.suffix.lower())) is None:
        raise Error(f"{os.fspath(path)!r} has no known format; end it in .safetensors or .npy")
    if os.path.lexists(path) and not force:
        raise Error(f"{os.fspath(path)!r} exists; use --force to replace it")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise Error(
            f"this needs {package} ({error}); install it with `pip install {package}`"
        ) from None


def write_tensor(writer: Any, path: Path, name: str, tensor: torch.Tensor, warn: Warn) -> None:
    try:
        if writer.__name__ == "numpy":
            array = _to_numpy(tensor, warn)
            with path.open("wb") as file:
                writer.save(file, array, allow_pickle=False)
        else:
            content = writer.save({name: tensor})
            path.write_bytes(content)
    except OSError as error:
        raise Error(
            f"cannot write {os.fspath(path)!r}: {error.strerror}; choose another path"
        ) from None
    except (KeyError, ValueError):
        raise Error(f"safetensors cannot hold {tensor.dtype}; write a .npy file") from None


def _to_numpy(tensor: torch.Tensor, warn: Warn) -> Any:
    try:
        return tensor.numpy()
    except TypeError:
        wide = tensor.cfloat() if tensor.is_complex() else tensor.float()
        warn(f"NumPy has no {tensor.dtype}, so the file holds the same values as {wide.dtype}")
        return wide.numpy()
