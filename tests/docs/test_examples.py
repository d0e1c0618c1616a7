"""The programs in examples/, run as their docstrings say."""

from collections import Counter

import pytest

import torchtap
from commands import ROOT, cli, python

pytestmark = pytest.mark.usefixtures("folder")

EXAMPLES = ROOT / "examples"


def test_quickstart_has_forward_backward_and_the_update():
    done = cli("run", EXAMPLES / "quickstart.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("loss ")
    trace = torchtap.load("quickstart.ttap")
    calls = list(trace.calls(op=["addmm", "relu", "threshold_backward", "add_"]))
    assert [call.op.removeprefix("aten::") for call in calls] == [
        *("addmm", "relu", "addmm", "threshold_backward"),
        *["add_"] * 4,
    ]
    assert [call.outputs[0].shape for call in calls[4:]] == [(8, 4), (8,), (2, 8), (2,)]
    assert trace.check().findings == ()


def test_generation_runs_each_layer_for_each_token():
    layers, vocabulary, prompt_tokens, new_tokens = 6, 50257, 7, 3
    prompt = "one, two, three, four"
    done = cli("run", EXAMPLES / "generate_text.py", prompt, "--tokens", str(new_tokens))
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"{prompt}, five")  # Only pretrained weights give this.

    trace = torchtap.load("generate_text.ttap")
    keys = [call.inputs[1].shape[2] for call in trace.calls("call", op="scaled_dot_product_*")]
    assert keys == [prompt_tokens + token for token in range(new_tokens) for _ in range(layers)]
    choices = [call.inputs[0].shape for call in trace.calls(op="argmax")]
    assert choices == [(1, vocabulary)] * new_tokens
    assert trace.check().findings == ()


def test_the_resnet_step_takes_each_convolution_through_backward_and_the_update():
    done = python(EXAMPLES / "resnet_step.py")
    assert done.returncode == 0, done.stderr
    trace = torchtap.load("resnet_step.ttap")
    assert f"{len(trace)} calls" in done.stdout
    assert next(iter(trace)).inputs[0].shape == (4, 3, 64, 64)

    def tensors(op, position):
        return Counter(call.inputs[position].id for call in trace.calls(op=op))

    weights = tensors("convolution", 1)
    assert len(weights) == 20  # The stem, 16 in the blocks and 3 in their shortcuts.
    assert tensors("convolution_backward", 2) == weights
    assert tensors("add_", 0) >= weights
    assert trace.check().findings == ()
