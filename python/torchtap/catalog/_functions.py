"""The Python functions of the installed torch, as the `function` records of a snapshot.

A tracer must wrap the functions that `torch.overrides` lists, and a few kinds that it omits. No
function is called to find its operators: a C function maps to the operator of the same name, and a
Python function to the operators that its bytecode refers to, directly or through other functions.
"""

import contextlib
import dis
import importlib
import importlib.util
import inspect
import operator
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch.overrides

from torchtap.catalog._live import record

_NAMESPACES = (
    "torch",
    "torch.Tensor",
    "torch.fft",
    "torch.functional",
    "torch.linalg",
    "torch.nn.functional",
    "torch.nn.init",
    "torch.special",
)
_VISION = "torchvision.ops"

# The operators behind special methods such as `__add__`, and so `__radd__` and `__iadd__`.
_SAME_NAME = "abs add div eq ge gt le lt matmul mul ne neg pow sub"
_DUNDER_OPS = {name: name for name in _SAME_NAME.split()} | {
    "bool": "is_nonzero",
    "float": "item",
    "floordiv": "floor_divide",
    "int": "item",
    "invert": "bitwise_not",
    "mod": "remainder",
    "pos": "positive",
    "truediv": "div",
}
_CASTS = "bfloat16 bool byte cdouble cfloat char cpu cuda double float half int long short xpu"

# Helpers that forward a call to `__torch_function__`, or check or look up arguments.
_HELPER_NAMES = re.compile(r"(handle|has)_torch_function\w*|_?get_\w+|_?(check|verify)\w*")


def _find_scope(name: str) -> Any:
    """A module of torch or torchvision, or a class in one. None for any other name."""
    parts = name.split(".")
    if parts[0] not in ("torch", "torchvision") or any(p.startswith("__") for p in parts):
        return None
    try:
        scope = importlib.import_module(parts[0])
        for depth, part in enumerate(parts[1:], 2):
            # `torch._lobpcg.lobpcg` is a function, and `torch.functional` a module.
            member = sys.modules.get(".".join(parts[:depth])) or getattr(scope, part, None)
            scope = member or importlib.import_module(".".join(parts[:depth]))
    except Exception:
        # The caller then reports the namespace's functions as absent.
        return None
    return scope if inspect.ismodule(scope) or inspect.isclass(scope) else None


def _routines(scope: Any) -> dict[str, Any]:
    if inspect.isclass(scope):
        members = {name: getattr(scope, name, None) for name in dir(scope)}
    else:
        # dir() also has the deprecated names that warn or import when they are accessed.
        members = dict(vars(scope))
    return {name: value for name, value in members.items() if inspect.isroutine(value)}


def _is_operator_method(name: str) -> bool:
    """`__add__`, `__radd__`, `__iadd__`, `__contains__` and so on."""
    word = re.fullmatch(r"__(\w+)__", name)
    if word is None:
        return False
    forms = (name, f"__{word[1][1:]}__") if word[1][0] in "ri" else (name,)
    return any(inspect.isbuiltin(vars(operator).get(form)) for form in forms)


def _is_builtin(routine: Any) -> bool:
    return inspect.isbuiltin(routine) or inspect.ismethoddescriptor(routine)


def _is_removed(routine: Any) -> bool:
    """Whether this is the stub of a removed function, which only says what replaces it."""
    if not inspect.isfunction(routine):
        return False
    return any(
        n.endswith("_linalg_utils") for n in (routine.__module__ or "", *routine.__code__.co_names)
    )


def _overridable() -> set[Any]:
    functions = torch.overrides.get_overridable_functions().values()
    return {f for group in functions for f in group} | set(torch.overrides.get_testing_overrides())


def _defining_modules(overridable: set[Any]) -> set[str]:
    """The modules that define overridable functions, and their packages: callers use both."""
    functions = (f for f in overridable if inspect.isfunction(f) and f.__qualname__ == f.__name__)
    modules = {f.__module__ for f in functions} - {"torch._tensor"}
    return modules | {name.rpartition(".")[0] or name for name in modules}


def _is_unlisted_but_needed(namespace: str, name: str, routine: Any) -> bool:
    """Whether a function computes on tensors although `torch.overrides` does not list it."""
    module = getattr(routine, "__module__", None) or ""
    documented = not name.startswith("_") and bool(routine.__doc__)
    if namespace == "torch.Tensor":
        return _is_operator_method(name) or _is_removed(routine)
    if namespace == "torch":
        return (documented and name.endswith("_like")) or (name[0] != "_" and _is_removed(routine))
    if namespace == "torch.nn.functional":
        is_own = module == namespace or _is_builtin(routine)
        return documented and is_own and not _HELPER_NAMES.fullmatch(name)
    return namespace == _VISION and documented and module.startswith("torchvision.")


def _to_wrap(namespace: str, routines: dict[str, Any], overridable: set[Any]) -> set[str]:
    names = {
        name
        for name, routine in routines.items()
        if routine in overridable or _is_unlisted_but_needed(namespace, name, routine)
    }
    # An alias can be a separate object, recognisable only by its `__name__`.
    return names | {name for name, f in routines.items() if getattr(f, "__name__", "") in names}


def _referenced(function: types.FunctionType) -> Iterator[Any]:
    """The objects that a function's bytecode names, taking its first argument to be a tensor."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    first = code.co_varnames[0] if code.co_argcount else None
    current: Any = None
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        if kind in ("LOAD_ATTR", "LOAD_METHOD") and current is not None:
            reachable = inspect.ismodule(current) or inspect.isclass(current)
            if reachable or isinstance(current, torch._ops._OpNamespace):
                current = getattr(current, name, None)
                continue
        if current is not None and kind != "EXTENDED_ARG":
            yield current
            current = None
        if kind == "LOAD_GLOBAL":
            current = function.__globals__.get(name)
        elif kind == "LOAD_DEREF" and name in cells:
            with contextlib.suppress(ValueError):  # An empty cell.
                current = cells[name].cell_contents
        elif "LOAD_FAST" in kind and (name[-1] if isinstance(name, tuple) else name) == first:
            current = torch.Tensor


class _OperatorFinder:
    """Finds the operators behind a routine without calling it."""

    def __init__(self) -> None:
        self._defined = {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}

    def of(self, namespace: str, name: str, routine: Any) -> list[str]:
        if name.startswith("__") and name.endswith("__"):
            return sorted(self._of_dunder(name[2:-2]))
        if namespace == "torch.Tensor" and name in _CASTS.split():
            return ["aten::to"]
        return sorted(self._of(routine, set()))

    def _named(self, name: str) -> set[str]:
        return {f"aten::{name}"} & self._defined

    def _of_dunder(self, word: str) -> set[str]:
        if word in _DUNDER_OPS:
            return self._named(_DUNDER_OPS[word])
        if word[:1] == "i" and word[1:] in _DUNDER_OPS:
            return self._named(f"{_DUNDER_OPS[word[1:]]}_")
        # The other reflected methods make several calls, or call a different operator.
        if word in ("radd", "rmul", "rmatmul", "rpow", "rmod", "rfloordiv"):
            return self._named(_DUNDER_OPS[word[1:]])
        return self._named("rsub" if word == "rsub" else f"__{word}__")

    def _of(self, routine: Any, seen: set[Any]) -> set[str]:
        if isinstance(routine, torch._ops.OpOverloadPacket):
            return {routine._qualified_op_name} & self._defined
        if _is_builtin(routine):
            owner = getattr(routine, "__objclass__", routine)
            from_torch = (getattr(owner, "__module__", None) or "torch").startswith("torch")
            return self._named(getattr(routine, "__name__", "")) if from_torch else set()
        if not inspect.isfunction(routine) or routine in seen:
            return set()
        module = routine.__module__ or ""
        if not module.startswith("torch") or _HELPER_NAMES.fullmatch(routine.__name__):
            return set()
        seen.add(routine)
        found = set().union(*(self._of(other, seen) for other in _referenced(routine)))
        return {name for name in found if self._returns_tensors(name)}

    @staticmethod
    def _returns_tensors(name: str) -> bool:
        """False for operators such as `size`, which wrappers use only to check their arguments."""
        schemas = torch._C._jit_get_schemas_for_operator(name)
        return any("Tensor" in str(result.type) for schema in schemas for result in schema.returns)


def function_records(more_namespaces: Iterable[str], warn: Callable[[str], None]) -> str:
    """Every routine of the namespaces that a tracer patches, and of `more_namespaces`."""
    names = {*_NAMESPACES, *more_namespaces}
    if importlib.util.find_spec("torchvision") is not None:
        try:
            importlib.import_module(_VISION)
            names.add(_VISION)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            warn(
                f"{_VISION} is left out because its import failed ({cause}); reinstall torchvision"
            )
            names = {name for name in names if not name.startswith("torchvision")}

    records = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        overridable = _overridable()
        patched = {*_NAMESPACES, *_defining_modules(overridable)} | (names & {_VISION})
        scopes = {name: _find_scope(name) for name in sorted(names | patched)}
        finder = _OperatorFinder()
        for namespace, scope in scopes.items():
            routines = _routines(scope) if scope else {}
            wrapped = _to_wrap(namespace, routines, overridable) if namespace in patched else set()
            for name, routine in sorted(routines.items()):
                wrap = "wrap" if name in wrapped else ""
                operators = ",".join(finder.of(namespace, name, routine))
                records.append(record("function", namespace, name, wrap, operators))
    return "".join(records)
