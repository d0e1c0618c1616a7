"""Opens catalogs, backends, labels and API lists, for both the commands and the Python API."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from torchtap._errors import AdapterError
from torchtap._reading.listing import StrPath
from torchtap.catalog import _files, _lists, _native
from torchtap.catalog._errors import CatalogError

Warn = Callable[[str], None]

# Stands in for a file name in messages about the installed torch's catalog.
_INSTALLED = "<installed torch>"


class Source(NamedTuple):
    catalog: _native.Catalog
    records: str | None
    """The snapshot records of the installed torch. None if the catalog was read from a file."""
    snapshot: bytes = b""


def _import_torch() -> None:
    """Call this before importing a module that imports torch, for a clear error if it is absent."""
    from torchtap._adapter import loading

    try:
        loading.import_torch()
    except AdapterError as error:
        raise AdapterError(f"{error}, or read a snapshot with --snapshot FILE") from None


def _from_records(records: str) -> _native.Catalog:
    return _native.Catalog(_native.frame_snapshot(records).encode(), _INSTALLED)


def _from_snapshot(data: bytes, path: StrPath) -> Source:
    return Source(_native.Catalog(data, _files.display_path(path)), None, data)


def open_catalog(snapshot: StrPath | None, imports: Sequence[StrPath] = ()) -> Source:
    if snapshot is not None:
        if imports:
            raise CatalogError(
                "imports cannot be added to a snapshot; give --import together with `ops --save`"
            )
        return _from_snapshot(_files.read_bytes(snapshot), snapshot)
    _import_torch()
    from torchtap.catalog import _live

    for name in imports:
        _live.import_library(os.fspath(name))
    records = _live.torch_record() + _live.operator_records()
    return Source(_from_records(records), records)


def save(source: Source, path: StrPath, warn: Warn) -> None:
    if source.records is None:
        _files.write_text(path, source.snapshot.decode(errors="replace"))
        return
    from torchtap.catalog._functions import function_records

    _files.write_text(path, _native.frame_snapshot(source.records + function_records((), warn)))


def open_backend(
    backend: StrPath, get_source: Callable[[], Source], composites: bool = False
) -> tuple[_native.Backend, Source]:
    """Opens a backend by name or from a file, and returns it with its catalog.

    A snapshot is its own catalog. In that case `get_source`, which may import torch, is not called.
    """
    device = ""
    if (chosen := re.fullmatch(r"(.+\.ya?ml):(\w+)", os.fspath(backend))) is not None:
        backend, device = chosen.groups()
    is_file = os.path.exists(backend) and not os.path.isdir(backend)
    data = _files.read_bytes(backend) if is_file else b""
    if _native.looks_like_snapshot(data):
        source = _from_snapshot(data, backend)
        return _native.Backend.built_into(source.catalog), source

    name = _files.valid_utf8(os.fspath(backend))
    if not is_file and (not isinstance(backend, str) or re.search(r"[./]", name)):
        _files.read_bytes(backend)  # Raises an error that says why the path is unreadable.
    source = get_source()
    # "cuda:0" names a device of that backend.
    name = re.sub(r":\d+$", "", name)
    if not is_file or (isinstance(backend, str) and source.catalog.is_backend(name)):
        return _native.Backend.named(source.catalog, name), source
    return _lists.from_file(source.catalog, data, backend, device, composites), source


def open_labels_and_backend(
    source: Source, labels: StrPath | None, missing: StrPath | None, warn: Warn
) -> tuple[_native.Labels | None, _native.Backend | None]:
    """Opens the files of a query: its labels, and the backend whose missing operators it keeps."""
    found = backend = None
    if labels is not None:
        text = _files.decode(_files.read_bytes(labels), labels)
        found = _native.Labels(source.catalog, _files.display_path(labels), text)
        for message in found.warnings():
            warn(message)
    if missing is not None:
        backend, _ = open_backend(missing, lambda: source)
        for message in backend.warnings():
            warn(message)
    return found, backend


def read_api_list(path: StrPath) -> tuple[_native.ApiList, list[str]]:
    """Reads the functions in a snapshot or in the output of `torchtap api`, with its namespaces."""
    from torchtap.catalog import _yaml

    data = _files.read_bytes(path)
    if _native.looks_like_snapshot(data):
        return _native.ApiList(_from_snapshot(data, path).catalog), []
    members = _yaml.members(_yaml.parse(_files.decode(data, path), path))
    members = _yaml.members(dict(members).get("functions")) or members
    if not members:
        raise CatalogError(
            f"{_files.display_path(path)} is not a list of functions; it needs namespaces with "
            "names under them, as `torchtap api` writes"
        )
    functions = _native.ApiList()
    for namespace, node in members:
        for name in _yaml.names(node, path):
            functions.add(_files.valid_utf8(namespace), name)
    return functions, [namespace for namespace, _ in members]


def open_api(
    snapshot: _native.Catalog | None, merge: Iterable[StrPath], tell: Warn, warn: Warn
) -> _native.ApiList:
    """The functions of a snapshot or else the installed torch, merged with the lists in `merge`."""
    others = [(path, *read_api_list(path)) for path in merge]
    catalog = snapshot
    if catalog is None:
        _import_torch()
        from torchtap.catalog import _functions, _live

        namespaces = (name for _, _, names in others for name in names)
        catalog = _from_records(
            _live.torch_record() + _functions.function_records(namespaces, warn)
        )
    functions = _native.ApiList(catalog)
    for path, other, _ in others:
        added, absent = functions.merge(other, catalog)
        tell(f"{_files.display_path(path)} adds {added:,} name{'s' * (added != 1)}")
        if absent:
            warn(
                f"{_files.display_path(path)} has names that are not functions in torch "
                f"{catalog.torch_version()} ({len(absent):,}): {', '.join(absent)}"
            )
    return functions
