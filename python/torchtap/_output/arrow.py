"""The tables of a trace, through pyarrow. The core fills the buffers of their columns."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchtap._errors import Error
from torchtap._lazy import core
from torchtap._reading.listing import OnProgress, Warn

if TYPE_CHECKING:
    import pyarrow

TABLES = ("calls", "tensors", "lifetimes")


class MissingPyarrowError(Error, ImportError):
    pass


def import_pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError as error:
        raise MissingPyarrowError(
            f"Parquet and Arrow need pyarrow ({error}); install it with `pip install pyarrow`"
        ) from error
    return pyarrow


def _array(column: core._Column) -> pyarrow.Array:
    pa = import_pyarrow()
    code, rows, validity, offsets, data, parts = column
    # In the order of Column::Type.
    kind = (
        *(pa.bool_(), pa.int64(), pa.float64(), pa.string()),
        *(pa.list_(pa.int64()), pa.list_(pa.string()), pa.map_(pa.string(), pa.float64())),
    )[code]
    children = [_array(part) for part in parts]
    if pa.types.is_map(kind):
        keys, items = children
        # pyarrow 25 aborts if keys have a validity bitmap whose nulls it has not counted.
        keys = pa.Array.from_buffers(keys.type, len(keys), [None, *keys.buffers()[1:]])
        fields = [kind.key_field, kind.item_field]
        children = [pa.StructArray.from_arrays([keys, items], fields=fields)]
    buffers = [validity, *([offsets] if offsets else []), *([] if children else [data])]
    return pa.Array.from_buffers(
        kind, rows, list(map(pa.py_buffer, buffers)), children=children or None
    )


def _batch(columns: dict[str, core._Column]) -> pyarrow.RecordBatch:
    return import_pyarrow().record_batch(list(map(_array, columns.values())), names=list(columns))


def read_table(source: core.Export, table: str, warn: Warn) -> pyarrow.Table:
    if table not in TABLES:
        raise ValueError(f"table must be 'calls', 'tensors' or 'lifetimes', not {table!r}")
    pa = import_pyarrow()
    batches: list[pyarrow.RecordBatch] = []
    sinks = {table: lambda columns: batches.append(_batch(columns))}
    source.tables(sinks.get("calls"), sinks.get("tensors"), sinks.get("lifetimes"), None)
    for message in source.warnings():
        warn(message)
    return pa.Table.from_batches(batches)


def write_parquet(source: core.Export, folder: Path, progress: OnProgress) -> int:
    """Returns the number of calls. The files of separate exports have different names."""
    import_pyarrow()
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:

        def sink_of(table: str) -> core._OnBatch:
            # pyarrow itself would take some paths for URIs, and refuse those that are not UTF-8.
            path = folder / f"{table}-{source.first_process()}.parquet"
            file = stack.enter_context(path.open("wb"))
            writer = None

            def write(columns: dict[str, core._Column]) -> None:
                nonlocal writer
                batch = _batch(columns)
                if writer is None:
                    writer = stack.enter_context(
                        ParquetWriter(file, batch.schema, compression="zstd")
                    )
                writer.write_batch(batch)

            return write

        lifetimes = sink_of("lifetimes") if source.has_memory() else None
        return source.tables(sink_of("calls"), sink_of("tensors"), lifetimes, progress)
