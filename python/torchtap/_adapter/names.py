"""Two tables of names: torch's public functions, and the private names that the adapter uses.

The public names become the `api` of a call. A Python function is recognised by its code object on
the stack. A built-in function has no frame, so it is recognised by the operator of the same name.
"""

import collections
import ctypes
import operator
import os
import site
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import torchtap

TorchNames = dict[str, list[str]]
"""The table of src/adapter/compat/torch_names.h, by role, such as "op.indexes"."""


def read_table(function: Any) -> dict[str, list[str]]:
    """Calls a C function that returns lines of KEY, a tab and TEXT."""
    function.restype = ctypes.c_char_p
    table: dict[str, list[str]] = {}
    for line in function().decode(errors="replace").split("\n")[:-1]:
        key, _, text = line.partition("\t")
        table.setdefault(key, []).append(text)
    return table


def read_names(library: ctypes.CDLL) -> TorchNames:
    return read_table(library.torchtap_torch_names)


def _public_callables(torch: Any) -> Iterator[tuple[str, Any]]:
    """In the order of `torch.overrides.resolve_name`, where a function's last name wins."""
    spaces = [
        ("torch.nn.utils", torch.nn.utils, torch.nn.utils.__all__),
        ("torch.autograd", torch.autograd, ("backward", "grad")),
        ("torch.autograd.Function", torch.autograd.Function, ("apply",)),
        ("torch", torch, torch.__all__),
        ("torch.functional", torch.functional, torch.functional.__all__),
    ]
    for path in ("nn.functional", "nn.init", "Tensor", "linalg", "fft", "special"):
        space = operator.attrgetter(path)(torch)
        spaces.append((f"torch.{path}", space, dir(space)))
    for prefix, space, names in spaces:
        for name in names:
            if name.startswith("_") and not (space is torch.Tensor and name.endswith("__")):
                continue
            # getattr on a module can trigger a lazy import or a deprecation warning.
            is_module = isinstance(space, types.ModuleType)
            yield f"{prefix}.{name}", vars(space).get(name) if is_module else getattr(space, name)


def _bodies(function: Any, names: TorchNames) -> list[types.CodeType]:
    """The code that runs for a Python function, without wrappers that many functions share."""
    function = getattr(function, "__func__", function)
    while isinstance(function, types.FunctionType) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, types.FunctionType):
        return []
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if bodies := [cells[name] for name in names["python.dispatched_body"] if name in cells]:
        return [code for body in bodies for code in _bodies(body.cell_contents, names)]
    return [function.__code__]


def library_folders() -> tuple[str, ...]:
    """Where the standard library, installed packages and their commands are, each with a slash."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple(
        {os.path.join(f, "") for folder in folders for f in (folder, os.path.realpath(folder))}
    )


def configure_origins(library: ctypes.PyDLL) -> None:
    """Passes the facts that origins need to src/adapter/python/frames/loaded_torch.cpp."""
    import torch

    names = read_names(library)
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
            by_code.update(dict.fromkeys(_bodies(value, names), name))
            methods.setdefault(f"aten::{name.rpartition('.')[2]}", name)
    by_operator = {op: by_identity[functions[0]] for op, functions in builtins.items()}
    # These override the rest: Tensor.index is a method of first-class dimensions, not `x[i]`.
    special_cases = {
        **dict.fromkeys(names["op.indexes"], "torch.Tensor.__getitem__"),
        **dict.fromkeys(names["op.wraps_data"], "torch.tensor"),
    }
    settings = (
        os.path.join(os.path.dirname(torch.__file__), ""),
        os.path.join(os.path.dirname(torchtap.__file__), ""),
        library_folders(),
        torch.nn.Module,
        torch.nn.Sequential,
        getattr(torch.nn.Module, names["python.module_call"][0]).__code__,
        by_code,
        {**methods, **by_operator, **special_cases},
    )
    library.torchtap_configure(ctypes.py_object(settings))


def watch_program(library: ctypes.PyDLL) -> None:
    """Passes what src/adapter/python/program/watch.cpp needs from torch."""
    import torch

    native: Any = torch._C
    tensor_methods = vars(native.TensorBase)
    functions = {
        **{name: tensor_methods[name] for name in ("numpy", "untyped_storage", "data_ptr")},
        "resize_": vars(native.StorageBase)["resize_"],
        "apply": vars(native._FunctionBase)["apply"],
        "run_backward": vars(native._ImperativeEngine)["run_backward"],
        "to_dlpack": native._to_dlpack,
        "to_dlpack_versioned": native._to_dlpack_versioned,
        "replay": getattr(vars(native._CUDAGraph).get("replay"), "__func__", None),
        "log_usage": native._log_api_usage_once,
    }
    settings = (native.TensorBase, torch.optim.Optimizer, vars(native._functions), functions)
    library.torchtap_watch_program(ctypes.py_object(settings))
