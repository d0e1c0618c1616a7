"""What `nan` counts as harm beyond a loss, a gradient and a weight, and how it ranks origins."""

import contextlib
import io
import math

import numpy
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import torchtap
from commands import cli, record_code

pytestmark = pytest.mark.usefixtures("own_torch_state")


def ask(program):
    torch.manual_seed(0)
    with torchtap.record(values=True) as trace, contextlib.suppress(RuntimeError, ValueError):
        program()
    return trace.nan(all=True)


def harm_of(program):
    """The origin's operator and its first harm, which must be certain."""
    report = ask(program)
    assert (report.found, report.certain) == (True, True), str(report)
    return report.origin.op.removeprefix("aten::"), report.json["harms"][0]["kind"]


def with_nan():
    return torch.tensor([-1.0, 0.25, 0.5]).sqrt()


def overflowed():
    return torch.tensor([1.0, 300.0, 400.0], dtype=torch.float16).square()


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("average", torch.zeros(3))

    def forward(self, x):
        return self.function(self, x)


HARMS = {
    "raised": [
        lambda x: torch.multinomial(x, 1),
        lambda x: nn.functional.binary_cross_entropy(x, torch.ones(3)),
        lambda x: torch.linalg.cholesky(x.diag()),
        # torch.compile turns validation off for the rest of the process.
        lambda x: torch.distributions.Normal(x, 1.0, validate_args=True),
    ],
    "decision": [
        lambda x: x.argmax().item(),
        lambda x: torch.arange(3.0)[x.topk(1).indices].tolist(),
        lambda x: x.long().tolist(),
        lambda x: torch.where(x > 0.1, 1.0, 0.0).tolist(),
    ],
    "state": [lambda x: Applies(lambda self, x: self.average.lerp_(x, 0.1).new_ones(1))(x)],
    "saved": [lambda x: torch.save(x, io.BytesIO()), lambda x: safetensors.torch.save({"x": x})],
    "returned": [lambda x: Applies(lambda self, x: {"scores": x * 2})(x)],
}


@pytest.mark.parametrize(
    ("kind", "use"), [(kind, use) for kind, uses in HARMS.items() for use in uses]
)
def test_each_kind_of_harm(kind, use):
    assert harm_of(lambda: use(with_nan())) == ("sqrt", kind)
    assert not ask(lambda: use(with_nan().nan_to_num(0.5))).found


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.isnan().any().item(),
        lambda x: (x != x).sum().item(),
        lambda x: x[x.isfinite()].tolist(),
        lambda x: torch.where(x.isfinite() & (x > 0), x, 0).tolist(),
        lambda x: x.nansum().item(),
        lambda x: x.argmax(),
    ],
)
def test_testing_for_it_is_no_harm_nor_is_a_decision_that_goes_nowhere(use):
    report = ask(lambda: use(with_nan()))
    assert not report.found, str(report)


def test_a_mask_may_decide_be_returned_and_be_saved():
    def program():
        scores = Applies(lambda self, x: x.masked_fill(x < 0, -math.inf))(torch.randn(8))
        torch.save(scores, io.BytesIO())
        scores.argmax().item(), scores.topk(2).indices.tolist()
        torch.multinomial(scores.softmax(0), 1).item()

    assert not ask(program).found


@pytest.mark.parametrize(
    "hide",
    [
        lambda x: torch.full_like(x, 300) / x.sqrt(),
        lambda x: torch.full_like(x, 300) * x.rsqrt(),
        lambda x: x.clamp(max=torch.finfo(x.dtype).max - 1000),
        lambda x: x.nan_to_num(),
    ],
)
def test_an_overflow_that_becomes_a_wrong_finite_number(hide):
    assert harm_of(lambda: hide(overflowed()).tolist()) == ("pow", "saturated")


@pytest.mark.parametrize(
    "program",
    [
        lambda: 1 / (1 + torch.tensor([200.0, 1.0]).exp()),
        lambda: 1 / (1 + torch.tensor([20.0, 1.0], dtype=torch.float16).exp()),
        lambda: overflowed().tanh(),
        lambda: overflowed().clamp(max=100),
        lambda: overflowed().neg().exp(),
    ],
)
def test_an_overflow_whose_limit_is_the_right_answer_is_harmless(program):
    report = ask(lambda: program().tolist())
    assert (report.found, report.json["harmless"]) == (False, 1), str(report)


def test_the_overflow_that_t5_clamps_in_float16():
    def program(gain):
        sizes = {"num_layers": 2, "d_model": 16, "d_kv": 4, "d_ff": 32, "num_heads": 2}
        model = transformers.T5EncoderModel(transformers.T5Config(vocab_size=9, **sizes)).eval()
        model.encoder.block[1].layer[1].DenseReluDense.wo.weight.data *= gain
        model.half()(torch.arange(9)[None]).last_hidden_state.tolist()

    assert not ask(lambda: program(1)).found
    report = ask(lambda: program(70_000))
    assert report.origin.module == "encoder.block.1.layer.1.DenseReluDense.wo"
    assert report.json["harms"][0]["kind"] == "saturated"


def scaled_training(scale, *, skips=True, poison=lambda step: 1.0):
    model = nn.Linear(4, 1).half()
    for step in range(12):
        model.zero_grad()
        (model(torch.ones(4).half()).float() * poison(step) * scale).sum().backward()
        if skips and not all(p.grad.isfinite().all() for p in model.parameters()):
            scale /= 4
            continue
        for parameter in model.parameters():
            parameter.data -= parameter.grad / scale


def test_a_step_that_the_programs_own_scaler_skips_changes_no_weight():
    report = ask(lambda: scaled_training(2.0**20))
    assert not report.found, str(report)
    assert {source["fate"] for source in report.json["sources"]} == {"skipped"}
    assert harm_of(lambda: scaled_training(2.0**20, skips=False))[1] == "gradient"


def test_a_scaler_that_skips_every_step_has_stopped_learning():
    def program():
        weight = torch.zeros(2, requires_grad=True)
        for step in range(40):
            weight.grad = None
            (weight.sqrt().sum() * 2.0 ** (10 - step)).backward()
            if weight.grad.isfinite().all():
                weight.data -= weight.grad

    report = ask(program)
    assert (report.origin.node, report.json["skipped_steps"]) == ("SqrtBackward0", 40)


def test_a_value_that_only_leaves_torch_is_uncertain_and_hides_no_sure_harm():
    def metric():
        numpy.nanmean((torch.zeros(2) / torch.tensor([0, 1])).numpy())

    alone = ask(metric)
    assert (alone.found, alone.certain) == (True, False)
    assert "cannot tell whether it does harm" in str(alone)
    both = ask(
        lambda: (
            metric(),
            with_nan().argmax().item(),
            torch.save(-torch.ones(1).neg().log(), io.BytesIO()),
        )
    )
    assert (both.origin.op, both.certain) == ("aten::sqrt", True)
    others = [(other["origin"]["op"], other["certain"]) for other in both.json["others"]]
    assert others == [("aten::log", True), ("aten::div", False)]


def test_an_evaluation_that_fails_on_the_same_line_before_training_does_is_named():
    weight = torch.full((2,), 100.0, requires_grad=True)

    def loss():
        return weight.exp().sum()

    report = ask(lambda: (loss().item(), loss().backward()))
    assert (report.json["earlier"]["index"], report.origin.index) == (0, 3)
    assert "earlier  call 0, in step 0, began a NaN or Inf on this line" in str(report)
    assert ask(lambda: (loss().backward(), loss().item())).json["earlier"] is None


def test_the_path_marks_where_a_masked_nan_comes_back_and_names_what_it_poisons():
    def program():
        model = nn.Linear(3, 3)
        y = model(torch.ones(3))
        torch.where(y > 0, y.sqrt(), 0).sum().backward()
        torch.optim.Adam(model.parameters()).step()

    report = ask(program)
    assert report.json["comes_back"]["phase"] == "backward"
    assert "<- the masked value comes back" in str(report)
    names = {state["name"] for state in report.json["poisoned"]}
    assert {"weight", "weight.exp_avg"} <= names


@pytest.mark.filterwarnings("ignore:.*--max-size")
def test_a_value_that_is_older_than_a_trimmed_trace():
    with torchtap.record(values=True, max_size="1MB") as trace:
        bad, x = with_nan(), torch.ones(3)
        for _ in range(15_000):
            x = x + torch.randn(3)
        (x + bad).argmax().item()
    report = trace.nan()
    assert (report.cause, report.origin.op, report.json["trimmed"]) == (
        "trimmed",
        "aten::add",
        True,
    )
    assert "cannot tell what made it" in str(report)


def test_with_no_readable_tensor_it_cannot_tell():
    with torchtap.record(values=True) as trace:
        torch.ones(2, device="meta").log()
    done = cli("nan", trace.path)
    assert (done.returncode, done.stdout.split()[:2]) == (2, ["Cannot", "tell"])


def test_stop_on_nan_does_not_put_off_a_real_alarm_after_false_ones(folder):
    code = """
        prior = torch.nn.Parameter(torch.tensor([0.0, -float("inf")]))
        optimizer = torch.optim.SGD([prior])
        for step in range(40):
            optimizer.zero_grad()
            (prior.softmax(0)[0] - 2 * (step == 21)).sqrt().backward()
            optimizer.step()
            print(step)
    """
    done = record_code(code, "--stop-on-nan")
    assert (done.returncode, done.stdout.split()[-1]) == (1, "20"), done.stderr
    assert "It comes from aten.sqrt" in done.stderr
