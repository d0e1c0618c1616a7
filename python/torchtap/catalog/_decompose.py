"""Tries decompositions as a model converter applies them: one after another, on meta tensors."""

import json
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchtap.catalog._arguments import arguments_of, operator_of, torch_constant

# It takes a name, an overload, and the parameter and the dtype of each tensor.
Lacks = Callable[[str, str, list[tuple[str, str]]], bool]


def _meta_tensor(info: dict[str, Any]) -> Any:
    dtype = torch_constant(info["dtype"])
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
        names = (parameter.name for parameter in op._schema.arguments)
        dtypes = [
            (name, str(leaf.dtype).removeprefix("torch."))
            for name, value in (dict(zip(names, args, strict=False)) | kwargs).items()
            for leaf in tree_leaves(value)
            if isinstance(leaf, torch.Tensor)
        ]
        if op.namespace == "prims" or self._lacks(op._schema.name, op._overloadname, dtypes):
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
                tensors = {info["id"]: _meta_tensor(info) for info in call["inputs"]}
                args, kwargs = arguments_of(call, tensors, lambda _: torch.device("meta"))
                expansion.expand(operator_of(call), args, kwargs)
        except Exception:
            # A decomposition that reads values raises on meta tensors. The operators found before
            # that are still missing.
            return sorted(expansion.lacking) or None
    return sorted(expansion.lacking)
