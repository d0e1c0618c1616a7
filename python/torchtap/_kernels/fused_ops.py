"""What the nodes of Inductor's graph tell of the program's operators, lines and modules."""

import ast
import itertools
import math
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

FusedOp = tuple[str, tuple[tuple[str, int], ...] | None, tuple[tuple[str, str], ...], int]
"""The operator; its frames outside torch, if known; the modules around it, each as the steps by
which the code reached it and as its class; and flags. Frames and modules are the innermost first.
It is a plain tuple, because it goes into caches that are read without torchtap."""

# The kFused flags of src/format/format.h.
_GIVEN_POSITIVE_INF, _GIVEN_NEGATIVE_INF, _GIVEN_NAN, _RANDOM = 1, 2, 4, 8

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
# As in `L['self']._modules['layers'][0].attn` and `getattr(L['self'].layers, '0')`.
_STEP = re.compile(r"""\[('[^']*'|"[^"]*"|\d+)\]|, ('[^']*')\)|\.(slice\([^)]*\)|[^.\[(,)]+)""")
_MAX_PATTERN_NODES = 64
_WRAPPERS = ("_modules", "_orig_mod")


def _path(source: str) -> str:
    steps = [
        attribute or str(ast.literal_eval(key or name))
        for key, name, attribute in _STEP.findall(source)
    ]
    return ".".join(s for s in steps if s not in _WRAPPERS and not s.startswith("slice("))


def _modules(meta: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    stack = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    return tuple(
        (_path(source), str(getattr(cls, "__name__", cls)).rpartition(".")[2])
        for source, cls in reversed(stack.values())
    )


def _frames(meta: dict[str, Any]) -> tuple[tuple[str, int], ...]:
    torch_folder = os.path.join(sys.modules["torch"].__path__[0], "")
    frames = reversed(_FRAME.findall(meta.get("stack_trace") or ""))
    return tuple((file, int(line)) for file, line in frames if not file.startswith(torch_folder))


def _located(node: Any) -> dict[str, Any]:
    """When Inductor rewrites a pattern, such as a scaled softmax, only the last of the new nodes
    keeps a line. The others flow into it."""
    reached = [node]
    for later in itertools.islice(reached, _MAX_PATTERN_NODES):
        if later.meta.get("stack_trace") or later.meta.get("nn_module_stack"):
            return dict(later.meta)
        reached.extend(later.users)
    return {}


def _name(operator: Any) -> str | None:
    return getattr(getattr(operator, "_schema", operator), "name", None)


def _flags(node: Any) -> int:
    # A constant can be a node of its own, which several kernels share.
    constants = [source for source in node.all_input_nodes if not source.all_input_nodes]
    numbers = [
        value
        for holder in (node, *constants)
        for value in (*holder.args, *holder.kwargs.values())
        if isinstance(value, float)
    ]
    return (
        _GIVEN_POSITIVE_INF * (math.inf in numbers)
        | _GIVEN_NEGATIVE_INF * (-math.inf in numbers)
        | _GIVEN_NAN * any(map(math.isnan, numbers))
        | _RANDOM * str(_name(node.target)).startswith("prims::inductor_rand")
    )


def fused_ops(nodes: Iterable[Any]) -> list[FusedOp]:
    """In the graph's order. An operator that is decomposed stands for its parts."""
    ops = []
    for node in sorted(nodes):
        name = _name(node.meta.get("original_aten") or node.target)
        name = name() if callable(name) else name  # A higher-order operator has no schema.
        if node.op == "call_function" and name is not None:
            meta = _located(node)
            ops.append((name, _frames(meta) if meta else None, _modules(meta), _flags(node)))
    return ops
