"""Tries an operator's decomposition by running it on meta tensors shaped like a recorded call's."""

import json
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

Lacks = Callable[[str, str], bool]


def _rebuild(value: Any, tensors: dict[int, Any]) -> Any:
    """Rebuilds an argument from its form in a JSON call object."""
    if isinstance(value, list):
        return [_rebuild(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "device":
        return torch.device("meta")
    if kind == "float":
        return float(content)
    if kind == "complex":
        return complex(*_rebuild(content, tensors))
    if kind == "opaque":
        return None
    return _torch_constant(content)


def _torch_constant(name: str) -> Any:
    constant = vars(torch)[name]
    if not isinstance(constant, torch.dtype | torch.layout | torch.memory_format):
        raise TypeError(f"torch.{name} is not a dtype, layout or memory format")
    return constant


def _meta_tensor(info: dict[str, Any]) -> Any:
    dtype = _torch_constant(info["dtype"])
    return torch.empty_strided(info["shape"], info["strides"], dtype=dtype, device="meta")


class _Expansion(TorchDispatchMode):  # type: ignore[misc]
    """Recursively decomposes the operators that a backend lacks, and collects those it cannot."""

    def __init__(self, lacks: Lacks) -> None:
        super().__init__()
        self._lacks = lacks
        self._expanding: list[Any] = []
        self.lacking: set[str] = set()

    def expand(self, op: Any, args: Any, kwargs: Any) -> Any:
        # A `prims` operator is run as its aten implementation.
        decompose = decomposition_table.get(op) or getattr(op, "impl_aten", op.decompose)
        result = NotImplemented
        if op not in self._expanding:
            self._expanding.append(op)
            try:
                with self:
                    result = decompose(*args, **kwargs)
            finally:
                self._expanding.pop()
        if result is not NotImplemented:
            return result
        self.lacking.add(op.name())
        return op(*args, **kwargs)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prims" or self._lacks(op._schema.name, op._overloadname):
            return self.expand(op, args, kwargs)
        return op(*args, **kwargs)


def missing_in_decomposition(calls: list[str], lacks: Lacks) -> list[str] | None:
    """The operators that a backend lacks in the decomposition of one operator's `calls`.

    Returns None if the decomposition does not run on meta tensors.
    """
    expansion = _Expansion(lacks)
    for call in map(json.loads, calls):
        try:
            with warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("ignore")
                namespace, name = call["op"].split("::")
                op = getattr(getattr(getattr(torch.ops, namespace), name), call["overload"])
                tensors = {info["id"]: _meta_tensor(info) for info in call["inputs"]}
                kwargs = {key: _rebuild(value, tensors) for key, value in call["kwargs"].items()}
                expansion.expand(op, _rebuild(call["args"], tensors), kwargs)
        except Exception:
            # A decomposition that reads values raises on meta tensors. The operators found before
            # that are still missing.
            return sorted(expansion.lacking) or None
    return sorted(expansion.lacking)
