"""`check` on whole programs. Run `a` is healthy, and run `b` has the expected bug, if any."""

import functools
import warnings

import pytest
import torch

import jobs
import torchtap
from cases import CASES, expected_of, programs, record_ported
from forks import DEVICE, in_fork

pytestmark = pytest.mark.usefixtures("folder")

# A trace of these bugs is like that of a healthy program: see docs/check.md.
NOT_FOUND = {"masked_patches", "robust_digits"}
# One program for each rule that needs no values.
WITHOUT_VALUES = [
    "actor_critic_control",
    "digit_classifier",
    "house_prices",
    "leaf_images",
    "padded_text_encoder",
    "parallel_churn_model",
    "review_multitask",
    "ring_gan",
    "transfer_classifier",
]
# The same for the rules that read summaries, which a device delivers late.
ON_DEVICE = [
    "attention_pooling",
    "citation_graph",
    "denoising_autoencoder",
    "embedding_adapter",
    "long_sequence_tagger",
    "residual_tower",
    "sensor_regression",
]


def _record_both(program, values):
    torch.multiprocessing.spawn = functools.partial(
        torch.multiprocessing.start_processes, start_method="fork"
    )
    # torch can hang when it frees DistributedDataParallel after its process group.
    torch.distributed.destroy_process_group = lambda: None
    for side in "ab":
        status = jobs.record_job(
            f"{side}.ttap", jobs.run_script, program, side, values=values, memory=values
        )
        assert status == 0 or (side == "b" and expected_of(program))


def assert_right_answers(program, traces):
    for trace, expected in zip(traces, (None, expected_of(program)), strict=True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore" if expected else "error", torchtap.TraceWarning)
            report = trace.check()
        if expected is None or program.stem in NOT_FOUND:
            assert (report.findings, report.cannot_tell) == ((), False), str(report)
            continue
        assert [finding.rule for finding in report.findings] == [expected["rule"]], str(report)
        (finding,) = report.findings
        assert (finding.call.file, finding.certain) == (str(program), True)
        assert finding.call.line in expected["lines"], str(report)
        assert program.read_text().splitlines()[finding.call.line - 1].strip() in str(report)
        if "ranks" in expected:
            assert set() < set(finding.ranks) <= set(expected["ranks"]), str(report)


def check_case(program, *, values):
    in_fork(_record_both, program=program, values=values)
    assert_right_answers(program, map(torchtap.load, ("a.ttap", "b.ttap")))


@programs("check")
def test_the_known_bug_is_the_only_finding(program):
    check_case(program, values=True)


@pytest.mark.parametrize("name", WITHOUT_VALUES)
def test_without_values(name):
    check_case(CASES / "check" / f"{name}.py", values=False)


@pytest.mark.parametrize("name", ON_DEVICE)
def test_on_an_accelerator(name):
    program = CASES / "check" / f"{name}.py"
    assert_right_answers(program, [record_ported(DEVICE, program, side) for side in "ab"])
