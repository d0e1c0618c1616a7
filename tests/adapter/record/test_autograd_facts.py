"""`requires_grad`, grad mode and saved tensors, against what autograd itself says."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchtap
from commands import only


def test_requires_grad_and_grad_mode():
    x, frozen = torch.ones(2, requires_grad=True), torch.ones(2)
    with torchtap.record() as trace:
        x.mul(frozen)
        with torch.no_grad():
            x.add(frozen)
        with torch.inference_mode():
            x.sub(frozen)
        frozen.requires_grad_().neg()
    calls = [only(trace, op) for op in ("mul", "add", "sub", "neg")]
    assert [call.grad_enabled for call in calls] == [True, False, False, True]
    assert [[tensor.requires_grad for tensor in call.inputs + call.outputs] for call in calls] == [
        [True, False, True],
        [True, False, False],
        [True, False, False],
        [True, True],
    ]
    assert calls[3].inputs[0].id == calls[0].inputs[1].id


def leaf(*shape):
    return torch.rand(*shape, requires_grad=True)


def write_into_view():
    base = leaf(3, 2).clone()
    base[0].mul_(leaf(2))
    base[1].exp_()


PROGRAMS = {
    "one side": lambda: leaf(2, 3) @ torch.ones(3, 4),
    "both sides": lambda: leaf(2, 3) @ leaf(3, 4),
    "nothing": lambda: (leaf(2) + leaf(2)).sum(),
    "results": lambda: leaf(2, 3).softmax(1).max(1),
    "in place": lambda: leaf(5).clone().relu_(),
    "list": lambda: leaf(3, 4)[torch.tensor([0, 1]), torch.tensor([[1], [2]])],
    "layers": lambda: nn.TransformerEncoderLayer(8, 2, 16)(leaf(3, 2, 8)),
    "convolution": lambda: nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3))(leaf(4, 2, 5)),
    "loss": lambda: nn.functional.cross_entropy(leaf(2, 3), torch.tensor([0, 1])),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_saved_tensors_are_those_that_a_pack_hook_gets(program):
    packed = []

    def pack(tensor):
        if tensor.is_floating_point() or tensor.dim() > 0:
            packed.append((tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")))

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda _: None):
        program()
    with torchtap.record() as trace:
        program()
    tensors = [tensor for call in trace for tensor in call.inputs + call.outputs]
    assert sorted((one.shape, one.dtype) for one in tensors if one.saved) == sorted(packed)


def test_saved_is_unknown_for_a_composite_call_and_for_a_node_that_python_cannot_read():
    x = leaf(2, 2)
    with torchtap.record() as trace:
        torch._foreach_sin([x])
        nn.functional.linear(x, x)
    calls = [only(trace, "_foreach_sin"), *trace.calls("call", op="linear"), only(trace, "mm")]
    assert [call.inputs[0].saved for call in calls] == [None, None, True]


def test_a_write_into_a_view_saves_through_its_base():
    with torchtap.record() as trace:
        write_into_view()
    assert [tensor.saved for tensor in only(trace, "mul_").inputs] == [False, True]
    assert only(trace, "exp_").outputs[0].saved


def test_checkpointing_and_no_grad_save_nothing():
    x = leaf(2)
    with torchtap.record() as trace:
        checkpoint(torch.sin, x, use_reentrant=False)
        with torch.no_grad():
            x.cos()
        x.tan()
    assert [call.op for call in trace if any(one.saved for one in call.inputs + call.outputs)] == [
        "aten::tan"
    ]


def test_a_custom_function_lists_what_it_saved():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            doubled = x * 2
            context.save_for_backward(doubled, None, x)
            return "label", x.square()

    with torchtap.record() as trace:
        Square.apply(leaf(2))
    event = only(trace, "torchtap::saved_for_backward", events=True)
    doubling = only(trace, "mul")
    assert event.args[0] == "SquareBackward"
    assert [one.id for one in event.inputs] == [doubling.outputs[0].id, doubling.inputs[0].id]
