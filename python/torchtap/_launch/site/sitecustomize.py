"""Imported at start-up by every Python under `torchtap run`. Starts recording once torch loads.

It imports no module from disk, not even `__future__`, so a process that never imports torch pays
almost nothing. For the same reason it has its own import hook, and does not use _import_hook.py.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))
# Read now: the program may change its environment before it imports torch.
_SETTINGS = os.environ.get("TORCHTAP_RUN", "")


def _call(function: str) -> None:
    """Calls into torchtap._launch.inside, which may be installed for another Python only."""
    try:
        import importlib.util

        if "torchtap" not in sys.modules and importlib.util.find_spec("torchtap") is None:
            init = os.path.join(_PACKAGE, "__init__.py")
            spec = importlib.util.spec_from_file_location("torchtap", init)
            assert spec is not None
            assert spec.loader is not None
            sys.modules["torchtap"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["torchtap"])
        getattr(importlib.import_module("torchtap._launch.inside"), function)(_SETTINGS)
    except Exception as error:
        os.write(2, os.fsencode(f"torchtap: warning: process {os.getpid()}: {error}\n"))


class _TorchImportHook:
    """Lets the other finders find torch, and wraps its loader to start the recorder afterwards."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self._wrap_loader(spec)
                return spec
        return None

    def _wrap_loader(self, spec: "ModuleSpec") -> None:
        loader = spec.loader
        if loader is None:
            return
        execute = loader.exec_module

        def execute_then_record(module: "ModuleType") -> None:
            if module.__name__ != "torch":  # Some loaders serve many modules.
                return execute(module)
            loader.exec_module = execute  # type: ignore[method-assign]
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                _call("start")
            return None

        loader.exec_module = execute_then_record  # type: ignore[method-assign]


def _finish() -> None:
    first = _SETTINGS.startswith(f"{os.getpid()}:")
    # After an unhandled KeyboardInterrupt, Python kills itself with SIGINT. Evaluating a string,
    # which imports do, resets that flag and changes the exit status. So import nothing in that
    # case, and leave the exit message to the watcher.
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    if "torchtap._launch.inside" in sys.modules or (first and not interrupted):
        _call("finish")


def _install() -> None:
    import atexit

    # Registered before any of the program's handlers, so run after them all.
    atexit.register(_finish)
    if "torch" in sys.modules:
        _call("start")
    else:
        sys.meta_path.insert(0, _TorchImportHook())


def _run_shadowed_sitecustomize() -> None:
    """Runs the user's or the system's own sitecustomize, which this file shadows."""
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.path[:] = [entry for entry in sys.path if entry != _HERE]
if _SETTINGS:
    _install()
_run_shadowed_sitecustomize()
