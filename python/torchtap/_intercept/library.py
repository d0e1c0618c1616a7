"""The compiled interceptor, loaded into this process."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

from torchtap._adapter.cache import ensure_adapter
from torchtap._adapter.names import configure_origins
from torchtap._adapter.sources import INTERCEPTOR
from torchtap._adapter.torch_install import find_torch, require_loaded
from torchtap._errors import AdapterError


class Interceptor:
    """Calls the entry points of src/adapter/python/handlers/exports.cpp, which take and give Python objects."""

    def __init__(self, path: Path) -> None:
        try:
            self._library = ctypes.PyDLL(os.fspath(path))
        except OSError as error:
            raise AdapterError(
                f"cannot load the interceptor: {error}; delete {path.parent} to rebuild it, with "
                "CXX set to a compiler of this environment"
            ) from None
        configure_origins(self._library)

    def __call__(self, name: str, *arguments: object) -> Any:
        function = getattr(self._library, f"torchtap_{name}")
        function.restype = ctypes.py_object
        return function(*map(ctypes.py_object, arguments))

    def refresh_modules(self) -> None:
        self._library.torchtap_refresh_modules()


@functools.cache
def load_interceptor() -> Interceptor:
    """Imports torch, and builds the library if this is its first use."""
    install = find_torch()
    import torch.version

    require_loaded(install, torch.version.__version__, torch.version.git_version)
    return Interceptor(ensure_adapter(INTERCEPTOR, install))
