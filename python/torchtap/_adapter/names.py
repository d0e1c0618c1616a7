"""The names of torch's public functions, for the `api` of a call."""

import collections
import os
import types
from collections.abc import Iterator
from typing import Any

import torchtap

# Operators that only indexing and construction call.
_UNNAMED = {
    "aten::slice": "torch.Tensor.__getitem__",
    "aten::index": "torch.Tensor.__getitem__",
    "aten::lift_fresh": "torch.tensor",
}


def _public_callables(torch: Any) -> Iterator[tuple[str, Any]]:
    """In the order of `torch.overrides.resolve_name`, where the last name of a function wins."""
    spaces = (
        ("torch.nn.utils", torch.nn.utils, torch.nn.utils.__all__),
        ("torch.autograd", torch.autograd, ("backward", "grad")),
        ("torch.autograd.Function", torch.autograd.Function, ("apply",)),
        ("torch", torch, torch.__all__),
        ("torch.functional", torch.functional, torch.functional.__all__),
        *(
            (space.__name__ if space is not torch.Tensor else "torch.Tensor", space, dir(space))
            for space in (
                torch.nn.functional,
                torch.nn.init,
                torch.Tensor,
                torch.linalg,
                torch.fft,
                torch.special,
            )
        ),
    )
    for prefix, space, names in spaces:
        for name in names:
            if name.startswith("_") and not (space is torch.Tensor and name.endswith("__")):
                continue
            # Not getattr for a module: that can import or warn.
            is_module = isinstance(space, types.ModuleType)
            yield f"{prefix}.{name}", vars(space).get(name) if is_module else getattr(space, name)


def _bodies(function: Any) -> list[types.CodeType]:
    """The code that runs for a Python function, less the wrappers that many share."""
    function = getattr(function, "__func__", function)
    while isinstance(function, types.FunctionType) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, types.FunctionType):
        return []
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if "if_false" in cells:  # Pooling and `unique` choose a body by a flag.
        return [
            code for name in ("if_false", "if_true") for code in _bodies(cells[name].cell_contents)
        ]
    return [function.__code__]


def settings_for(torch: Any) -> tuple[object, ...]:
    """What src/origin/torch_names.cpp takes."""
    by_code: dict[types.CodeType, str] = {}
    by_identity: dict[int, str] = {}
    builtins = collections.defaultdict(list)
    methods = {}
    for name, value in _public_callables(torch):
        if isinstance(value, types.BuiltinFunctionType):
            by_identity[id(value)] = name
            builtins[f"aten::{value.__name__}"].append(id(value))
        elif isinstance(value, types.MethodDescriptorType):
            methods[f"aten::{value.__name__}"] = name
        elif isinstance(value, types.FunctionType | types.MethodType):
            by_code.update(dict.fromkeys(_bodies(value), name))
            methods.setdefault(f"aten::{name.rpartition('.')[2]}", name)
    by_operator = {op: by_identity[functions[0]] for op, functions in builtins.items()}
    return (
        os.path.join(os.path.dirname(torch.__file__), ""),
        os.path.join(os.path.dirname(torchtap.__file__), ""),
        torch.nn.Module,
        torch.nn.Sequential,
        torch.nn.Module._wrapped_call_impl.__code__,
        by_code,
        {**_UNNAMED, **methods, **by_operator},
    )
