"""Every released format version opens, whole."""

import json
from pathlib import Path

import pytest

import torchtap
from commands import cli, only, show_json
from torchtap import _core

GOLDEN = Path(__file__).parents[1] / "golden"
VERSIONS = range(1, _core.FORMAT_VERSION + 1)


def assert_holds(found, expected):
    """Later releases may add fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize("version", VERSIONS)
def test_every_call_reads_as_it_did_when_it_was_written(version):
    trace = GOLDEN / f"v{version}.ttap"
    assert (trace / "manifest").read_text() == f"torchtap trace {version}\n"
    expected = list(map(json.loads, trace.with_suffix(".jsonl").read_text("utf-8").splitlines()))
    assert_holds(show_json(trace), expected)
    tree = cli("show", trace, "--level", "all", "--plain")
    assert tree.stdout == trace.with_suffix(".txt").read_text()
    assert "damaged" not in tree.stderr


@pytest.mark.parametrize("version", VERSIONS)
def test_questions_are_still_answered(version, folder):
    trace = GOLDEN / f"v{version}.ttap"
    origin = json.loads(cli("nan", trace, "--json").stdout)["origin"]
    assert (origin["op"], origin["step"], origin["scopes"]) == ("aten::log", 1, ["forward \u4e2d"])
    assert cli("repro", trace, "-o", "out").returncode == 0
    assert cli("diff", trace, trace).returncode == 0


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_run_agrees_with_itself_in_the_format_before(version):
    old, new = (torchtap.load(GOLDEN / f"v{n}-replayable.ttap") for n in (version - 1, version))
    assert old.diff(new).identical
    assert new.diff(old).identical


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_data_still_replays(version):
    trace = torchtap.load(GOLDEN / f"v{version}-replayable.ttap")
    assert trace.replay().reproduced
    assert trace.tensor(only(trace, "mul").outputs[0].id).tolist() == [14, -14, -26, -38]


@pytest.mark.parametrize("version", VERSIONS)
def test_memory_events_still_read(version):
    report = torchtap.load(GOLDEN / f"v{version}-memory.ttap").memory()
    rates = [(line.cause, line.bytes_per_step) for line in report.growth]
    assert rates == [("view", 32 * 16 * 4), ("graph", 4)]
    failure = report.devices[0].json["failure"]
    alive = 2 * 17 * 16 * 4 + 4 * (32 * 16 * 4 + 4) + 64
    assert (failure["request_bytes"], failure["alive"]["bytes"]) == (2**60, alive)
    assert failure["alive"]["external_bytes"] == 64
