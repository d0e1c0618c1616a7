"""Warnings about what torch.compile's code does without calling a handler or an override."""

import functools
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from torchtap._errors import InterceptWarning
from torchtap._import_hook import when_imported

_MODULE = "torch._inductor.output_code"
_lock = threading.RLock()
_scopes = 0
_unwatched: Callable[..., Any] | None = None


def _watched(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def warn_and_run(*args: object, **kwargs: object) -> Any:
        warnings.warn(
            "code compiled by Inductor ran, and torchtap's handlers, overrides and precision modes "
            "did not apply to the operators that it fused; run it under "
            "torch.compiler.set_stance('force_eager') to reach them",
            InterceptWarning,
            stacklevel=1,
        )
        return run(*args, **kwargs)

    return warn_and_run


def _update() -> None:
    global _unwatched
    with _lock:
        graph = getattr(sys.modules.get(_MODULE), "CompiledFxGraph", None)
        if graph is None:
            return
        if _scopes and _unwatched is None:
            _unwatched, graph.__call__ = graph.__call__, _watched(graph.__call__)
        elif not _scopes and _unwatched is not None:
            graph.__call__, _unwatched = _unwatched, None


@functools.cache
def _follow_import() -> None:
    when_imported(_MODULE, _update)


def warn_of_traced_graphs(op: str) -> None:
    """For an override that AOTAutograd's graphs go around, as they hold what lies below it."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    if counters.get("aot_autograd", {}).get("total"):
        warnings.warn(
            f"this process has compiled code, to which the override of {op} does not apply, as "
            "torch.compile traces through composites, autograd and autocast; run it under "
            "torch.compiler.set_stance('force_eager') to reach its calls",
            InterceptWarning,
            stacklevel=1,
        )


def count_scope(change: int) -> None:
    """Inductor, whose fused kernels call no operator, is watched only while some scope is open."""
    global _scopes
    _follow_import()
    with _lock:
        _scopes += change
        _update()
