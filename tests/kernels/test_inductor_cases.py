"""The sample programs of `nan`, with their models compiled by Inductor, and `check` on those."""

import pytest
import torch

import torchtap
from cases import CASES, expected_of, record_ported
from forks import DEVICE, forked

# The test device has no compiler.
COMPILED_ON = "cpu" if DEVICE == "sim" else DEVICE
# In the other programs the origin is in no model's forward(), or there is no model.
WITH_ORIGIN = [
    "attention_entropy_penalty",
    "checkpointed_angular_margin",
    "codebook_tokenizer",
    "contrastive_embedding",
    "half_precision_decoder",
    "log_energy_classifier",
    "padded_review_scorer",
    "poisson_regression_warmup",
]
# half_image_classifier overflows only in eager mode: a fused kernel computes in float32.
WITHOUT_HARM = [
    "cached_decoding",
    "dynamic_loss_scale",
    "half_image_classifier",
    "prototype_classifier",
]

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("name", WITH_ORIGIN)
def test_the_known_line_is_among_the_suspects_of_the_blamed_kernel(name):
    program = CASES / "nan" / f"{name}.py"
    expected = expected_of(program)
    report = record_ported(COMPILED_ON, program, compiled=True).nan()
    assert (report.cause, report.origin.phase) == ("computed", expected["phase"]), str(report)
    (line,) = expected["lines"]
    place = (str(program), line, expected["module"])
    assert place in [(op.file, op.line, op.module) for op in report.origin.fused]
    assert place in [(op.file, op.line, op.module) for op in report.suspects], str(report)
    assert program.read_text().splitlines()[line - 1].strip() in str(report)
    assert report.json["others"] == []


@pytest.mark.parametrize("name", WITHOUT_HARM)
def test_masks_and_skipped_steps_raise_no_alarm(name):
    trace = record_ported(COMPILED_ON, CASES / "nan" / f"{name}.py", compiled=True)
    assert any(call.op.startswith("inductor::") for call in trace)
    assert not trace.nan().found, str(trace.nan())
    assert not trace.check().findings, str(trace.check())


@forked
def test_check_follows_a_compiled_models_softmax_and_says_what_it_cannot_judge():
    model = torch.compile(torch.nn.Softmax(dim=1))
    with torchtap.record(values=True) as trace:
        torch.nn.functional.cross_entropy(model(torch.randn(2, 3)), torch.tensor([0, 1]))
    report = trace.check()
    (finding,) = report.findings
    assert (finding.rule, finding.call.fused[-1].op) == ("double-activation", "aten::_softmax")
    assert "lossy-cast" in [skipped.rule for skipped in report.skipped if skipped.partly]
