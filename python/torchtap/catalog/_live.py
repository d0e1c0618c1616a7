"""Describes the installed torch as snapshot records, which src/core/catalog/snapshot.h defines.

The facts come from three sources: the live dispatcher (through the catalog adapter), torchgen's
YAML files, and torch's Python tables of decompositions and custom operators.
"""

import ctypes
import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from torchtap._adapter import loading
from torchtap._adapter.sources import CATALOG
from torchtap._errors import AdapterError
from torchtap.catalog import _yaml
from torchtap.catalog._errors import CatalogError


def record(*fields: str) -> str:
    return "\t".join(fields) + "\n"


def _import_from(folder: str, module: str) -> ModuleType:
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(module)
    finally:
        sys.path.remove(folder)


def _import_file(path: Path) -> None:
    found = getattr(_import_from(os.fspath(path.parent), path.stem), "__file__", None)
    if found is None or not path.samefile(found):
        raise ImportError(f"another module is already called {path.stem}")


def import_library(name: str) -> None:
    """Imports a module or a Python file, or loads a shared library."""
    try:
        if re.search(r"\.so(\.\d+)*$", name) and os.path.isfile(name):
            torch.ops.load_library(name)
        elif name.endswith(".py") and os.path.isfile(name):
            _import_file(Path(name).absolute())
        else:
            # As `python -m` does, so that a module in the working directory is found.
            _import_from(os.getcwd(), name)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise CatalogError(
            f"cannot import {name!r} ({cause}); give a module, a .py file or a .so that loads here"
        ) from error


def torch_record() -> str:
    return record("torch", torch.version.__version__, torch._C._get_privateuse1_backend_name())


@functools.cache
def _describe_function() -> Any:
    # The call holds the GIL, so no other Python thread can register an operator while it runs.
    describe = loading.load_adapter(CATALOG, loading.import_torch()).torchtap_describe_dispatcher
    describe.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.POINTER(ctypes.c_bool))
    describe.restype = ctypes.c_char_p
    return describe


def _dispatcher_records() -> str:
    names = {int(tag): name.encode() for name, tag in torch.Tag.__members__.items()}
    tags = (ctypes.c_char_p * len(names))(*(names[code] for code in sorted(names)))
    failed = ctypes.c_bool()
    text: str = _describe_function()(tags, len(tags), failed).decode(errors="replace")
    if failed:
        cause = text.partition("\n")[0]
        raise AdapterError(f"cannot read the dispatcher: {cause}; run `torchtap doctor`")
    return text


def _torchgen_yaml(path: str) -> list[dict[str, Any]]:
    """Empty if this torch was packaged without the file. Its facts are then unknown."""
    spec = importlib.util.find_spec("torchgen")
    if spec is None or spec.origin is None:
        return []
    file = Path(spec.origin).parent / "packaged" / path
    if not file.is_file():
        return []
    entries: list[dict[str, Any]] = _yaml.load_strings(file.read_bytes())
    return entries


def _native_records() -> Iterator[str]:
    for entry in _torchgen_yaml("ATen/native/native_functions.yaml"):
        keys = [key.strip() for keys in entry.get("dispatch", ()) for key in keys.split(",")]
        if "ufunc_inner_loop" in entry:
            keys += ["CPU", "CUDA"]
        yield record(
            "native",
            entry["func"].partition("(")[0],
            ",".join(keys),
            entry.get("structured_delegate", ""),
            entry.get("autogen", "").replace(" ", ""),
        )


def _derivative_records() -> Iterator[str]:
    for entry in _torchgen_yaml("autograd/derivatives.yaml"):
        name, _, signature = entry["name"].partition("(")
        # Keys that name an argument hold backward formulas. The others are for forward mode.
        arguments = set(re.findall(r" (\w+)(?=[,=)])", signature.partition(") -> ")[0] + ")"))
        formulas = [
            formula
            for names, formula in entry.get("dispatch", {"Default": entry})
            .get("Default", {})
            .items()
            if names != "name" and names.partition(",")[0] in arguments
            if formula != "non_differentiable"
        ]
        if any(not formula.startswith("not_implemented") for formula in formulas):
            trait = "formula"
        else:
            declared = "output_differentiability" in entry or "non_differentiable" in entry.values()
            trait = "nondifferentiable" if declared and not formulas else "no_formula"
        yield record("trait", f"aten::{name}", trait)


@functools.cache
def _torchgen_records() -> str:
    return "".join((*_native_records(), *_derivative_records()))


def _lazy_vmap_decompositions() -> list[str]:
    """torch registers these on the first vmap. A query must not do so, so it reads the source."""
    from torch._functorch import vmap

    try:
        source = inspect.getsource(vmap.lazy_load_decompositions)
    except (AttributeError, OSError):
        return []
    return [f"aten::{name}" for name in re.findall(r"ops\.aten\.(\w+)\.default", source)]


def _traits() -> Iterator[tuple[str, str]]:
    from torch import _decomp
    from torch._library import custom_ops, utils

    def names(operators: Iterable[Any]) -> Iterator[str]:
        return (op.name() for op in operators if isinstance(op, torch._ops.OpOverload))

    yield from ((name, "decomposition") for name in names(_decomp.decomposition_table))
    core = _decomp._core_aten_decompositions_post_autograd()
    yield from ((name, "core_decomposition") for name in names(core))
    yield from ((name, "vmap_decomposition") for name in _lazy_vmap_decompositions())

    # custom_op registers an autograd and a meta kernel even if all they do is raise.
    for definition in list(custom_ops.OPDEFS.values()):
        op = definition._opoverload
        yield op.name(), "no_formula" if definition._backward_fn is None else "formula"
        if definition._abstract_fn is None and not utils.can_generate_trivial_fake_impl(op):
            yield op.name(), "meta_raises"


def operator_records() -> str:
    dispatcher = _dispatcher_records()
    traits = (record("trait", name, trait) for name, trait in sorted(_traits()))
    return "".join((dispatcher, _torchgen_records(), *traits))
