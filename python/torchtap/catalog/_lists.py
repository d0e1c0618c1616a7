"""Makes a backend from a list of its operators: a text file, YAML, or Python objects."""

import re
from collections.abc import Iterable, Mapping

from torchtap._reading.listing import StrPath
from torchtap.catalog import _files, _native
from torchtap.catalog._errors import CatalogError
from torchtap.catalog._types import name_of

# The sections of a backend's YAML file that list the operators it implements.
_BACKEND_SECTIONS = ("supported", "autograd", "full_codegen")
_BACKEND_YAML = re.compile(r"""^[ \t{]*["']?(supported|backend)["']?[ \t]*:(?!:)""", re.M | re.I)
_NATIVE_FUNCTIONS = re.compile(r"^[ \t]*-[ \t]*func[ \t]*:", re.M)


def _from_backend_yaml(
    catalog: _native.Catalog, text: str, path: StrPath, composites: bool
) -> _native.Backend:
    from torchtap.catalog import _yaml

    members = _yaml.members(_yaml.parse(text, path))
    sections = [(key.lower(), node) for key, node in members if key.lower() in _BACKEND_SECTIONS]
    if not sections:
        raise CatalogError(
            f"{_files.display_path(path)} has no `supported:` at top level; add it above the names"
        )
    items = [
        (*item, key == "autograd")
        for key, node in sections
        for item in _yaml.names_with_remarks(node, path, catalog.has)
    ]
    return _native.Backend.from_names(catalog, _files.display_path(path), items, True, composites)


def _from_native_functions(
    catalog: _native.Catalog, text: str, path: StrPath, device: str
) -> _native.Backend:
    from torchtap.catalog import _yaml

    kernels = _yaml.declared_kernels(_yaml.parse(text, path), path)
    return _native.Backend.declared(catalog, _files.display_path(path), device, kernels)


def from_file(
    catalog: _native.Catalog, data: bytes, path: StrPath, device: str, composites: bool
) -> _native.Backend:
    """`device` chooses among those of a native_functions.yaml, and may be empty."""
    text = _files.decode(data, path)
    is_backend_yaml = _BACKEND_YAML.search(text) is not None
    if _NATIVE_FUNCTIONS.search(text) and not is_backend_yaml:
        return _from_native_functions(catalog, text, path, device)
    if device:
        raise CatalogError(
            f"{_files.display_path(path)} is not a native_functions.yaml, so it has no devices to "
            f"choose from; drop `:{device}`"
        )
    if is_backend_yaml:
        return _from_backend_yaml(catalog, text, path, composites)
    return _native.Backend.from_text(catalog, _files.display_path(path), text, composites)


def _remark(value: object) -> str:
    """A mapping's value as a file would have it. Any other, such as a converter, says nothing."""
    if isinstance(value, list | tuple | set | frozenset):
        return ", ".join(map(_remark, value)) if value else "no"
    is_dtype = type(value).__name__ == "dtype"
    return name_of(value) if is_dtype or isinstance(value, str | bool) else ""


def from_objects(
    catalog: _native.Catalog, operators: Iterable[object], composites: bool
) -> _native.Backend:
    pairs = operators.items() if isinstance(operators, Mapping) else ((op, "") for op in operators)
    items = [
        (line, name_of(op), _remark(value), False) for line, (op, value) in enumerate(pairs, 1)
    ]
    return _native.Backend.from_names(catalog, "backend", items, False, composites)
