"""The sample programs have the same answers on an accelerator."""

import functools

import pytest

from cases import assert_blames, assert_diff_blames, programs, record_ported
from forks import DEVICE

pytestmark = pytest.mark.usefixtures("folder")


@programs("nan")
def test_nan_blames_the_known_origin(program):
    report = record_ported(DEVICE, program).nan()
    assert_blames(report.origin, report, program)


@programs("diverge")
def test_diff_names_the_known_difference(program):
    assert_diff_blames(functools.partial(record_ported, DEVICE, program), program)
