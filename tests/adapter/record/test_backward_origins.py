"""A backward call names its autograd node, and has the origin of the forward call that built it."""

import threading
import traceback

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import torchtap
import workloads
from commands import here, only


def test_a_node_is_linked_to_the_innermost_call_that_built_it():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh())
    with torchtap.record() as trace:
        with torch.autocast("cpu"):
            line = here() + 1
            loss = model(torch.ones(4, 2)).sum()
        loss.backward()
    calls = list(trace)
    linked = [call for call in calls if call.forward]
    assert {(call.node, call.forward.op, call.module) for call in linked} == {
        ("SumBackward0", "aten::sum", None),
        ("TanhBackward0", "aten::tanh", "1"),
        ("AddmmBackward0", "aten::addmm", "0"),
        ("TBackward0", "aten::t", "0"),
        ("ToCopyBackward0", "aten::_to_copy", "0"),
    }
    for call in linked:
        forward = calls[call.forward.index]
        assert (forward.op, forward.id, forward.api) == (call.forward.op, call.forward.id, call.api)
        assert (call.line, call.phase, forward.phase) == (line, "backward", "forward")
    rest = {(c.node, c.line, c.module) for c in calls if c.phase == "backward" and not c.forward}
    assert rest == {(None, line + 1, None), ("torch::autograd::AccumulateGrad", line + 1, None)}


def test_the_lines_of_a_transformer_s_backward_are_those_that_anomaly_mode_keeps():
    truth = []

    class Nodes(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            node = torch._C._current_autograd_node()
            if node is not None and func.name() in ("aten::mm", "aten::mul.Tensor", "aten::cat"):
                frames = [
                    text for text in node.metadata["traceback_"] if torch.__path__[0] not in text
                ]
                truth.append((node.name(), frames[-1].strip().partition(", in ")[0]))
            return func(*args, **(kwargs or {}))

    step = workloads.gpt2_step()
    with torchtap.record() as trace:
        step()
    with torch.autograd.set_detect_anomaly(True, check_nan=False), Nodes():
        step()
    calls = trace.calls(op=["mm", "mul.Tensor", "cat"], phase="backward")
    assert [(c.node, f'File "{c.file}", line {c.line}') for c in calls] == truth
    assert len(truth) > 50


def test_double_backward_leads_back_to_the_first_forward_line():
    x = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        line = here() + 1
        y = x.sin()
        (gradient,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        gradient.sum().backward()
    calls = list(trace)
    second = only(trace, "sin", phase="backward")
    first = calls[second.forward.index]
    assert (second.node, second.line) == ("CosBackward0", line)
    assert (first.op, first.node, calls[first.forward.index].op) == (
        "aten::cos",
        "SinBackward0",
        "aten::sin",
    )


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.pow(3)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].square()


def test_a_custom_function_s_backward_has_the_line_of_apply():
    x = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        with torch.no_grad():
            Cube.apply(x)
        line = here() + 1
        y = x.sin()
        y = Cube.apply(y)
        y.sum().backward()
    own = only(trace, "pow", phase="backward")
    assert (own.node, own.forward.op, own.forward.index, own.line) == (
        "CubeBackward",
        "Cube",
        None,
        line + 1,
    )
    assert only(trace, "cos").line == line


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant
        self.block = nn.Sequential(nn.Linear(2, 2), nn.Tanh())

    def part(self, x):
        return self.block(x.sin())

    def forward(self, x):
        x = checkpoint(self.part, x, use_reentrant=self.reentrant)
        return checkpoint(self.block, x, use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_calls_have_the_origins_of_their_first_run(reentrant):
    model = nn.Sequential(Checkpointed(reentrant))
    with torchtap.record() as trace:
        model(torch.ones(1, 2, requires_grad=True)).sum().backward()
    calls = list(trace.calls(op=["sin", "addmm", "tanh"]))
    first, again = (
        sorted((c.op, c.module, c.line, c.api) for c in calls if c.recomputed == recomputed)
        for recomputed in (False, True)
    )
    assert first == again
    assert {module for _, module, *_ in first} == {"0", "0.block.0", "0.block.1"}
    assert {call.phase for call in calls if call.recomputed} == {"backward"}
    assert {(c.module, c.recomputed) for c in trace.calls(op="tanh_backward")} == {
        ("0.block.1", False)
    }


def test_graphs_of_other_threads_keep_their_own_lines():
    x, results = torch.ones(1, requires_grad=True), {}

    def build(function):
        results[function(x)] = traceback.extract_stack()[-1].lineno

    def sine(x):
        return x.sin()

    def exponential(x):
        return x.exp()

    with torchtap.record() as trace:
        for function in (sine, exponential):
            thread = threading.Thread(target=build, args=(function,))
            thread.start()
            thread.join()
        torch.autograd.backward(list(results))
    assert {(call.node, call.function) for call in trace if call.forward} == {
        ("SinBackward0", "sine"),
        ("ExpBackward0", "exponential"),
    }
