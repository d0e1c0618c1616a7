"""The Parquet files as DuckDB and polars read them, against the calls that `show --json` gives."""

import math
import re
import shutil
import time

import duckdb
import polars
import pyarrow.parquet
import pytest
import torch
from exporting import HOSTILE, export
from torch.utils.flop_counter import FlopCounterMode

import torchtap
from commands import ROOT

PAGE = (ROOT / "docs/export.md").read_text()
AS_IN_JSON = (
    *("index", "op", "overload", "api", "module", "module_class", "root_class", "file", "line"),
    *("function", "phase", "step", "thread", "tid", "pid", "rank", "node", "recomputed"),
    *("compiled", "compiling", "id", "parent", "depth", "start_ns", "duration_ns", "raised"),
    *("finished", "text"),
)
FIGURES = ("hash", "nan", "posinf", "neginf", "min", "max", "mean", "norm", "maybe_uninitialised")


def connect(folder):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table in ("calls", "tensors"):
        database.read_parquet(f"{folder}/{table}*.parquet").create_view(table)
    return database


def rows(database, query, *parameters):
    cursor = database.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


@pytest.fixture(scope="module")
def tables(trace, tmp_path_factory):
    return export(tmp_path_factory.mktemp("tables") / "out.parquet", trace.path)


@pytest.mark.parametrize("level", ["call", "op", "all"])
def test_each_call_is_a_row_with_its_fields(trace, level, tmp_path):
    database = connect(export(tmp_path / "out.parquet", trace.path, "--level", level))
    found = rows(database, "FROM calls")
    assert len(found) > 40
    for row, call in zip(found, trace.calls(level), strict=True):
        assert [row[name] for name in AS_IN_JSON] == [getattr(call, name) for name in AS_IN_JSON]
        assert (tuple(row["scopes"]), row["in_kernel"]) == (call.scopes, call.inner)
        forward = (call.forward.op, call.forward.index) if call.forward else (None, None)
        assert (row["forward_op"], row["forward_index"]) == forward
    for name in ("self_ns", "flops", "bytes"):
        total = sum(getattr(row, name) for row in trace.stats(level, setup=True))
        assert sum(row[name] for row in found) == total > 0


def test_each_use_of_a_tensor_is_a_row_with_its_summary(trace, tables):
    query = "FROM tensors WHERE role != 'written' OR checked"
    found = {(r["index"], r["role"], r["position"]): r for r in rows(connect(tables), query)}
    for call in trace:
        uses = [("input", *item, item[1].summary) for item in enumerate(call.inputs)]
        uses += [("written", at, t, t.written) for at, t in enumerate(call.inputs) if t.written]
        uses += [("output", *item, item[1].summary) for item in enumerate(call.outputs)]
        for role, position, tensor, summary in uses:
            row = found.pop((call.index, role, position))
            assert (row["tensor"], row["storage_offset"]) == (tensor.id, tensor.offset)
            for name in ("dtype", "device", "layout", "storage"):
                assert row[name] == getattr(tensor, name)
            for name in ("shape", "strides", "flags"):
                assert (None if row[name] is None else tuple(row[name])) == getattr(tensor, name)
            assert row["numel"] == math.prod(tensor.shape)
            assert row["checked"] == (summary and summary.checked)
            for name in FIGURES:
                assert row[name] == (getattr(summary, name) if row["checked"] else None)
    assert not found


def test_writes_have_rows_without_values_too():
    a, b = torch.ones(2), torch.ones(3)
    with torchtap.record() as trace:
        torch._foreach_add_([a, b], [a, b])
    table = trace.to_arrow(table="tensors", op="_foreach_add_").to_pylist()
    written = [(r["argument"], r["shape"], r["checked"]) for r in table if r["role"] == "written"]
    assert written == [("self", [2], None), ("self", [3], None)]


def test_nan_and_inf_stay_numbers(tables):
    database = connect(tables)
    query = """
        SELECT op, entry.key, entry.value
        FROM (SELECT op, unnest(map_entries(scalars)) entry FROM calls)
        WHERE NOT isfinite(entry.value)
            AND op IN ('aten::fill_', 'aten::clamp', 'aten::masked_fill')
    """
    assert sorted(map(str, database.execute(query).fetchall())) == [
        "('aten::clamp', 'min', -inf)",
        "('aten::fill_', 'value', inf)",
        "('aten::masked_fill', 'value', nan)",
    ]
    frame = polars.read_parquet(tables / "calls*.parquet")
    assert frame["result"].drop_nulls().is_nan().to_list() == [False, True]


def test_names_stay_text(tables):
    database = connect(tables)
    query = "SELECT DISTINCT op FROM calls WHERE module = $1 AND scopes = [$1] ORDER BY op"
    assert rows(database, query, HOSTILE) == [{"op": "aten::addmm"}, {"op": "aten::t"}]
    frame = polars.read_parquet(tables / "calls*.parquet")
    assert set(frame["module"].drop_nulls()) == {"block.0", "block.1", HOSTILE}
    assert frame.filter(op="aten::neg")["file"].item().startswith("caf")


def test_to_arrow_gives_the_same_tables_and_takes_filters(trace, tables):
    for name in ("calls", "tensors"):
        table = trace.to_arrow(table=name)
        table.validate(full=True)
        (file,) = tables.glob(f"{name}*.parquet")
        # As text, since a NaN is not equal to itself.
        assert str(table.to_pylist()) == str(pyarrow.parquet.read_table(file).to_pylist())
        assert [column for column in table.column_names if f"`{column}`" not in PAGE] == []
        empty = trace.to_arrow(table=name, op="no_such_operator")
        assert (empty.num_rows, empty.schema) == (0, table.schema)
    chosen = polars.from_arrow(trace.to_arrow("call", op="linear", step=1))
    assert chosen["module"].to_list() == ["block.0", HOSTILE]
    with pytest.raises(ValueError, match="'tensors' or 'lifetimes'"):
        trace.to_arrow(table="modules")


def test_flops_and_times_are_those_of_the_program():
    model, x = torch.nn.Conv2d(3, 4, 3), torch.ones(2, 3, 8, 8)
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    before = time.time_ns()
    with torchtap.record() as trace:
        y = model(x)
        y.sum().backward()
    table = polars.from_arrow(trace.to_arrow())
    assert table["flops"].sum() == counter.get_total_flops()
    assert table["bytes"][0] == y.nbytes
    assert table["start_unix_ns"].is_between(before, time.time_ns()).all()


def test_a_long_trace_is_written_in_batches(tmp_path):
    count, x = 66_000, torch.ones(1)
    with torchtap.record() as trace:
        for number in range(count):
            x.fill_(number)
    folder = export(tmp_path / "out.parquet", trace.path)
    groups = [pyarrow.parquet.read_metadata(f).num_row_groups for f in sorted(folder.iterdir())]
    assert groups == [2, 4]
    query = """
        SELECT count(*) FROM calls JOIN tensors USING (process, index)
        WHERE scalars['value'] = index AND shape = [1] AND text LIKE '%($0, ' || index || ')'
    """
    assert connect(folder).execute(query).fetchone() == (3 * count,)


@pytest.mark.parametrize("way", ["together", "apart"])
def test_the_documented_queries_read_two_hosts_as_one(ranks, way, folder):
    tables = folder / "tables"
    if way == "together":
        export(folder / "all.parquet", *(trace.path for trace in ranks)).rename(tables)
    else:
        for number, trace in enumerate(ranks):
            part = export(folder / f"{number}.parquet", trace.path)
            shutil.copytree(part, tables, dirs_exist_ok=True)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    views, *queries = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
    database.execute(views)
    modules, losses, first_nan, parting = (database.execute(q).fetchall() for q in queries)

    # Two ranks and steps. The first layer's input needs no gradient, so it has one matmul less.
    assert {row[0]: row[-1] for row in modules if row[-1]} == {
        "block.0": 4 * 2 * (2 * 2 * 4 * 3),
        HOSTILE: 4 * 3 * (2 * 2 * 3 * 1),
    }
    assert [(*row[:2], math.isnan(row[-1])) for row in losses] == [
        *((0, 0, False), (0, 1, False), (1, 0, False), (1, 1, True))
    ]
    assert [row[:3] for row in first_nan] == [(0, 2, "aten::masked_fill"), (1, 1, "aten::mul")]
    assert [row[:2] for row in parting] == [(1, "aten::mul")]
    totals = database.execute("SELECT rank, count(*) FROM calls GROUP BY ALL ORDER BY rank")
    assert totals.fetchall() == [(0, len(ranks[0])), (1, len(ranks[1]))]
