"""Names of parameters, buffers, gradients and optimizer state, against torch's own."""

import copy

import pytest
import torch
from torch import nn

import torchtap
from commands import only
from probes import expected_names, probe, probed_names


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(6, 4)
        self.attention = nn.MultiheadAttention(4, 2)
        self.norm = nn.BatchNorm1d(4)
        self.scales = nn.ParameterList([torch.ones(4), torch.ones(4)])
        self.head = nn.Linear(4, 6)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.head(self.norm(self.attention(x, x, x)[0]) * self.scales[1])


def train(model, optimizer, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.arange(5)).sum().backward()
        optimizer.step()


class Replacing(torch.optim.Optimizer):
    """Makes new state tensors at each step."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                state = self.state[parameter]
                state["mean"] = 0.9 * state.get("mean", 0) + parameter.grad
                parameter.sub_(state["mean"], alpha=0.01)


OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "foreach": lambda parameters: torch.optim.AdamW(parameters, foreach=True),
    "fused": lambda parameters: torch.optim.Adam(parameters, fused=True),
    "momentum": lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9),
    "groups": lambda parameters: torch.optim.Adam([{"params": [one]} for one in parameters]),
    "replacing": Replacing,
}


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_every_tensor_of_a_model_and_its_optimizer_has_torchs_name(make, steps):
    model = Tied()
    optimizer = make(model.parameters())
    with torchtap.record() as trace:
        train(model, optimizer, steps)
        expected = probe(expected_names(model, optimizer))
    assert probed_names(trace) == expected
    assert "embed.weight.grad" in expected
    assert not any(name.startswith("head.weight") for name in expected)
    found = {tensor.name for call in trace for tensor in call.inputs + call.outputs}
    assert found == {None, *expected}


@pytest.mark.parametrize("kind", ["adam", "groups"])
def test_state_is_named_in_the_step_that_creates_it(kind):
    model = Tied()
    with torchtap.record() as trace:
        train(model, OPTIMIZERS[kind](model.parameters()), 1)
    used = [name for name, parameter in model.named_parameters() if parameter.grad is not None]
    found = [[tensor.name for tensor in call.inputs] for call in trace.calls(op="lerp_")]
    assert found == [[f"{name}.exp_avg", f"{name}.grad"] for name in used]


def test_a_gradient_is_named_where_it_is_stored_and_where_it_is_added_to():
    model = nn.Linear(3, 2)
    with torchtap.record() as trace:
        for _ in range(2):
            model(torch.ones(4, 3)).sum().backward()
    stored = [call for call in trace if call.node == "torch::autograd::AccumulateGrad"]
    assert [(call.op, call.outputs[0].name, call.outputs[0].kind) for call in stored] == [
        (op, name, "gradient")
        for op in ("aten::detach", "aten::add_")
        for name in ("bias.grad", "weight.grad")
    ]
    assert [call.inputs[1].name for call in stored[2:]] == [None, None]


def test_a_hook_on_a_parameter_does_not_make_its_gradient():
    model = nn.Linear(3, 2, bias=False)
    model.weight.register_hook(lambda gradient: gradient.sin().cos())
    with torchtap.record() as trace:
        model(torch.ones(4, 3)).sum().backward()
    assert only(trace, "sin").outputs[0].name is None
    assert only(trace, "detach").outputs[0].name == "weight.grad"


def test_views_have_no_name_but_detached_aliases_do():
    model = nn.Linear(3, 3)
    with torchtap.record() as trace:
        model(torch.ones(3))
        probe({"a": model.weight.t(), "b": model.weight[0], "c": model.weight.detach()})
    assert probed_names(trace) == [None, None, "weight"]


def test_parameters_on_one_storage_have_their_own_names():
    model = Tied()
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    nn.utils.vector_to_parameters(flat, model.parameters())
    with torchtap.record() as trace:
        model(torch.arange(5))
        expected = probe({**expected_names(model), None: flat})
    assert probed_names(trace) == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.double(),
        lambda model: model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True),
        lambda model: setattr(model, "head", nn.Linear(4, 2)),
    ],
    ids=["dtype", "assign", "head"],
)
def test_tensors_that_replace_others_are_named(change):
    model = Tied()
    with torchtap.record() as trace:
        for step in range(3):
            model(torch.arange(5))
            if step == 1:
                change(model)
        expected = probe(expected_names(model))
    assert probed_names(trace) == expected


def test_a_buffer_that_is_replaced_at_every_call_keeps_its_name():
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(2))

        def forward(self, x):
            self.mean = torch.lerp(self.mean, x, 0.1)
            return x

    model = nn.Sequential(nn.Identity(), Average())
    with torchtap.record() as trace:
        for _ in range(50):
            model(torch.ones(2))
    found = {(call.inputs[0].name, call.inputs[0].kind) for call in trace.calls(op="lerp")}
    assert found == {("1.mean", "buffer")}


def test_a_lazy_module_is_named_once_it_has_its_parameters():
    model = nn.Sequential(nn.LazyLinear(2))
    with torchtap.record() as trace:
        model(torch.ones(1, 3))
    assert only(trace, "addmm").inputs[0].name == "0.bias"


def test_two_models_with_the_same_names_have_different_numbers():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    with torchtap.record() as trace:
        first(second(first(torch.ones(1, 2))))
    biases = [call.inputs[0] for call in trace.calls(op="addmm")]
    assert [bias.name for bias in biases] == ["bias"] * 3
    assert biases[0].model == biases[2].model != biases[1].model


def test_names_become_whole_once_the_outer_model_is_called():
    model = nn.Sequential(nn.Linear(2, 2))
    optimizer = torch.optim.Adam(model.parameters())
    with torchtap.record() as trace:
        for called in (model[0], model):
            called(torch.ones(1, 2)).sum().backward()
            optimizer.step()
        expected = probe(expected_names(model, optimizer))
    assert [call.inputs[0].name for call in trace.calls(op="addmm")] == ["bias", "0.bias"]
    assert probed_names(trace) == expected


def test_setup_calls_have_the_names_that_their_tensors_get_later():
    with torchtap.record() as trace:
        first, second = nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 3)
        second(first(torch.ones(2)))
    found = [call.outputs[0].name for call in trace.calls(op="uniform_")]
    assert found == ["0.weight", "0.bias", "weight", "bias"]


def test_each_step_lists_the_parameters_of_its_optimizer():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[0].bias.requires_grad_(False)
    loose = nn.Parameter(torch.ones(1))
    optimizers = [
        torch.optim.SGD(model[0].parameters(), 0.1),
        torch.optim.Adam([model[1].weight, loose]),
    ]
    with torchtap.record() as trace:
        model(torch.ones(2)).sum().backward()
        for optimizer in optimizers * 2:
            optimizer.step()
    steps = list(trace.calls(op="torchtap::optimizer_step", events=True))
    assert [(step.args[0], [tensor.name for tensor in step.inputs]) for step in steps] == [
        ("SGD", ["0.weight", "0.bias"]),
        ("Adam", ["1.weight", None]),
    ] * 2
    assert steps[0].args[1] == steps[2].args[1] != steps[1].args[1]
    listed = only(trace, "torchtap::model", events=True).inputs
    assert [(tensor.name, tensor.requires_grad) for tensor in listed] == [
        (name, parameter.requires_grad) for name, parameter in model.named_parameters()
    ]


def test_naming_keeps_nothing_alive_and_lets_tensors_be_swapped():
    import gc
    import weakref

    with torchtap.record():
        model = Tied()
        optimizer = torch.optim.Adam(model.parameters())
        train(model, optimizer)
        torch.utils.swap_tensors(model.norm.running_mean, torch.zeros(4))
        references = [weakref.ref(thing) for thing in (model, optimizer, model.embed.weight)]
        del model, optimizer
        gc.collect()
        assert [reference() for reference in references] == [None] * 3


def test_each_recording_numbers_its_models_and_optimizers_from_zero():
    models = [nn.Linear(1, 1) for _ in range(2)]
    optimizers = [torch.optim.SGD(model.parameters()) for model in models]
    for order in ([0, 1], [1, 0], [1]):
        with torchtap.record() as trace:
            for index in order:
                models[index](torch.ones(1, 1))
                optimizers[index].step()
        numbers = list(range(len(order)))
        assert [call.inputs[0].model for call in trace.calls(op="addmm")] == numbers
        assert [one.number for one in trace.events() if one.kind == "optimizer_step"] == numbers
