"""`values` reads what a call touches of a large tensor, and no more."""

import math
import mmap
import re
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import torch
import transformers

import torchtap
from commands import only, record_code

ROWS, WIDTH = 512, 64
PICKED = torch.tensor([300, 7, 41])
GRID = PICKED[:, None].expand(3, WIDTH)
MASK = torch.zeros(ROWS, dtype=torch.bool).index_fill(0, PICKED, True)

WRITES = {
    "index_copy_": lambda b, x: b.index_copy_(0, PICKED, x),
    "index_copy_ of columns": lambda b, x: b.t().index_copy_(-1, PICKED, x.t()),
    "index_add_": lambda b, x: b.index_add_(0, PICKED.int(), x),
    "index_fill_": lambda b, x: b.index_fill_(0, PICKED - ROWS, x[0, 0]),
    "index_reduce_": lambda b, x: b.index_reduce_(0, PICKED, x, "amax"),
    "rows": lambda b, x: b.__setitem__(PICKED, x),
    "mask": lambda b, x: b.__setitem__(MASK, x),
    "broadcast": lambda b, x: b.__setitem__((PICKED[:, None], torch.tensor([9, 2])), x[:, :2]),
    "apart": lambda b, x: b.view(ROWS, 8, 8).__setitem__((PICKED, ..., PICKED % 8), x[:, :8]),
    "middle": lambda b, x: b.view(2, -1, WIDTH).__setitem__((slice(None), PICKED % 256), x),
    "accumulate": lambda b, x: b.index_put_((PICKED,), x, accumulate=True),
    "scatter_": lambda b, x: b.scatter_(0, GRID, x),
    "scatter_ of fewer columns": lambda b, x: b[:, 4:].scatter_(0, GRID[:, :5], x),
    "scatter_add_": lambda b, x: b.scatter_add_(0, GRID, x),
    "scatter_reduce_": lambda b, x: b.scatter_reduce_(0, GRID, x, "sum"),
    "put_": lambda b, x: b.t().put_(PICKED * 70, x[0, :3]),
}
GATHERS = {
    "index": lambda b: b[PICKED],
    "mask": lambda b: b[MASK],
    "index_select": lambda b: b.index_select(0, PICKED),
    "out": lambda b: torch.index_select(b, 0, PICKED, out=torch.empty(0)),
    "gather": lambda b: b.gather(0, GRID),
    "take": lambda b: b.take(PICKED * WIDTH),
    "masked_select": lambda b: b.masked_select(MASK[:, None]),
    "narrow_copy": lambda b: b.narrow_copy(0, 6, 2),
    "embedding": lambda b: torch.nn.functional.embedding(PICKED, b),
    "embedding_bag": lambda b: torch.nn.functional.embedding_bag(PICKED[None], b),
}

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def scanned(trace):
    """The sizes of all whole summaries."""
    tensors = [tensor for call in trace for tensor in call.inputs + call.outputs]
    return [each.count for tensor in tensors for each in (tensor.summary, tensor.written) if each]


@pytest.mark.parametrize("name", WRITES)
def test_a_write_reads_exactly_the_elements_that_it_changes(name):
    changed = torch.zeros(ROWS, WIDTH)
    WRITES[name](changed, torch.ones(3, WIDTH))
    changed = changed != 0
    poison = torch.full((3, WIDTH), math.nan)
    # NaNs everywhere else go unseen, and the summary counts each NaN that the call writes.
    buffer, untouched = torch.zeros(ROWS, WIDTH), torch.where(changed, 0, math.nan)
    with torchtap.record(values=True) as beside:
        WRITES[name](untouched, torch.ones(3, WIDTH))
    with torchtap.record(values=True) as within:
        WRITES[name](buffer, poison)
    assert max(scanned(beside)) <= ROWS
    report = beside.nan(all=True).json
    assert (report["sources"], report["unchecked"] > 0) == ([], True)
    assert [source["fate"] for source in within.nan(all=True).json["sources"]] == ["unused"]


@pytest.mark.parametrize("name", WRITES)
def test_a_change_of_any_one_written_element_shows_in_diff(name):
    """The buffer is all that differs, so only its summary can show it."""
    traces = []
    for last in (1.0, 1.0, 2.0):
        buffer, rows = torch.zeros(ROWS, WIDTH), torch.ones(3, WIDTH)
        rows[0, 0] = last
        with torchtap.record(values=True) as trace:
            WRITES[name](buffer, rows)
        traces.append(trace)
    assert traces[0].diff(traces[1]).identical
    report = traces[0].diff(traces[2])
    assert (report.kind, report.first.op[-1]) == ("inputs", "_"), str(report)


@pytest.mark.parametrize("name", GATHERS)
def test_a_gather_reads_only_what_it_takes(name):
    table = torch.ones(ROWS, WIDTH)
    table[100] = math.nan
    with torchtap.record(values=True) as clean:
        GATHERS[name](table).sum().item()
    table[7] = math.nan
    with torchtap.record(values=True) as bad:
        GATHERS[name](table).sum().item()
    assert max(scanned(clean)) <= ROWS
    report = clean.nan(all=True).json
    assert (report["sources"], report["unchecked"]) == ([], 1)
    assert bad.nan().cause == "input_data"


def test_small_tensors_large_parts_and_parameters_are_read_whole():
    table = torch.nn.Embedding(ROWS, WIDTH)
    with torchtap.record(values=True) as trace:
        torch.zeros(256, 64).index_fill_(0, PICKED % 256, 1)[PICKED % 256]
        half = torch.arange(ROWS // 2)
        torch.zeros(ROWS, WIDTH).index_fill_(0, half, 1)[half]
        table(PICKED)
        with torch.no_grad():
            table.weight.index_fill_(0, PICKED, 0)
        torch.from_numpy(numpy.ones(1000))
        torch.tensor([1.0] * 300_000)
    assert trace.nan().json["unchecked"] == 0


def test_a_bad_index_raises_as_it_does_unrecorded():
    buffer, beyond = torch.zeros(ROWS, WIDTH), torch.tensor([0, 1 << 40])
    with torchtap.record(values=True) as trace:
        for attempt in (
            lambda: buffer[beyond],
            lambda: buffer.index_add_(0, beyond, torch.ones(2, WIDTH)),
            lambda: buffer.index_add_(2, PICKED, torch.ones(3, WIDTH)),
            lambda: buffer.scatter_add_(0, PICKED[:1].expand(1, 99), torch.ones(1, 99)),
            lambda: buffer.index_put_((PICKED, beyond), torch.ones(1), accumulate=True),
            lambda: buffer.index_put_((MASK[:9],), torch.ones(1), accumulate=True),
            lambda: buffer.put_(-beyond, torch.ones(2), accumulate=True),
        ):
            with pytest.raises((IndexError, RuntimeError)):
                attempt()
        buffer.index_fill_(0, PICKED[:0], 1)
    assert sum(call.raised for call in trace) == 7
    assert not trace.nan().found


def test_a_static_cache_is_not_scanned_for_each_token():
    config = transformers.LlamaConfig(hidden_size=32, num_attention_heads=2, num_hidden_layers=1)
    cache = transformers.StaticCache(config, max_cache_len=2048)
    token = torch.ones(1, 2, 1, 16)
    with torchtap.record(values=True) as trace:
        for position in range(20):
            cache.update(token, token, 0, {"cache_position": torch.tensor([position])})
    assert len(list(trace.calls(op="index_copy_"))) == 40
    assert sum(count > token.numel() for count in scanned(trace)) == 2  # The two `zeros`.


def resident_bytes(path):
    """How much of the file this process has paged in."""
    mappings = re.findall(
        rf"{re.escape(str(path))}\n(?:.*\n)*?Rss: +(\d+) kB", Path("/proc/self/smaps").read_text()
    )
    assert mappings
    return 1024 * sum(map(int, mappings))


def map_with_numpy(path, data):
    data.numpy().tofile(path)
    return lambda: torch.from_numpy(numpy.memmap(path, numpy.float32, "c"))


def map_with_from_file(path, data):
    data.numpy().tofile(path)
    return lambda: torch.from_file(str(path), size=data.numel())


def map_with_frombuffer(path, data):
    data.numpy().tofile(path)
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return lambda: torch.frombuffer(mapping, dtype=torch.float32)


def map_with_load(path, data):
    torch.save(data, path)
    return lambda: torch.load(path, mmap=True)


def map_with_safetensors(path, data):
    safetensors.torch.save_file({"data": data}, path)
    return lambda: safetensors.torch.load_file(path)["data"]


@pytest.mark.parametrize(
    "save",
    [map_with_numpy, map_with_from_file, map_with_frombuffer, map_with_load, map_with_safetensors],
)
def test_a_mapped_data_set_is_paged_in_no_more_than_unrecorded(save, tmp_path):
    data = torch.ones(8192, 1024)
    data[5000, 3] = data[100, 0] = math.nan
    path = tmp_path / "data"
    load = save(path, data)

    def use():
        rows = load().view(-1, 1024)
        rows[1:9].sum().item(), rows[torch.tensor([2, 5000])].sum().item()
        return resident_bytes(path), rows.numpy().shape

    bare = use()[0]
    with torchtap.record(values=True) as trace:
        recorded = use()[0]
    assert recorded <= bare + 65536 < data.nbytes / 2
    assert max(scanned(trace)) == 8 * 1024
    report = trace.nan()
    # Where no call wraps the file, the first call to read the NaN is named.
    first = next(trace.calls(op=["lift_fresh", "from_file"]))
    wraps = math.prod(first.outputs[0].shape) > 2
    assert wraps or save not in (map_with_numpy, map_with_from_file)
    assert report.cause == "input_data"
    assert report.origin.index == (first if wraps else only(trace, "index")).index


def test_watching_for_nans_does_not_read_a_buffer_that_is_written_by_index(folder):
    done = record_code(
        """
        import numpy, re
        buffer = torch.from_numpy(numpy.memmap("buffer", "f4", "w+", shape=(32768, 1024)))
        weight = torch.ones(1, requires_grad=True)
        for row in range(3):
            buffer.index_copy_(0, torch.tensor([row]), torch.full((1, 1024), 1.5 - row).log())
            print(re.search(r"(?s)/buffer.*?Rss: +([0-9]+)", open("/proc/self/smaps").read())[1])
            (buffer[torch.tensor([0, row])] * weight).sum().backward()
        print("not stopped")
        """,
        *("--capture", "nan", "--stop-on-nan"),
    )
    assert (done.returncode, "It comes from aten.log" in done.stderr) == (1, True), done.stderr
    assert max(map(int, done.stdout.split())) < 16384  # In kB, of 131,072.
    assert torchtap.load("out.ttap").nan().origin.capture is not None


def test_a_change_from_numpy_to_one_column_is_seen_in_its_cached_summary():
    array = numpy.zeros((1000, 1000), numpy.float32)
    column = torch.from_numpy(array)[:, 1]
    with torchtap.record(values=True) as trace:
        column.max()
        array[:, 1] = 2
        column.min()
    assert only(trace, "min").inputs[0].summary.max == 2
