"""An override that a call goes around applies all the same, or says so."""

import contextlib
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import torchtap

pytestmark = pytest.mark.usefixtures("own_torch_state")


class Counted:
    calls = 0

    def __call__(self, original, *args, **kwargs):
        self.calls += 1
        return original(*args, **kwargs)


def run_overridden(op, program):
    """The number of calls of the override, and its warnings about fast paths."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torchtap.override(f"aten::{op}", counted := Counted()):
            program()
    messages = [str(warning.message) for warning in caught]
    return counted.calls, [text for text in messages if text.startswith("the override of")]


@contextlib.contextmanager
def slow_paths():
    torch.backends.mha.set_fastpath_enabled(False)
    # Once torch's test utilities are imported, `torch.backends.mkldnn.enabled` cannot be assigned.
    mkldnn = torch.backends.mkldnn.enabled
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
        torch._C._set_mkldnn_enabled(mkldnn)


def inference(module, *inputs, **options):
    return torch.no_grad()(lambda: module.eval()(*inputs, **options))


def encoder(activation):
    return nn.TransformerEncoderLayer(8, 2, 16, activation=activation, batch_first=True)


def optimizer_step(kind, **options):
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    return kind([weight], **options).step


X = torch.ones(2, 4, 8)


@pytest.mark.parametrize(
    ("module", "inputs", "fused", "ops"),
    [
        (lambda: encoder("gelu"), [X], "_transformer_encoder_layer_fwd", ["gelu", "add.Tensor"]),
        (lambda: encoder("relu"), [X], "_transformer_encoder_layer_fwd", ["relu", "addmm"]),
        (
            lambda: nn.MultiheadAttention(8, 2, batch_first=True),
            [X, X, X],
            "_native_multi_head_attention",
            ["linear", "softmax.int"],
        ),
        pytest.param(
            lambda: nn.LSTM(8, 8),
            [X],
            "mkldnn_rnn_layer",
            ["tanh", "sigmoid_"],
            marks=pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN"),
        ),
    ],
)
def test_a_modules_fast_path_is_named_once_and_its_remedy_works(module, inputs, fused, ops):
    program = inference(module(), *inputs)
    for op in ops:
        fast_calls, (message,) = run_overridden(op, lambda: (program(), program()))
        assert message.startswith(f"the override of aten::{op} ")
        assert f" aten::{fused}, " in message
        assert ("did not apply" in message) == (fast_calls == 0)
        with slow_paths():
            slow_calls, messages = run_overridden(op, lambda: (program(), program()))
        assert slow_calls > fast_calls
        assert not any(fused in text for text in messages)


def test_an_encoders_fast_path_is_noticed_on_nested_tensors():
    padding = torch.tensor([[False] * 4, [False] * 3 + [True]])
    program = inference(nn.TransformerEncoder(encoder("gelu"), 2), X, src_key_padding_mask=padding)
    calls, (message,) = run_overridden("gelu", program)
    assert calls == 0
    assert "torch.backends.mha.set_fastpath_enabled(False)" in message


@pytest.mark.parametrize("op", ["relu", "native_layer_norm", "sin"])
def test_an_operator_that_the_fast_path_calls_or_does_not_need_gives_no_warning(op):
    calls, messages = run_overridden(op, inference(encoder("gelu"), X))
    assert (calls > 0, messages) == (op == "native_layer_norm", [])


def test_fused_attention_is_named_and_its_remedy_works():
    def program():
        F.scaled_dot_product_attention(X[None], X[None], X[None])

    calls, (message,) = run_overridden("bmm", program)
    assert (calls, "SDPBackend.MATH" in message) == (0, True)
    with sdpa_kernel(SDPBackend.MATH):
        assert run_overridden("bmm", program) == (2, [])


def test_a_fused_or_foreach_optimizer_is_named_unless_it_calls_the_override():
    def run(op, **options):
        return run_overridden(op, optimizer_step(torch.optim.AdamW, **options))

    assert run("addcdiv_", foreach=False) == run("addcdiv_", foreach=True) == (1, [])
    calls, (message,) = run("addcdiv_", fused=True)
    assert (calls, "within aten::_fused_adamw_" in message) == (0, True)
    assert run("div.Tensor", foreach=False) == (1, [])
    calls, (message,) = run("div.Tensor", foreach=True)
    assert (calls, "within aten::_foreach_div_" in message) == (0, True)


def test_a_fast_path_that_is_overridden_too_gives_no_warning_and_nothing_stays_registered():
    before = torch._C._dispatch_dump("aten::_fused_adamw_")
    with torchtap.override("_fused_adamw_", fused := Counted()):
        assert run_overridden("sqrt", optimizer_step(torch.optim.AdamW, fused=True)) == (0, [])
    assert fused.calls == 1
    assert torch._C._dispatch_dump("aten::_fused_adamw_") == before


@pytest.mark.filterwarnings("ignore:code compiled by Inductor")
def test_an_override_applies_once_to_inductors_out_call_and_not_to_the_programs():
    compiled = torch.compile(lambda x: x @ x)
    x = torch.ones(4, 4)
    with torchtap.override("aten::mm", lambda original, a, b: original(a, b) + 1):
        assert compiled(x)[0, 0] == 5
        assert torch.mm(x, x, out=torch.empty(0))[0, 0] == 4
        with torchtap.override(
            "aten::mm.out", lambda original, a, b, out: original(a, b, out=out).neg_()
        ):
            assert compiled(x)[0, 0] == -4
    with (
        pytest.raises(RuntimeError, match=r"returned the shape \[4\], but compiled code needs"),
        torchtap.override("aten::mm", lambda original, a, b: a[0]),
    ):
        compiled(x)
    assert compiled(x)[0, 0] == 4
