"""Rebuilds the operator and the arguments of a JSON call object."""

from collections.abc import Callable
from typing import Any

import torch

Json = dict[str, Any]


def torch_constant(name: str) -> Any:
    constant = vars(torch)[name]
    if not isinstance(constant, torch.dtype | torch.layout | torch.memory_format):
        raise TypeError(f"torch.{name} is not a dtype, layout or memory format")
    return constant


def operator_of(call: Json) -> Any:
    namespace, name = call["op"].split("::")
    return getattr(getattr(getattr(torch.ops, namespace), name), call["overload"])


def arguments_of(
    call: Json, tensors: dict[int, Any], place: Callable[[str], Any]
) -> tuple[list[Any], Json]:
    """`tensors` has the call's tensors by id. `place` gives the device for a recorded one."""

    def rebuild(value: Any) -> Any:
        if isinstance(value, list):
            return [rebuild(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "tensor":
            return tensors[content]
        if kind == "device":
            return place(content)
        if kind == "float":
            return float(content)
        if kind == "complex":
            return complex(*rebuild(content))
        if kind == "opaque":
            return None
        return torch_constant(content)

    return rebuild(call["args"]), {key: rebuild(value) for key, value in call["kwargs"].items()}
