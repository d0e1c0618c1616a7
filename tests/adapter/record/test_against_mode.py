"""Level `op` and the text form, against a Python TorchDispatchMode on the installed torch."""

import contextlib
import random
import re
import warnings

import numpy
import pytest
import torch
import transformers
from torch import nn
from torch.autograd import forward_ad

import torchtap
import workloads
from mode_differences import (
    FROM_DATA,
    OUT_OF_PLACE,
    RANGE_MARKERS,
    RESHAPE,
    RESOLVED_ARGUMENT,
    SAVED_DETACH,
    differences,
)
from opinfo_sweep import sweep
from text_mode import TextMode


def seed():
    random.seed(0)
    numpy.random.seed(0)
    torch.default_generator.manual_seed(0)


def run_both(prepare):
    """`prepare` returns the program. Gives the mode's lines and the trace's, from separate runs."""
    seed()
    program = prepare()
    with TextMode() as mode:
        program()
    seed()
    program = prepare()
    with torchtap.record() as trace:
        program()
    return mode.lines, trace.text().splitlines()


def autocast_example():
    x = torch.randn(2, 3, requires_grad=True)
    y = torch.randn(3, 4)
    with torch.autocast("cpu"):
        (x @ y).sum().backward()


def test_autocast_example_is_line_for_line_what_a_mode_prints():
    logged, recorded = run_both(lambda: autocast_example)
    assert any("aten.mm.default" in line for line in recorded)
    if torch.__version__ < "2.10":
        # There a detach under a mode calls itself a second time.
        assert differences(logged, recorded) == {SAVED_DETACH}
    else:
        assert recorded == logged


def test_a_keyword_device_is_written_as_an_f_string_writes_it_and_a_string_keeps_its_quotes():
    def program():
        x = torch.ones(2, device=torch.device("cpu", 0))
        torch.div(x, 2, rounding_mode="floor").to("meta", torch.half)
        torch.ops.aten._assert_async.msg(x[0], "positional")

    logged, recorded = run_both(lambda: program)
    assert recorded == logged
    for text in ("device=cpu:0,", "rounding_mode='floor')", "device=meta", ", 'positional')"):
        assert text in "".join(recorded)


def test_the_comparison_notices_a_wrong_flow_argument_or_call():
    logged, recorded = run_both(lambda: autocast_example)
    text = "\n".join(recorded)
    for wrong in (
        text.replace("($3, $2)", "($2, $3)"),
        text.replace("$8: bf16[4, 3] = aten.t.default($2)", "$8: bf16[4, 3] = aten.t.default($99)"),
        text.replace("[2, 4])", "[2, 5])"),
        text.replace("aten.sum", "aten.mean"),
        "\n".join(recorded[1:]),
        f"{text}\n{recorded[2]}",
    ):
        assert wrong != text
        with pytest.raises(AssertionError):
            differences(logged, wrong.splitlines())


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 6)

    def forward(self, x):
        hidden = self.layer(x).mul_(x).add_(1)
        hidden[:, :2].neg_()
        hidden[0] = 2.5
        return hidden.t_().unsqueeze_(0).clamp(min=-1)


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout()), (3, 6)


def convnet():
    layers = (nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 2), nn.LogSoftmax(1)), (2, 3, 8, 8)


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    return transformers.ResNetForImageClassification(config), (2, 3, 32, 32)


def gru():
    return nn.GRU(4, 5, num_layers=2), (3, 2, 4)


def encoder_layer():
    return nn.TransformerEncoderLayer(8, 2, 16), (5, 2, 8)


def in_place():
    return InPlace(), (3, 6)


MODELS = (mlp, convnet, resnet, gru, encoder_layer, in_place)


def prepare_model(build, context):
    model, shape = build()
    batch = torch.randn(shape)

    def program():
        with context():
            output = model(batch)
            output = output if isinstance(output, torch.Tensor) else output[0]
            if output.requires_grad:
                output.sum().backward()

    return program


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("context", [contextlib.nullcontext, lambda: torch.autocast("cpu")])
def test_models_in_training(build, context):
    found = differences(*run_both(lambda: prepare_model(build, context)))
    assert found <= {SAVED_DETACH, OUT_OF_PLACE, RESHAPE}


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_models_without_autograd(build, context):
    assert differences(*run_both(lambda: prepare_model(build, context))) <= {OUT_OF_PLACE, RESHAPE}


@pytest.mark.parametrize("name", ["mlp", "llama", "gpt2"])
def test_benchmark_workloads(name):
    found = differences(*run_both(workloads.WORKLOADS[name]))
    assert found <= {SAVED_DETACH, OUT_OF_PLACE, RESHAPE, RANGE_MARKERS, FROM_DATA}


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_optimizers_that_take_lists(options):
    def prepare():
        layer = nn.Linear(3, 2)
        layer(torch.randn(4, 3)).sum().backward()
        return torch.optim.Adam(layer.parameters(), **options).step

    assert differences(*run_both(prepare)) <= {RANGE_MARKERS, FROM_DATA}


def test_calls_of_the_conjugate_and_negative_fallbacks():
    def program():
        x = torch.randn(3, dtype=torch.complex64)
        x.conj().sin()
        x.conj().imag.cos()
        x.conj().expand(2, 3)

    assert differences(*run_both(lambda: program)) == {RESOLVED_ARGUMENT}


def test_calls_of_forward_mode_formulas():
    def program():
        with forward_ad.dual_level():
            forward_ad.make_dual(torch.randn(3), torch.randn(3)).sin().exp()

    # The two calls that make and open a dual tensor reach a mode only as the alias inside them.
    logged, recorded = (
        [re.sub(r"\$\d+", "$", line) for line in lines if not re.search("alias|_dual|_fw_", line)]
        for lines in run_both(lambda: program)
    )
    assert recorded == logged
    assert len(recorded) > 8


# These ask whether their tensors are subclasses, and compute in another way under a mode.
OTHER_FORMULA_UNDER_A_MODE = {
    "__getitem__",
    "combinations",
    "cumprod",
    "linalg.householder_product",
    "linalg.matrix_rank",
    "masked.cumprod",
    "masked.median",
    "matrix_exp",
    "max",
    "median",
    "min",
    "msort",
    "nanmedian",
    "nanquantile",
    "ormqr",
    "prod",
    "quantile",
}


def prepare_sample(info):
    grad = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu")
    # Not sample_inputs, which inspects the whole Python stack each time.
    sample = next(iter(info.sample_inputs_func(info, "cpu", torch.float32, grad)))

    def program():
        output = info(sample.input, *sample.args, **sample.kwargs)
        if getattr(output, "requires_grad", False) and output.layout == torch.strided:
            output.backward(torch.ones_like(output))
        torch.ones(1)  # Some samples call nothing.

    return program


def test_the_first_sample_of_every_operator_in_opinfo():
    from torch.testing._internal.common_methods_invocations import op_db

    infos = [info for info in op_db if torch.float32 in info.supported_dtypes("cpu")]
    assert len(infos) > 600
    failures = {}
    for info in infos:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                prepare_sample(info)()
            except (RuntimeError, AssertionError, StopIteration):
                continue  # It needs a GPU.
            lines = run_both(lambda info=info: prepare_sample(info))
        try:
            differences(*lines)
        except AssertionError as error:
            failures[info.name] = str(error)
    assert {name: failures[name] for name in failures.keys() - OTHER_FORMULA_UNDER_A_MODE} == {}


# Beside the test above, so that the two mostly share a process and its import of OpInfo.
@pytest.mark.usefixtures("own_torch_state")
def test_a_seeded_part_of_opinfo_is_bit_identical_when_recorded():
    counts, failures = sweep(samples_per_operator=2, share=0.25)
    assert failures == []
    assert counts["same"] > 250
