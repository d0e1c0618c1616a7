"""The compiled interceptor, loaded into this process."""

import ctypes
import functools
from typing import Any

from torchtap._adapter.loading import import_torch, load_adapter
from torchtap._adapter.names import configure_origins
from torchtap._adapter.sources import INTERCEPTOR


class Interceptor:
    """Calls src/adapter/python/handlers/exports.cpp, which takes and returns Python objects."""

    def __init__(self) -> None:
        self._library = load_adapter(INTERCEPTOR, import_torch())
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
    return Interceptor()
