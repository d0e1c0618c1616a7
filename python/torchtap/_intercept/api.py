"""intercept, override and origin."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from torchtap._errors import Error, InterceptWarning
from torchtap._intercept.compiled import count_scope, forget_traced_kernels, warn_of_traced_graphs

if TYPE_CHECKING:
    from torchtap._intercept.library import Interceptor

# torch.compile traces through the kernels of these keys, so compiled code never calls them.
_TRACED_KEYS = ("Autograd", "Autocast", "ADInplaceOrView", "CompositeImplicit")
_loaded: "Interceptor | None" = None


def _interceptor() -> "Interceptor":
    global _loaded
    if _loaded is None:
        from torchtap._intercept.library import load_interceptor

        _loaded = load_interceptor()
    return _loaded


class _OriginTuple(NamedTuple):
    api: str | None
    module: str | None
    module_class: str | None
    file: str | None
    line: int | None
    function: str | None


class Origin(_OriginTuple):
    """Where an intercepted call comes from. A field is None if it is unknown or does not apply.

    It unpacks into six values. `phase` is only an attribute, as the later fields of `os.stat` are.
    """

    phase: str | None = None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, phase={self.phase!r})"


class Scope(contextlib.ContextDecorator):
    """A context manager or decorator. It is reusable and reentrant, and any thread may enter it."""

    def __init__(self, entry_point: str, *arguments: object) -> None:
        self._entry_point = entry_point
        self._arguments = arguments
        self._open: list[tuple[int, object]] = []
        self._lock = threading.Lock()

    def __enter__(self) -> "Scope":
        _interceptor().refresh_modules()
        scope = _interceptor()(self._entry_point, *self._arguments)
        with self._lock:
            self._open.append((threading.get_ident(), scope))
        count_scope(+1)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if not self._open:
                raise Error("the scope is left more often than it was entered; use it in `with`")
            own = [entry for entry in self._open if entry[0] == threading.get_ident()]
            entry = (own or self._open)[-1]
            self._open.remove(entry)
        _interceptor()("leave", entry[1])
        count_scope(-1)


class _TracedOverride(Scope):
    """An override that compiled code bypasses. It checks for such code on entry and again on exit,
    since code may be compiled before the scope or inside it."""

    def __init__(self, op: str, entry_point: str, *arguments: object) -> None:
        super().__init__(entry_point, *arguments)
        self._op = op

    def __enter__(self) -> Scope:
        warn_of_traced_graphs(self._op)
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        forget_traced_kernels()
        warn_of_traced_graphs(self._op)


def _require_callable(subject: str, function: object, signature: str) -> None:
    if not callable(function):
        raise TypeError(f"{subject}: {function!r} is not callable; give a function {signature}")


def _require_three_arguments(handler: Callable[..., Any]) -> None:
    """Checked in advance, because `x + y` would turn the TypeError into NotImplemented."""
    import inspect

    try:
        inspect.signature(handler, follow_wrapped=False).bind(None, (), {})
    except TypeError:
        raise TypeError(
            f"intercept: {handler!r} does not take (op, args, kwargs); give a function that does"
        ) from None


def _name_of(subject: str, op: Any) -> str:
    import torch

    if isinstance(op, torch._ops.OpOverload):
        return f"{op._schema.name}.{op._overloadname}"
    if isinstance(op, torch._ops.OpOverloadPacket):
        return str(op._qualified_op_name)
    if isinstance(op, torch.library.CustomOpDef):
        return str(op._qualname)
    if isinstance(op, str):
        return op
    raise TypeError(
        f"{subject}: {op!r} is not an operator; give a name such as 'aten::mm' or torch.ops.aten.mm"
    )


def intercept(handler: Callable[..., Any], ops: object = None) -> Scope:
    """Sends this thread's operator calls to `handler(op, args, kwargs)`, which returns the result.

    The handler can run the call with `op(*args, **kwargs)`, or return NotImplemented to let it run
    unchanged. `ops` chooses the operators: a name, a shell pattern, a `torch.ops` object or a list
    of those. Calls of other operators never enter Python.
    """
    _require_callable("intercept", handler, "handler(op, args, kwargs)")
    with contextlib.suppress(ValueError):  # A built-in may have no signature.
        _require_three_arguments(handler)
    names = ["*"]
    if ops is not None:
        import torch

        single = isinstance(ops, str | torch._ops.OpOverloadPacket)
        chosen = ops if isinstance(ops, Iterable) and not single else [ops]
        names = [_name_of("intercept", op) for op in chosen]
    mode = _interceptor()("make_mode", handler, names)
    for name in names:
        if _interceptor()("names_only_composites", name):
            warnings.warn(
                f"intercept: {name} is decomposed before it reaches a kernel, so the handler will "
                "not see it; name the operators that torchtap.log() shows, or override it",
                InterceptWarning,
                stacklevel=2,
            )
    return Scope("enter_mode", mode)


def override(op: object, fn: Callable[..., Any], key: object = "CPU") -> Scope:
    """Replaces one operator's kernel for `key`, in all threads, by `fn(original, *args, **kwargs)`.

    Returning NotImplemented runs the original. `original.redispatch(keys, *args, **kwargs)` runs
    the kernel of other dispatch keys, such as some of `original.keys`. With
    `torch.library.fallthrough_kernel` as `fn`, calls skip `key`.
    """
    _require_callable("override", fn, "fn(original, *args, **kwargs)")
    name = _name_of("override", op)
    name = _interceptor()("operator_name", name)
    key_name = str(getattr(key, "name", key))
    number = _interceptor()("dispatch_key", key_name)
    if number is None:
        raise ValueError(
            f"override: {key!r} is not a dispatch key; try 'CPU', 'CUDA' or 'AutogradCPU'"
        )
    import torch

    skips = fn is torch.library.fallthrough_kernel
    entry = ("enter_fallthrough", name, number) if skips else ("enter_override", fn, name, number)
    overload = name if "." in name else f"{name}.default"
    if key_name.startswith(_TRACED_KEYS) or _interceptor()("names_only_composites", overload):
        return _TracedOverride(name, *entry)
    return Scope(*entry)


def origin() -> Origin:
    """The API function, module, line and phase of the call that the current handler is handling."""
    fields = None if _loaded is None else _loaded("origin")
    if fields is None:
        raise Error(
            "origin: no call is being handled; call it in a handler of intercept or override"
        )
    found = Origin(*fields[:-1])
    found.phase = fields[-1]
    return found
