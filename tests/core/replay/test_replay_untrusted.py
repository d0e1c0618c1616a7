"""A trace is data from anyone: damaged, or forged with valid checksums."""

import os
import struct
from pathlib import Path

import pytest
import torch

import torchtap
from torchtap._lazy import core

pytestmark = pytest.mark.usefixtures("folder")

# The head of a replay note, its six words, and the flag that says that the call is not to be run.
STORED_CALL = bytes([22 << 2 | 2, 6, 2])


def forge(trace, old, new):
    """Replaces bytes of the records with as many others, and mends the checksums."""
    (segment,) = trace.path.glob("*.seg")
    data, offset, found = bytearray(segment.read_bytes()), 24, 0
    while offset + 8 <= len(data):
        start, length = offset + 8, struct.unpack_from("<I", data, offset)[0] & 0x7FFFFFFF
        records = bytes(data[start : start + length])
        found += records.count(old)
        data[start : start + length] = records = records.replace(old, new)
        struct.pack_into("<I", data, offset + 4, core.crc32c(0, records))
        offset = start + -(-length // 8) * 8
    assert found > 0
    segment.write_bytes(data)


def test_an_operator_that_touches_files_is_never_run():
    with torchtap.record(replayable=True) as trace:
        torch.from_file("victim", shared=True, size=4).fill_(1).sum()
    os.remove("victim")
    assert trace.replay().reproduced
    forge(trace, STORED_CALL, STORED_CALL[:2] + b"\0")
    for report in (trace.replay(), trace.replay("cpu")):
        assert not report.reproduced
        assert "aten.from_file.default is not run" in report.json["gaps"][0]
    assert not os.path.exists("victim")


def test_an_operator_outside_aten_is_never_run():
    calls = []

    def launch(x):
        calls.append(x)
        return x + 1

    library = torch.library.Library("torchtap_test", "FRAGMENT")
    library.define("launch(Tensor x) -> Tensor")
    library.impl("launch", launch, "CPU")
    with torchtap.record(replayable=True) as trace:
        torch.ops.torchtap_test.launch(torch.ones(2))
    forge(trace, STORED_CALL, STORED_CALL[:2] + b"\0")
    assert "only ATen's operators" in trace.replay().json["gaps"][0]
    assert len(calls) == 1


@pytest.mark.parametrize("origin", ["stored", "computed"])
@pytest.mark.parametrize("forged", [(59, 1), (37, 60), (-5, 1), (37, -1)])
def test_a_tensor_beyond_its_storage_is_refused(origin, forged):
    def encode(*numbers):
        return bytes(2 * number if number >= 0 else -2 * number - 1 for number in numbers)

    x = torch.ones(41)
    with torchtap.record(replayable=True) as trace:
        (x if origin == "stored" else x + 1)[:37].sum()
    forge(trace, encode(37, 1), encode(*forged))
    report = trace.replay()
    assert (report.json["not_replayed"], report.json["differing"]) == (1, 0)
    assert "aten.sum.default is not run, because a tensor" in report.json["gaps"][0]


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def link(path):
    path.symlink_to(path.rename(Path("elsewhere").absolute()))


@pytest.mark.parametrize("size", [100, 100_000], ids=["packed", "shared"])
@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (flip, "checksum does not match"),
        (lambda path: os.truncate(path, 10), "is truncated"),
        (Path.unlink, "is missing"),
        (link, "is not a plain file"),
    ],
)
def test_damaged_data_is_named_and_the_rest_replays(size, damage, phrase):
    weight = torch.rand(size)
    with torchtap.record(replayable=True) as trace:
        weight.exp().sum(), torch.ones(3).neg()
    (file,) = trace.path.glob("*.data")
    damage(file)
    report = trace.replay()
    assert [report.json[key] for key in ("ran", "not_replayed", "differing")] == [2, 2, 0]
    assert file.name in report.json["gaps"][0]
    assert str(report).startswith("Cannot tell")
    with pytest.raises(torchtap.TraceError, match=phrase):
        trace.tensor(1)
    with pytest.raises(torchtap.TraceError, match="cannot be replayed"):
        trace.diff(trace, match="values")
