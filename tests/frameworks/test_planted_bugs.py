"""`check` finds each silent bug when it is planted in a Trainer or a Lightning program."""

from pathlib import Path

import torchtap
from commands import WITH_SUPPORT, python

PROGRAM = Path(__file__).with_name("planted_program.py")
# For each bug, the comment that marks the user's line if it is not the bug's name.
IN_BOTH = {
    "stale-gradient": "in-library",
    "parameter-not-updated": "in-model",
    "graph-cut": None,
    "update-lost": "in-library",
    "double-activation": None,
    "loss-broadcast": None,
    "lossy-cast": None,
    "repeated-random": "in-model",
    "saved-tensor-overwritten": None,
    "nondeterministic": None,
}
BUGS = {
    **{f"{name}.{bug}": mark for name in ("trainer", "lightning") for bug, mark in IN_BOTH.items()},
    "trainer.wrong-mode": None,
    "trainer.recompute-mismatch": "in-model",
    "lightning.wrong-mode": "in-model",
    "lightning.clip-before-unscale": None,
    "lightning.replica-drift": "in-library",
}
HEALTHY = ["trainer.none", "lightning.none", "lightning.none-scaled", "lightning.none-parallel"]


def test_each_planted_bug_is_the_only_finding_and_healthy_runs_have_none(folder):
    """One test, so that one process imports both frameworks for all runs."""
    done = python(PROGRAM, *BUGS, *HEALTHY, env=WITH_SUPPORT)
    assert done.returncode == 0, done.stderr
    lines = PROGRAM.read_text().splitlines()
    for run in HEALTHY:
        report = torchtap.load(f"{run}.ttap").check()
        assert (report.findings, report.skipped) == ((), ()), f"{run}: {report}"
    for run, mark in BUGS.items():
        bug = run.partition(".")[2]
        report = torchtap.load(f"{run}.ttap").check()
        assert [finding.rule for finding in report.findings] == [bug], f"{run}: {report}"
        call = report.findings[0].call
        assert call.user_file == str(PROGRAM)
        assert lines[call.user_line - 1].endswith(f"# {mark or bug}"), f"{run}: {report}"
