"""The sample programs of tests/cases, and their known answers."""

import json
import os
import runpy
import sys
import tempfile
import uuid
from pathlib import Path
from unittest import mock

import pytest

import porting
import torchtap
from commands import WITH_SUPPORT
from forks import in_fork
from warm import warm_run

CASES = Path(__file__).parents[1] / "cases"
# On a device dropout is one kernel, and a list of indices is copied there before it is used.
_ON_THE_CPU = {"aten::native_dropout": "aten::dropout", "aten::_to_copy": "aten::lift_fresh"}


def programs(kind):
    return pytest.mark.parametrize(
        "program", sorted((CASES / kind).glob("*.py")), ids=lambda path: path.stem
    )


def expected_of(program):
    return json.loads(program.with_name("expected.json").read_text())[program.name]


def _has_workers(program):
    """Only `run` follows a program into its workers."""
    return "num_workers" in program.read_text()


def _run(*command, replayable=False):
    trace = f"{uuid.uuid4()}.ttap"
    done = warm_run(
        "--replayable" if replayable else "--values", "-o", trace, *command, env=WITH_SUPPORT
    )
    assert done.returncode == 0, done.stderr
    return torchtap.load(trace)


def record_case(program, *arguments, replayable=False):
    """In this process, on the CPU."""
    if _has_workers(program):
        return _run(program, *arguments, replayable=replayable)
    with (
        mock.patch.object(tempfile, "tempdir", os.getcwd()),
        mock.patch.object(sys, "argv", [str(program), *arguments]),
        torchtap.record(values=True, replayable=replayable) as trace,
    ):
        runpy.run_path(str(program), run_name="__main__")
    return trace


def _record_ported(trace, device, program, arguments, compiled):
    porting.prepare(device)
    tempfile.tempdir = os.getcwd()
    with torchtap.record(trace, values=True):
        porting.run_on(device, program, arguments, compiled=compiled)


def record_ported(device, program, *arguments, compiled=False):
    """In another process, on that device or compiled."""
    if _has_workers(program):
        return _run(porting.__file__, *["--compiled"] * compiled, device, program, *arguments)
    trace = f"{uuid.uuid4()}.ttap"
    in_fork(
        _record_ported,
        trace=trace,
        device=device,
        program=program,
        arguments=arguments,
        compiled=compiled,
    )
    return torchtap.load(trace)


def assert_blames(call, report, program):
    expected = expected_of(program)
    assert (call is None) == (expected is None), str(report)
    if expected:
        on_device = any(tensor.device != "cpu" for tensor in call.outputs)
        assert (_ON_THE_CPU.get(call.op, call.op) if on_device else call.op) in expected["ops"], (
            str(report)
        )
        assert call.line in expected["lines"]
        assert (call.file, call.module, call.phase) == (
            str(program),
            expected["module"],
            expected["phase"],
        )
        assert program.read_text().splitlines()[call.line - 1].strip() in str(report)


def assert_diff_blames(record, program):
    """`record` takes the program's argument."""
    a, again, b = map(record, "aab")
    assert a.check().findings == ()
    same = a.diff(again)
    assert (same.identical, same.json["extras"], same.json["growth"]) == (True, [], []), str(same)
    report = a.diff(b)
    assert report.identical == (report.first is None)
    assert_blames(report.first, report, program)
    assert b.diff(a).identical == report.identical
