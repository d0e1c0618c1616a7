"""Whole sample programs with known answers."""

import json
import os
import runpy
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

import torchtap
from commands import cli, python

CASES = Path(__file__).parents[2] / "cases"


def programs(kind):
    return pytest.mark.parametrize(
        "program", sorted((CASES / kind).glob("*.py")), ids=lambda path: path.stem
    )


def record(program, monkeypatch, *arguments):
    if "num_workers" in program.read_text():  # Only `run` follows a program into its workers.
        trace = f"{uuid.uuid4()}.ttap"
        assert cli("run", "--values", "-o", trace, program, *arguments).returncode == 0
        return torchtap.load(trace)
    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    monkeypatch.setattr(sys, "argv", [str(program), *arguments])
    with torchtap.record(values=True) as trace:
        runpy.run_path(str(program), run_name="__main__")
    return trace


def assert_blames(call, report, program):
    expected = json.loads(program.with_name("expected.json").read_text())[program.name]
    assert (call is None) == (expected is None), str(report)
    if expected:
        assert call.op in expected["ops"], str(report)
        assert call.line in expected["lines"]
        assert (call.file, call.module, call.phase) == (
            str(program),
            expected["module"],
            expected["phase"],
        )
        assert program.read_text().splitlines()[call.line - 1].strip() in str(report)


@programs("transparency")
def test_a_program_prints_the_same_when_recorded_with_all_options(program, folder):
    bare = python(program)
    assert bare.returncode == 0, bare.stderr
    options = ("--values", "--stacks", "--capture", "nan", "--stop-on-nan")
    watched = cli("run", "-o", "out.ttap", *options, program)
    # With torch 2.9 each rank's gloo first prints a line, and the ranks' words run into each other.
    seen, expected = (
        done.stdout.split("\n")[done.stdout.count("[Gloo] Rank") :] for done in (watched, bare)
    )
    assert (watched.returncode, seen) == (0, expected), watched.stderr
    assert "torchtap: warning" not in watched.stderr
    trace = torchtap.load("out.ttap")
    assert any(call.file == str(program) for call in trace)
    assert not trace.nan().found


@programs("nan")
@pytest.mark.usefixtures("own_torch_state", "folder")
def test_nan_blames_the_known_origin(program, monkeypatch):
    report = record(program, monkeypatch).nan(all=True)
    assert report.found == (report.origin is not None)
    assert_blames(report.origin, report, program)


@programs("diverge")
@pytest.mark.usefixtures("own_torch_state", "folder")
def test_diff_names_the_known_difference(program, monkeypatch):
    a, again, b = (record(program, monkeypatch, side) for side in "aab")
    same = a.diff(again)
    assert (same.identical, same.json["extras"], same.json["growth"]) == (True, [], [])
    report = a.diff(b)
    assert report.identical == (report.first is None)
    assert_blames(report.first, report, program)
    assert b.diff(a).identical == report.identical
