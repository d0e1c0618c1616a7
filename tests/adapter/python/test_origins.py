"""api, module, line, phase, step and scopes of forward calls."""

import functools
import gc
import threading
import traceback
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.functional import conv2d
from torch.overrides import TorchFunctionMode, resolve_name
from torch.profiler import record_function
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap
import workloads
from commands import here, only


def modules(trace, op="addmm"):
    return [call.module for call in trace.calls(op=op)]


def test_each_convolution_says_which_function_it_came_from():
    layer = nn.Conv2d(1, 1, 1)
    with torchtap.record() as trace:
        F.conv1d(torch.ones(1, 1, 2), torch.ones(1, 1, 1))
        conv2d(weight=torch.ones(1, 1, 1, 1), input=torch.ones(1, 1, 2, 2))
        F.conv3d(torch.ones(1, 1, 2, 2, 2), torch.ones(1, 1, 1, 1, 1))
        layer(torch.ones(1, 1, 2, 2))
    found = [call.api for call in trace.calls(op="convolution")]
    assert found == [resolve_name(f) for f in (F.conv1d, F.conv2d, F.conv3d, F.conv2d)]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (F.dropout, ()),
        (F.relu, ()),
        (F.gelu, ()),
        (F.normalize, ()),
        (F.layer_norm, ((4,),)),
        (F.max_pool2d, (2,)),
        (F.interpolate, (8,)),
        (F.pad, ((1, 1),)),
        (F.linear, (torch.ones(2, 4),)),
        (F.mse_loss, (torch.ones(1, 4, 4),)),
        (torch.add, (1,)),
        (torch.norm, ()),
        (torch.unique, ()),
        (torch.linalg.det, ()),
        (torch.fft.rfft, ()),
        (torch.special.erfcx, ()),
        (torch.nn.init.kaiming_uniform_, ()),
        (torch.Tensor.view, (-1,)),
        (torch.Tensor.add_, (1,)),
        (torch.Tensor.item, None),
        (torch.Tensor.__rsub__, (1,)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_api_is_named_as_torch_resolves_it(function, arguments):
    x = torch.ones(()) if arguments is None else torch.rand(1, 4, 4)
    with torchtap.record() as trace:
        function(x, *(arguments or ()))
    assert {call.api for call in trace} == {resolve_name(function)}


def test_operators_methods_and_custom_operators_are_named():
    x = torch.ones(2, 2)
    with torchtap.record() as trace:
        (x @ x + x).sum()[None]
        x[1:]
        torch.ops.prims.neg(x)
    assert [call.api for call in trace.calls("call")] == [
        "torch.matmul",
        "torch.add",
        "torch.sum",
        "torch.unsqueeze",
        "torch.Tensor.__getitem__",
        "torch.ops.prims.neg",
    ]


def test_the_outermost_python_function_names_all_that_it_calls():
    attention, x = nn.MultiheadAttention(4, 2, dropout=0.5), torch.ones(3, 1, 4)
    seen = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(resolve_name(func))
            return func(*args, **(kwargs or {}))

    with Functions():
        attention(x, x, x)
    with torchtap.record() as trace:
        attention(x, x, x)
    assert (
        {call.api for call in trace} == {seen[-1]} == {resolve_name(F.multi_head_attention_forward)}
    )


class Hooked(TorchDispatchMode):
    """The truth about modules, from hooks, and about lines, from Python's own traceback."""

    def __init__(self, model):
        super().__init__()
        self.open, self.seen = [None], []
        for name, module in model.named_modules():
            module.register_forward_pre_hook(
                lambda m, _, n=name: self.open.append((n, type(m).__name__))
            )
            module.register_forward_hook(lambda *_: self.open.pop() and None)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.name() in ("aten::addmm", "aten::mm", "aten::add.Tensor", "aten::embedding"):
            frames = traceback.extract_stack()[:-1]
            frame = next(
                f for f in reversed(frames) if not f.filename.startswith(torch.__path__[0])
            )
            self.seen.append((self.open[-1], frame.filename, frame.lineno, frame.name))
        return func(*args, **(kwargs or {}))


def test_modules_and_lines_of_a_transformer_are_those_that_hooks_and_tracebacks_give():
    generate = workloads.llama_generate()
    with torchtap.record() as trace:
        generate()
    (model,) = (
        cell.cell_contents
        for cell in generate.__closure__
        if isinstance(cell.cell_contents, nn.Module)
    )
    with Hooked(model) as truth:
        generate()
    found = [
        (None if c.module is None else (c.module, c.module_class), c.file, c.line, c.function)
        for c in trace.calls(op=["addmm", "mm", "add.Tensor", "embedding"])
    ]
    assert len(found) > 300
    assert found == truth.seen


class Tangle(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = self.again = nn.Linear(2, 2)
        self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(2))
        self.tail = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))

    def forward(self, x, depth=0):
        if depth:
            return self(x.sin(), depth - 1).cos()
        x = self.again(self.first(x))
        for layer in self.layers:
            x = layer(x)
        try:
            self.layers[0](torch.ones(3))
        except RuntimeError:
            x = x.exp()
        return nn.Tanh()(self.tail[1:](x))

    def encode(self, x):
        return self.layers[1](x)


def test_shared_listed_reentered_sliced_and_temporary_modules_and_a_caught_exception():
    model = Tangle()
    with torchtap.record() as trace:
        model(torch.ones(1, 2), depth=2).neg()
    done = [call.module for call in trace.calls(op="addmm") if not call.raised]
    assert done == ["first", "first", "layers.0", "layers.1", "tail.1"]
    assert modules(trace, ["sin", "cos", "exp", "tanh"]) == [""] * 6
    assert only(trace, "tanh").module_class == "Tangle"
    assert only(trace, "neg").module is None


def test_several_roots_and_parts_that_are_called_alone():
    first, second, x = Tangle(), nn.Sequential(nn.ReLU(), nn.Linear(2, 2)), torch.ones(1, 2)
    with torchtap.record() as trace:
        second[1](x)
        second(x)
        second[1](x)
        first.encode(x)
    assert [(call.root_class, call.module) for call in trace.calls(op="addmm")] == [
        ("Linear", ""),
        ("Sequential", "1"),
        ("Sequential", "1"),
        ("Tangle", "layers.1"),
    ]


def test_a_module_shared_by_two_models_has_the_path_of_the_one_that_calls_it():
    shared = nn.Linear(2, 2)
    first, second = nn.Sequential(shared), nn.Sequential(nn.ReLU(), shared)
    with torchtap.record() as trace:
        for model in (first, second, first):
            model(torch.ones(1, 2))
    assert modules(trace) == ["0", "1", "0"]


def test_modules_that_are_added_wrapped_or_moved_get_their_new_paths():
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(1, 2)
    with torchtap.record() as trace:
        model(x)
        model[0] = nn.Sequential(model[0])
        model.append(nn.Linear(2, 2))
        model(x)
    assert modules(trace) == ["0", "0.0", "1"]
    del model[0]
    with torchtap.record() as trace:
        model(x)
    assert modules(trace) == ["0"]


def test_reused_addresses_of_modules_and_code_do_not_confuse_it():
    kinds = [type(f"Kind{number}", (nn.Linear,), {}) for number in range(50)]
    with torchtap.record() as trace:
        for number, kind in enumerate(kinds):
            source = "\n" * number + "kind(1, 1)(x)"
            exec(compile(source, f"cell{number}", "exec"), {"kind": kind, "x": torch.ones(1, 1)})
    assert [(call.module_class, call.file, call.line) for call in trace.calls(op="addmm")] == [
        (f"Kind{number}", f"cell{number}", number + 1) for number in range(50)
    ]


def test_no_module_is_kept_alive_or_given_a_hook():
    gc.disable()
    try:
        with torchtap.record():
            model = nn.Sequential(nn.Linear(2, 2))
            model(torch.ones(1, 2))
            assert not model._forward_hooks | model._forward_pre_hooks
            alive = weakref.ref(model[0])
            del model
            assert alive() is None
    finally:
        gc.enable()


def test_the_whole_stack_is_stored_on_request_alone():
    def inner():
        return F.relu(torch.ones(1)), traceback.extract_stack()

    with torchtap.record(stacks=True) as deep, torchtap.record() as plain:
        _, truth = inner()
    *ours, last = only(deep, "relu").stack
    assert [(f.file, f.line, f.function) for f in ours] == [
        (f.filename, f.lineno, f.name) for f in truth
    ]
    assert (last.file, last.function) == (F.__file__, "relu")
    assert only(plain, "relu").stack is None


def test_a_call_that_a_mode_passes_on_is_the_program_s_and_its_own_calls_are_the_mode_s():
    class Shift(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.line = here() + 1
            return func(*args, **(kwargs or {})).neg()

    x = torch.ones(1)
    with torchtap.record() as trace, Shift() as mode:
        line = here() + 1
        x.sin()
    assert [(call.op, call.line) for call in trace] == [
        ("aten::sin", line),
        ("aten::neg", mode.line),
    ]


def train(optimizer, model, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(1, 2)).sum().backward()
        optimizer.step()


def test_optimizers_give_the_phases_and_count_the_steps():
    class Wrapper(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["params"][0].data.mul_(1)
            super().step()

    model = nn.Linear(2, 1)
    torch.optim.SGD(model.parameters())
    with torchtap.record() as trace:
        train(Wrapper(model.parameters()), model, 3)
    assert [(call.step, call.phase) for call in trace.calls(op=["addmm", "mm", "mul_"])] == [
        (step, phase) for step in range(3) for phase in ("forward", "backward", "optimizer")
    ]
    assert {call.phase for call in trace.calls(op="ones_like")} == {"backward"}


def test_the_closure_of_an_optimizer_is_forward_and_backward():
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    with torchtap.record() as trace:
        optimizer.step(lambda: weight.exp().sum().backward())
    assert [only(trace, op).phase for op in ("exp", "mul", "add_")] == [
        "forward",
        "backward",
        "optimizer",
    ]


class OwnOptimizer(torch.optim.Optimizer):
    def step(self, closure=None):
        if closure is not None:
            closure()
        self.update(self.param_groups[0]["params"][0])

    def update(self, weight):
        def closure():
            weight.detach().neg_()

        closure()


class Loss:
    def __call__(self, weight=None):
        torch.ones(1).exp()


@pytest.mark.parametrize(
    "given",
    [lambda: Loss()(), Loss(), Loss().__call__, functools.partial(Loss().__call__, 1), None],
)
def test_a_closure_is_what_step_was_given_whatever_functions_are_called(given):
    optimizer = OwnOptimizer([torch.ones(2, requires_grad=True)], {})

    def closure():
        optimizer.step(given)

    with torchtap.record() as trace:
        closure()
    assert only(trace, "neg_").phase == "optimizer"
    assert [call.phase for call in trace.calls(op="exp")] == (["forward"] if given else [])


def test_step_takes_over_from_the_optimizers():
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters())
    torchtap.step()
    with torchtap.record() as trace:
        for steps in (1, 2, 1):
            train(optimizer, model, steps)
            torchtap.step()
    assert [call.step for call in trace.calls(op="addmm")] == [0, 1, 1, 2]


def test_scopes_nest_and_may_end_in_any_order_or_on_another_thread():
    x, odd = torch.ones(1), 'a "b"\n\x1b[31m\u4e2d'
    first, second = record_function("first"), record_function(odd)
    with torchtap.record() as trace:
        first.__enter__()
        second.__enter__()
        x.sin()
        first.__exit__(None, None, None)
        x.cos()
        thread = threading.Thread(target=second.__exit__, args=(None, None, None))
        thread.start()
        thread.join()
        x.tan()
    assert [call.scopes for call in trace] == [("first", odd), (odd,), ()]
    assert only(trace, scope="fir*").op == "aten::sin"


def test_origins_hold_across_segments():
    x, model = torch.ones(1, 2), nn.Sequential(nn.Linear(2, 2))
    with torchtap.record() as trace, record_function("all"):
        for number in range(40_000):
            x.add(number)
        line = here() + 1
        model(x)
    assert len(list(trace.path.glob("*.seg"))) > 1
    last = only(trace, "addmm")
    assert (last.module, last.line, last.scopes) == ("0", line, ("all",))
    assert {row.name for row in trace.stats(by="line")} == {__file__}


def test_paths_are_whole_when_only_methods_of_the_outer_model_are_called():
    class Outer(nn.Module):
        def __init__(this):
            super().__init__()
            this.body, this.head = (nn.Sequential(nn.Linear(2, 2)) for _ in range(2))

        def validate(this, x):
            return this.head(this.body(x))

    with torchtap.record() as trace:
        Outer().validate(torch.ones(1, 2))
    assert [call.module for call in trace.calls(op="addmm")] == ["body.0", "head.0"]


def test_a_module_that_is_added_late_is_told_from_temporary_ones_of_its_class():
    class Growing(nn.Module):
        def __init__(self):
            super().__init__()
            self.rest = nn.ModuleList(nn.Identity() for _ in range(1000))

        def forward(self, x):
            return getattr(self, "late", nn.Tanh())(x)

    model = Growing()
    with torchtap.record() as trace:
        for _ in range(3):
            model(torch.ones(1))
        model.late = nn.Tanh()
        model(torch.ones(1))
    assert [call.module for call in trace.calls(op="tanh")] == ["", "", "", "late"]
