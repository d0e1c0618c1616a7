"""Warns when code from torch.compile bypasses a handler or an override.

Inductor's fused kernels call no operator. While any scope is open, `CompiledFxGraph.__call__` is
therefore replaced by a wrapper that warns, and that tells overrides when to apply to the `out=`
overloads that Inductor calls. The original is restored when the last scope closes.
"""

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
_open_scopes = 0
_original_call: Callable[..., Any] | None = None


def _with_warning(run: Callable[..., Any]) -> Callable[..., Any]:
    from torchtap._intercept.library import load_interceptor

    interceptor = load_interceptor()

    @functools.wraps(run)
    def warn_and_run(*args: object, **kwargs: object) -> Any:
        warnings.warn(
            "code compiled by Inductor ran, and torchtap's handlers, overrides and precision modes "
            "did not apply to the operators that it fused or replaced; run it under "
            "torch.compiler.set_stance('force_eager') to reach them",
            InterceptWarning,
            stacklevel=1,
        )
        interceptor("count_inductor_run", +1)
        try:
            return run(*args, **kwargs)
        finally:
            interceptor("count_inductor_run", -1)

    return warn_and_run


def _update() -> None:
    global _original_call
    with _lock:
        graph = getattr(sys.modules.get(_MODULE), "CompiledFxGraph", None)
        if graph is None:
            return
        if _open_scopes and _original_call is None:
            _original_call, graph.__call__ = graph.__call__, _with_warning(graph.__call__)
        elif not _open_scopes and _original_call is not None:
            graph.__call__, _original_call = _original_call, None


@functools.cache
def _follow_import() -> None:
    when_imported(_MODULE, _update)


def warn_of_traced_graphs(op: str) -> None:
    """AOTAutograd's graphs hold only the operators below this override, so they never call it."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    if counters.get("aot_autograd", {}).get("total"):
        warnings.warn(
            f"this process has compiled code, to which the override of {op} does not apply, as "
            "torch.compile traces through composites, autograd and autocast; run it under "
            "torch.compiler.set_stance('force_eager') to reach its calls",
            InterceptWarning,
            stacklevel=1,
        )


def forget_traced_kernels() -> None:
    """While it traces, torch notes which kernel each operator and key resolve to. After the
    override of a composite has ended, such a note would cut gradients in code compiled later."""
    for op in tuple(sys.modules["torch._ops"].get_cached_ops()):
        op._dispatch_cache.clear()


def count_scope(change: int) -> None:
    """Call with +1 when a scope opens, and with -1 when it closes."""
    global _open_scopes
    _follow_import()
    with _lock:
        _open_scopes += change
        _update()
