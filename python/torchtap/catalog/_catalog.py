from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from torchtap._errors import TraceWarning
from torchtap._reading.listing import StrPath
from torchtap._trace import Trace
from torchtap.catalog import _lists, _native, _sources
from torchtap.catalog._coverage import run_coverage
from torchtap.catalog._errors import CatalogWarning
from torchtap.catalog._files import valid_utf8
from torchtap.catalog._types import (
    Change,
    Coverage,
    Diff,
    Gap,
    Kernel,
    Operator,
    from_json,
    name_of,
)

Condition = str | bool | None | Iterable[str]


def _warn(message: str) -> None:
    warnings.warn(message, CatalogWarning, stacklevel=3)


def _as_list(values: Any) -> list[Any]:
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    return [values] if is_single else list(values)


class Catalog:
    """The operators of one build of torch, as they were when `load` was called."""

    def __init__(self, source: _sources.Source) -> None:
        self._source = source
        self._native = source.catalog

    @property
    def torch_version(self) -> str:
        return self._native.torch_version()

    @property
    def dispatch_keys(self) -> dict[str, str]:
        """Each runtime key, and where its answers come from: `live`, `declared` or `partial`."""
        return dict(self._native.keys())

    def select(
        self,
        *patterns: str,
        missing: StrPath | None = None,
        labels: StrPath | None = None,
        keys: str | Iterable[str] = (),
        unique: bool = False,
        **where: Condition,
    ) -> list[Operator]:
        """The overloads that match any of `patterns` and all of `where`.

        `where` names fields or dispatch keys: `category="pooling"`, `mps=["none", "fallback"]`.
        `missing` keeps only the overloads that a backend lacks. `labels` is a file of labels.
        `keys` adds dispatch keys to each operator's `kernels`. `unique` keeps one overload for
        each name.
        """
        rows = self._rows(patterns, where, missing, labels, keys, unique)
        return [
            from_json(Operator, row) for row in json.loads(rows.render("json", False))["operators"]
        ]

    def totals(
        self, *patterns: str, missing: StrPath | None = None, **where: Condition
    ) -> dict[str, dict[str, int]]:
        """For each category, the number of selected overloads, and how many work in each column."""
        totals = json.loads(self._rows(patterns, where, missing).totals("json", False))["totals"]
        return {row.pop("category"): row for row in totals}

    def kernel(self, op: object, key: str) -> Kernel:
        """The kind of kernel that runs an overload for a dispatch key."""
        return cast(Kernel, self._native.kernel(name_of(op), valid_utf8(key)))

    def describe(self, op: object) -> str:
        """The detail page of an overload."""
        return self._rows([self._native.resolve(name_of(op))], {}).render("detail", False)

    def diff(self, new: Catalog, *patterns: str) -> Diff:
        """What changes from this catalog to `new`."""
        found = json.loads(self._rows(patterns, {}).diff(new._rows(patterns, {}), "json", False))
        for section in ("added", "removed", "schemas", "kernels", "properties"):
            found[section] = [Change(**change) for change in found[section]]
        return from_json(Diff, found)

    def save(self, path: StrPath) -> None:
        """Writes a snapshot."""
        _sources.save(self._source, path, _warn)

    def __getitem__(self, op: object) -> Operator:
        """An overload by any form of its name. Raises `CatalogError` with the nearest name."""
        return from_json(Operator, json.loads(self._rows([], {}).json_of(name_of(op))))

    def __contains__(self, op: object) -> bool:
        return self._native.has(name_of(op))

    def __iter__(self) -> Iterator[Operator]:
        return iter(self.select())

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<torchtap.catalog.Catalog of torch {self.torch_version}, {len(self):,} overloads>"

    def _rows(
        self,
        patterns: Iterable[str],
        where: Mapping[str, Condition],
        missing: StrPath | None = None,
        labels: StrPath | None = None,
        keys: str | Iterable[str] = (),
        unique: bool = False,
    ) -> _native.Rows:
        conditions = [
            (field, ["" if value is None else valid_utf8(str(value)) for value in _as_list(values)])
            for field, values in where.items()
        ]
        return _native.Rows(
            self._native,
            *_sources.open_labels_and_backend(self._source, labels, missing, _warn),
            [name_of(pattern) for pattern in patterns],
            conditions,
            [valid_utf8(key) for key in _as_list(keys)],
            unique,
            False,
        )


def load(snapshot: StrPath | None = None, *, imports: StrPath | Iterable[StrPath] = ()) -> Catalog:
    """The catalog in a snapshot, or else that of the installed torch after `imports`."""
    return Catalog(_sources.open_catalog(snapshot, _as_list(imports)))


def coverage(
    trace: Trace | StrPath,
    backend: StrPath | Iterable[object],
    *,
    catalog: Catalog | None = None,
    composites: bool = False,
    signatures: bool = False,
) -> Coverage:
    """The operators that a recorded program needs and `backend` lacks.

    `backend` is a dispatch key, `"vmap"`, the path of a snapshot, a native_functions.yaml or a
    list, or the supported operators themselves, which a mapping can limit to dtypes. With
    `composites`, a list is taken as the kernels of a PyTorch device, so that what PyTorch's
    composite kernels call on that device is judged.
    """

    def get_source() -> _sources.Source:
        return (load() if catalog is None else catalog)._source

    if isinstance(backend, str) or not isinstance(backend, Iterable):
        target, source = _sources.open_backend(backend, get_source, composites)
    else:
        source = get_source()
        target = _lists.from_objects(source.catalog, backend, composites)
    path = trace.path if isinstance(trace, Trace) else trace
    result = run_coverage(path, target, source, signatures)
    for message in result.warnings():
        _warn(message)
    for message in result.trace_warnings():
        warnings.warn(message, TraceWarning, stacklevel=2)
    found = json.loads(result.json(signatures))
    for section in ("missing", "unknown"):
        found[section] = [from_json(Gap, gap) for gap in found[section]]
    return from_json(Coverage, found)


def api(
    catalog: Catalog | None = None, *, merge: StrPath | Iterable[StrPath] = ()
) -> dict[str, dict[str, list[str]]]:
    """The functions that a tracer must wrap, by namespace, each with the operators behind it."""
    snapshot = catalog._native if catalog is not None and catalog._source.records is None else None
    functions = _sources.open_api(snapshot, _as_list(merge), lambda _: None, _warn)
    found: dict[str, dict[str, list[str]]] = json.loads(functions.json())["functions"]
    return found
