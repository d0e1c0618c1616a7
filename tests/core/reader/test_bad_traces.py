"""Damaged traces, and paths that are not traces: each gets a clear message, and never a crash."""

import json
import os
import random
import shutil
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchtap
from commands import TORCHTAP, assert_error, cli, run, write
from torchtap._core import FORMAT_VERSION

COMMANDS = pytest.mark.parametrize("command", ["show", "stats"])
CALLS = 1500
VERSION = slice(8, 16)
FIRST_BLOCK_LENGTH = slice(16, 20)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    x = torch.ones(2)
    with torchtap.record(tmp_path_factory.mktemp("bad") / "whole.ttap") as recorded:
        for number in range(CALLS):
            x = x.add(number)
    return recorded


@pytest.fixture
def segment(whole, folder):
    """The one file of calls in bad.ttap, a copy of the whole trace."""
    (path,) = shutil.copytree(whole.path, folder / "bad.ttap").glob("*.seg")
    return path


def replace(path, content):
    path.unlink()  # Some file systems flush a file that is truncated, which is slow.
    path.write_bytes(content)


def overwrite(path, where, content):
    changed = bytearray(path.read_bytes())
    changed[where] = content
    replace(path, changed)


def flip(content, offset, bit=0):
    return content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]


def finished_lines(text):
    """Damage can part the beginning of a call from its end."""
    return [line for line in text.splitlines() if not line.endswith("# unfinished")]


def count_intact_calls(expected):
    """Reads bad.ttap, which must warn, and give a beginning of the `expected` lines."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lines = finished_lines(torchtap.load("bad.ttap").text())
    assert {warning.category for warning in caught} == {torchtap.TraceWarning}
    assert lines == expected[: len(lines)]
    return len(lines)


@COMMANDS
def test_a_missing_path_is_named(folder, command):
    assert_error(cli(command, "absent.ttap"), "no trace at 'absent.ttap'", "torchtap run")


@COMMANDS
@pytest.mark.parametrize("path", ["train.py", "empty", "pipe", "/dev/zero"])
def test_what_is_no_trace_is_refused(folder, command, path):
    write("train.py", "import torch")
    os.mkdir("empty")
    os.mkfifo("pipe")
    assert_error(cli(command, path), f"'{path}' is not a trace", "NAME.ttap")


def test_load_raises_errors_that_can_be_told_apart(folder):
    with pytest.raises(FileNotFoundError, match=r"absent\.ttap"):
        torchtap.load("absent.ttap")
    with pytest.raises(torchtap.TraceError, match="is not a trace") as raised:
        torchtap.load(write("train.py", "import torch"))
    assert not isinstance(raised.value, FileNotFoundError)


@pytest.mark.parametrize(
    "manifest", [b"", b"torchtap trace ", b"torchtap trace 0\n", b"torchtap trace -1\n", b"\xff\0"]
)
def test_a_damaged_manifest_is_named(segment, manifest):
    replace(segment.with_name("manifest"), manifest)
    assert_error(cli("show", "bad.ttap"), "manifest is damaged")


@COMMANDS
def test_a_newer_format_asks_for_an_upgrade(segment, command):
    newer = FORMAT_VERSION + 1
    replace(segment.with_name("manifest"), b"torchtap trace %d\n" % newer)
    done = cli(command, "bad.ttap")
    assert_error(done, f"format version {newer}", "upgrade torchtap")
    assert done.stdout == ""


def test_a_damaged_version_costs_only_its_own_segment(folder):
    with torchtap.record("bad.ttap"), ThreadPoolExecutor(1) as pool:
        torch.ones(1)
        pool.submit(torch.zeros, 1).result()
    first, _ = sorted((folder / "bad.ttap").glob("*.seg"))
    overwrite(first, VERSION, struct.pack("<Q", FORMAT_VERSION + 64))
    done = cli("show", "bad.ttap", "--plain")
    assert (done.returncode, done.stdout.count("\n"), "aten.zeros" in done.stdout) == (0, 1, True)
    assert f"{first.name}' is damaged" in done.stderr


def test_a_copy_of_a_segment_is_named_and_left_out(whole, segment):
    shutil.copy(segment, segment.with_name(f"{segment.stem} (1).seg"))
    done = cli("show", "bad.ttap", "--plain")
    assert done.stdout == whole.text()
    (warning,) = done.stderr.splitlines()
    assert "is a copy of" in warning


@pytest.mark.parametrize(
    "damage", [flip, lambda content, size: content[:size]], ids=["flip", "cut"]
)
def test_the_commands_give_the_intact_part_and_a_warning(whole, segment, damage):
    replace(segment, damage(segment.read_bytes(), segment.stat().st_size // 2))
    shown, totalled = cli("show", "bad.ttap", "--plain"), cli("stats", "bad.ttap", "--json")
    for done in (shown, totalled):
        assert done.returncode == 0
        (warning,) = done.stderr.splitlines()
        assert warning.startswith("torchtap: warning: ")
        assert f"{segment.name}' is damaged" in warning
    lines = finished_lines(shown.stdout)
    assert CALLS / 4 < len(lines) < CALLS
    assert lines == whole.text().splitlines()[: len(lines)]
    answer = json.loads(totalled.stdout)
    assert answer["calls"] == len(shown.stdout.splitlines())
    assert "is damaged" in answer["warnings"][0]


def test_no_flipped_bit_goes_unnoticed_or_changes_a_call(whole, segment):
    content, expected = segment.read_bytes(), whole.text().splitlines()
    choice = random.Random(0)
    offsets = [*range(40), len(content) - 1]
    for offset in offsets + choice.sample(range(40, len(content)), 300):
        replace(segment, flip(content, offset, choice.randrange(8)))
        assert count_intact_calls(expected) < CALLS, offset


def test_a_longer_piece_of_a_file_holds_no_fewer_calls(whole, segment):
    content, expected = segment.read_bytes(), whole.text().splitlines()
    counts = []
    for size in [*range(40), *range(40, len(content), len(content) // 200), len(content) - 1]:
        replace(segment, content[:size])
        counts.append(count_intact_calls(expected))
    assert counts == sorted(counts)
    assert counts[0] == 0
    assert counts[-1] > CALLS / 2


def test_a_stray_file_does_not_hide_the_calls(whole, segment):
    segment.with_name("stray.seg").write_bytes(random.Random(0).randbytes(10_000))
    assert count_intact_calls(whole.text().splitlines()) == CALLS


@COMMANDS
@pytest.mark.parametrize("length", [2**27 - 1, 2**31 - 1])
def test_a_huge_length_allocates_nothing(segment, command, length):
    overwrite(segment, FIRST_BLOCK_LENGTH, struct.pack("<I", length))
    done = run("sh", "-c", 'ulimit -d 100000 && exec "$@"', "sh", TORCHTAP, command, "bad.ttap")
    assert done.returncode == 0, done.stderr
    assert "is damaged" in done.stderr
