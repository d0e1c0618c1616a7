"""How `show` and `Trace` give names, lines, exceptions and events."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.activations import NewGELUActivation

import torchtap
from commands import cli, here, only

HERE = Path(__file__).name


def listing(trace, *options):
    done = cli("show", trace.path, *options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_names_and_setup_are_in_the_comment_and_not_in_the_text_form():
    with torchtap.record(values=True) as trace:
        model = nn.Sequential(nn.Linear(2, 3))
        model(torch.ones(1, 2))
    lines, addmm = listing(trace), only(trace, "addmm")
    bias, _, weight = (tensor.id for tensor in addmm.inputs)
    assert lines[addmm.index].endswith(f"  ${bias} = 0.bias, ${weight} = view of 0.weight")
    assert listing(trace, "--op", "addmm") == [lines[addmm.index]]
    assert [" setup" in line for line in lines] == [call.module is None for call in trace]
    assert f"in  ${bias} (0.bias): min " in "".join(listing(trace, "--values", "--op", "addmm"))
    assert listing(trace, "--plain") == trace.text().splitlines()
    assert "bias" not in trace.text()


@pytest.mark.usefixtures("folder")
def test_the_users_line_comes_before_the_librarys():
    activation, x = NewGELUActivation(), torch.ones(2)
    with torchtap.record(values=True) as trace:
        activation(x * 1e30).tolist()
    line, tanh = here() - 1, only(trace, "tanh")
    both = f"# {HERE}:{line} > transformers/activations.py:{tanh.line}"
    assert both in listing(trace, "--op", "tanh")[0]
    assert both in str(trace.why(tanh.outputs[0].id)).splitlines()[0]
    for pattern in (f"{HERE}:{line}", "transformers/activations.py"):
        assert only(trace, "tanh", file=pattern) == tanh
    assert not list(trace.calls(file=f"{HERE}:{tanh.line + 1000}"))

    with torchtap.record(values=True) as other:
        activation(x * 1e30)
    with torchtap.record(values=True) as changed:
        activation(x * 2)
    fields = str(other.diff(changed, op="pow")).splitlines()
    start = fields.index(f"  line     {__file__}:{here() - 2}")
    assert [text.split()[:2] for text in fields[start + 1 : start + 3]] == [
        ["activation(x", "*"],
        ["inside", f"transformers/activations.py:{tanh.line}"],
    ]


def test_torch_compiles_wrapper_is_not_in_text_and_is_optional_in_patterns():
    outer = nn.Sequential(torch.compile(nn.Sequential(nn.Linear(2, 2)), backend="eager"))
    with torch.compiler.set_stance("force_eager"), torchtap.record() as trace:
        outer(torch.ones(1, 2))
    addmm = only(trace, "addmm")
    assert (addmm.module, addmm.inputs[0].name) == ("0._orig_mod.0", "0._orig_mod.0.bias")
    for prefix in ("0.0", "0._orig_mod.0"):
        assert only(trace, "addmm", module=prefix, tensor=f"{prefix}.bias") == addmm
        assert trace.why(f"{prefix}.bias").tensor == addmm.inputs[0].id
    texts = ["".join(listing(trace)), str(trace.why(addmm.outputs[0].id)), trace._repr_html_()]
    assert all("0.0.bias" in text for text in texts)
    assert "_orig_mod" not in "".join([*texts, *listing(trace, "--tree")])


def test_a_failed_call_has_its_exception_and_an_interrupted_one_is_no_failure():
    x = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        checkpoint(lambda x: x.sin().cos(), x, use_reentrant=False).sum().backward()
        with pytest.raises(RuntimeError) as caught:
            x.view(5)
    lines = listing(trace, "--level", "all")
    (failed,) = (line for line in lines if "raised" in line)
    assert f"[5])  # raised RuntimeError: {caught.value}  # {HERE}" in failed
    (interrupted,) = (line for line in lines if "interrupted" in line)
    assert "aten.cos.default" in interrupted
    assert "not a failure" in interrupted
    assert str(caught.value).replace("'", "&#x27;") in trace._repr_html_()
    assert trace.exceptions == ()


def test_the_exception_that_ended_a_block():
    with pytest.raises(KeyError), torchtap.record() as trace:  # noqa: PT012
        torch.ones(1)
        raise KeyError("no such batch")
    (found,) = trace.exceptions
    assert (found.type, found.message) == ("KeyError", "'no such batch'")
    assert (found.user_file, found.user_line) == (__file__, here() - 3)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    optimizers = [torch.optim.SGD(model.parameters()), torch.optim.Adam(model[0].parameters())]
    with torchtap.record() as trace:
        for _ in range(2):
            Double.apply(model(torch.ones(3, 2))).sum().backward()
            for optimizer in optimizers:
                optimizer.step()
        torch.save(model[0].weight, tmp_path_factory.mktemp("saved") / "weight.pt")
    return trace, model


def test_events_tell_what_models_and_optimizers_hold_and_what_leaves_torch(eventful):
    trace, model = eventful
    events = {(event.kind, event.name): event for event in trace.events()}

    def names(kind, name):
        return [tensor.name for tensor in events[kind, name].tensors]

    parameters = [name for name, _ in model.named_parameters()]
    assert sorted(names("model", "Sequential")) == sorted(model.state_dict())
    assert names("optimizer_step", "SGD") == parameters
    assert names("optimizer_step", "Adam") == parameters[:2]
    assert names("exported", "torch.save") == ["0.weight"]
    result = only(trace, "native_batch_norm", step=2).outputs[0]
    for key in (("returned", ""), ("saved_for_backward", "DoubleBackward")):
        assert [tensor.id for tensor in events[key].tensors] == [result.id]
    assert str(events["returned", ""]).endswith(f"returned 1 tensor: ${result.id}: f32[3, 2]")
    assert [event.kind for event in trace.events(tensor="1.bias", step=2)] == ["optimizer_step"]


def test_show_lists_events_among_the_calls_and_renumbers_nothing(eventful):
    trace, _ = eventful
    events, both = listing(trace, "--only-events"), listing(trace, "--events")
    assert [line for line in both if line not in events] == listing(trace)
    text = "\n".join(events)
    assert "(Sequential) has 4 parameters and 3 buffers" in text
    assert text.count("(SGD) steps 4 parameters") == 2
    assert text.count("(SGD) steps 4 parameters, as before") == 1
    assert "DoubleBackward saved 1 tensor for backward" in text
    assert "1 tensor left torch through torch.save: " in text
    assert text.count("f32[2] 1.bias") == 2
