"""Opening what the commands and the API both name: catalogs, backends, labels and API lists."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from torchtap._trace import StrPath
from torchtap.catalog import _files, _native
from torchtap.catalog._errors import CatalogError

Warn = Callable[[str], None]

_INSTALLED = "the installed torch"
# The members of a backend's YAML that name operators it implements.
_BACKEND_SECTIONS = ("supported", "autograd", "full_codegen")
_BACKEND_YAML = re.compile(r"""^[ \t{]*["']?(supported|backend)["']?[ \t]*:(?!:)""", re.M | re.I)


class Source(NamedTuple):
    catalog: _native.Catalog
    records: str | None
    """Those of the installed torch. None for a snapshot."""
    snapshot: bytes = b""


def _from_records(records: str) -> _native.Catalog:
    return _native.Catalog(_native.frame_snapshot(records).encode(), _INSTALLED)


def _from_snapshot(data: bytes, path: StrPath) -> Source:
    return Source(_native.Catalog(data, _files.shown(path)), None, data)


def open_catalog(snapshot: StrPath | None, imports: Sequence[StrPath] = ()) -> Source:
    if snapshot is not None:
        if imports:
            raise CatalogError(
                "a snapshot cannot take imports; give --import when saving it with `ops --save`"
            )
        return _from_snapshot(_files.read_bytes(snapshot), snapshot)
    from torchtap.catalog import _live

    _live.import_torch()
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


def open_labels(catalog: _native.Catalog, path: StrPath, warn: Warn) -> _native.Labels:
    text = _files.decode(_files.read_bytes(path), path)
    labels = _native.Labels(catalog, _files.shown(path), text)
    for message in labels.warnings():
        warn(message)
    return labels


def _listed_backend(
    catalog: _native.Catalog, data: bytes, path: StrPath, composites: bool
) -> _native.Backend:
    text = _files.decode(data, path)
    if not _BACKEND_YAML.search(text):
        return _native.Backend.from_text(catalog, _files.shown(path), text, composites)
    from torchtap.catalog import _yaml

    members = _yaml.members(_yaml.parse(text, path))
    sections = [node for key, node in members if key.lower() in _BACKEND_SECTIONS]
    if not sections:
        raise CatalogError(
            f"{_files.shown(path)} has no `supported:` at its top level; list operators under it"
        )
    names = [name for node in sections for name in _yaml.names(node, path)]
    return _native.Backend.from_names(catalog, _files.shown(path), names, True, composites)


def open_backend(
    backend: StrPath, get_source: Callable[[], Source], composites: bool = False
) -> tuple[_native.Backend, Source]:
    """A backend by its name or its file, and the catalog that it is judged by. A snapshot is its
    own catalog, so that `get_source`, which may import torch, is then not called."""
    is_file = os.path.exists(backend) and not os.path.isdir(backend)
    data = _files.read_bytes(backend) if is_file else b""
    if _native.looks_like_snapshot(data):
        source = _from_snapshot(data, backend)
        return _native.Backend.built_into(source.catalog), source

    name = _files.typed(os.fspath(backend))
    if not is_file and (not isinstance(backend, str) or re.search(r"[./]", name)):
        _files.read_bytes(backend)  # It raises, with the reason.
    source = get_source()
    # "cuda:0" names a device of that backend.
    name = re.sub(r":\d+$", "", name)
    if not is_file or (isinstance(backend, str) and source.catalog.is_backend(name)):
        return _native.Backend.named(source.catalog, name), source
    return _listed_backend(source.catalog, data, backend, composites), source


def run_coverage(
    trace: StrPath, backend: _native.Backend, source: Source, signatures: bool
) -> _native.Coverage:
    coverage = _native.Coverage(backend, os.fsencode(trace), signatures)
    while coverage.read():
        pass

    def attempt(calls: list[str]) -> list[str] | None:
        from torchtap.catalog._decompose import lacking_parts

        return lacking_parts(calls, backend.lacks)

    if source.records is not None:
        coverage.try_decompositions(attempt)
    return coverage


def read_api_list(path: StrPath) -> tuple[_native.ApiList, list[str]]:
    """The list in a snapshot, or in either form of `torchtap api`, and its namespaces."""
    from torchtap.catalog import _yaml

    data = _files.read_bytes(path)
    if _native.looks_like_snapshot(data):
        return _native.ApiList(_from_snapshot(data, path).catalog), []
    members = _yaml.members(_yaml.parse(_files.decode(data, path), path))
    members = _yaml.members(dict(members).get("functions")) or members
    if not members:
        raise CatalogError(
            f"{_files.shown(path)} is no list of functions; it needs namespaces with names under "
            "them, as `torchtap api` writes"
        )
    functions = _native.ApiList()
    for namespace, node in members:
        for _, name in _yaml.names(node, path):
            functions.add(_files.typed(namespace), name)
    return functions, [namespace for namespace, _ in members]


def open_api(
    snapshot: _native.Catalog | None, merge: Iterable[StrPath], tell: Warn, warn: Warn
) -> _native.ApiList:
    """The functions of a snapshot or else the installed torch, with those of other lists."""
    others = [(path, *read_api_list(path)) for path in merge]
    catalog = snapshot
    if catalog is None:
        from torchtap.catalog import _functions, _live

        _live.import_torch()
        namespaces = (name for _, _, names in others for name in names)
        catalog = _from_records(
            _live.torch_record() + _functions.function_records(namespaces, warn)
        )
    functions = _native.ApiList(catalog)
    for path, other, _ in others:
        added, absent = functions.merge(other, catalog)
        tell(f"{_files.shown(path)} adds {added:,} name{'s' * (added != 1)}")
        if absent:
            warn(
                f"{_files.shown(path)} has {len(absent):,} that are no functions of torch "
                f"{catalog.torch_version()} as installed: {', '.join(absent)}"
            )
    return functions
