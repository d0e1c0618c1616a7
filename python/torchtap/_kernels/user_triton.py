"""A user's own Triton kernels, launched outside compiled code."""

import ast
import contextlib
import functools
import inspect
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from torchtap._import_hook import when_imported
from torchtap._kernels.hooks import Parameter, Signature, Use, Wrap, never_raising

_LOSS = "Triton kernels are not recorded"
# The outermost of these is the call, so that an autotuner's trials are neither recorded nor slowed.
_LAUNCHERS = (
    ("jit", "JITFunction"),
    ("autotuner", "Autotuner"),
    ("interpreter", "InterpretedFunction"),
)


def _is_load(call: ast.Call) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] in ("load", "gather")


def _pointers_in(expression: ast.AST) -> set[str]:
    """The names that can make it a pointer. What is loaded through a pointer is none."""
    if isinstance(expression, ast.Name):
        return {expression.id}
    if isinstance(expression, ast.Call) and _is_load(expression):
        return set()
    if isinstance(expression, ast.Attribute) and expression.attr == "dtype":
        return set()
    return {name for child in ast.iter_child_nodes(expression) for name in _pointers_in(child)}


def _written_through(
    call: ast.Call, scope: dict[str, Any], callers: tuple[Any, ...]
) -> list[ast.AST]:
    *owner, name = ast.unparse(call.func).split(".")
    callee = scope.get(owner[0] if owner else name)
    if name in ("store", "scatter") or name.startswith("atomic_"):
        # `tl.store(pointer, value)` or `descriptor.store(offsets, value)`.
        pointer = [*call.args[:1], *(word.value for word in call.keywords if word.arg == "pointer")]
        return [call.func, *pointer] if callee is not None else [call.func]
    for attribute in [*owner[1:], name] if owner else ():
        callee = getattr(callee, attribute, None)
    if not hasattr(callee, "fn") or _function_of(callee) in callers:
        return []
    written = _written_parameters(_function_of(callee), callers)
    passed = zip(inspect.signature(_function_of(callee)).parameters, call.args, strict=False)
    named = ((word.arg, word.value) for word in call.keywords)
    return [value for parameter, value in (*passed, *named) if parameter in written]


def _written_parameters(function: Any, callers: tuple[Any, ...] = ()) -> set[str]:
    """All names from which a pointer can be computed that is stored through."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    written = {
        name
        for call in nodes
        if isinstance(call, ast.Call)
        for pointer in _written_through(call, scope, (*callers, function))
        for name in _pointers_in(pointer)
    }
    assignments = [
        (_pointers_in(target), _pointers_in(node.value))
        for node in nodes
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    while more := {n for to, of in assignments if to & written for n in of} - written:
        written |= more
    return written


def _function_of(kernel: Any) -> Any:
    while hasattr(kernel, "fn"):
        kernel = kernel.fn
    return kernel


@contextlib.contextmanager
def _hidden_from_dynamo() -> Iterator[None]:
    set_eval_frame = sys.modules["torch._C"]._dynamo.eval_frame.set_eval_frame
    before = set_eval_frame(None)
    try:
        yield
    finally:
        set_eval_frame(before)


def describe_kernel(kernel: Any) -> Signature | None:
    with never_raising(_LOSS), _hidden_from_dynamo():
        function = _function_of(kernel)
        names = list(inspect.signature(function).parameters)
        try:
            written = _written_parameters(function)
        except OSError:  # Its source is gone.
            written = set(names)
        parameters = [
            Parameter(name, position, Use.MUTATED if name in written else Use.READ)
            for position, name in enumerate(names)
        ]
        return Signature(f"triton::{function.__name__}", tuple(parameters), False)
    return None


def _wrap_launcher(wrap: Wrap, module: str, name: str) -> None:
    with never_raising(_LOSS):
        launcher = getattr(sys.modules[module], name)
        # The interpreter of Triton 3.5 has no such method, and is imported even if unused.
        if name == "InterpretedFunction" and not hasattr(launcher, "run"):
            return
        launcher.run = wrap(launcher.run, describe_kernel, True)


def watch_triton(wrap: Wrap) -> None:
    for file, name in _LAUNCHERS:
        module = f"triton.runtime.{file}"
        when_imported(module, functools.partial(_wrap_launcher, wrap, module, name))
