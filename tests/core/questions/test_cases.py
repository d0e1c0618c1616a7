"""Whole sample programs with known answers."""

import functools

import pytest

import torchtap
from cases import assert_blames, assert_diff_blames, programs, record_case
from checking import rules_of
from commands import cli, python


@programs("transparency")
def test_a_program_prints_the_same_when_recorded_with_all_options(program, folder):
    bare = python(program)
    assert bare.returncode == 0, bare.stderr
    options = ("--replayable", "--memory", "--stacks", "--capture", "nan", "--stop-on-nan")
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
    assert rules_of(trace.check()) == []
    assert (report := trace.replay()).reproduced, str(report)


@programs("nan")
@pytest.mark.usefixtures("own_torch_state", "folder")
def test_nan_blames_the_known_origin(program):
    trace = record_case(program)
    report = trace.nan(all=True)
    assert report.found == (report.origin is not None)
    assert_blames(report.origin, report, program)
    findings = [(finding.rule, finding.call.id) for finding in trace.check().findings]
    assert findings == ([("nan", report.origin.id)] if report.found else [])


@programs("diverge")
@pytest.mark.usefixtures("own_torch_state", "folder")
def test_diff_names_the_known_difference(program):
    assert_diff_blames(functools.partial(record_case, program), program)
