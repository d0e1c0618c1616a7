"""Runs a function when a module has been imported, without importing it."""

import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Loader:
    """Wraps a module's loader, and puts the original back before the module runs."""

    def __init__(self, spec: ModuleSpec, callback: Callable[[], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        try:
            self._callback()
        except Exception as error:  # A failure in torchtap must not break the program's import.
            message = f"torchtap could not attach to {self._spec.name}: {error!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class _Finder:
    """Stays in `sys.meta_path` forever: another thread may be iterating over that list."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # The import system calls finders under its global lock, which protects the flag.
        if name != self._name or self._searching or name in sys.modules:
            return None
        self._searching = True
        try:
            finders: list[Any] = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            found = (finder.find_spec(name, path, target) for finder in finders)
            spec = next(filter(None, found), None)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec, self._callback)
        return spec


def when_imported(name: str, callback: Callable[[], None]) -> None:
    """Call `callback` right after the module `name` has run, or now if it has already."""
    if sys.modules.get(name) is None:
        sys.meta_path.insert(0, _Finder(name, callback))
    else:
        importlib.import_module(name)  # waits for another thread that is still running it
        callback()
