"""torchtap.intercept."""

import contextlib
import gc
import runpy
import threading
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import torchtap
from commands import ROOT, python
from workloads import WORKLOADS

aten = torch.ops.aten


class Notes(list):
    """A handler that logs each operator, and passes it on."""

    def __call__(self, op, args, kwargs):
        self.append(op)
        return op(*args, **kwargs)


class NotingMode(TorchDispatchMode):
    def __init__(self, notes):
        super().__init__()
        self.notes = notes

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return self.notes(func, args, kwargs or {})


def plus(amount):
    return lambda op, args, kwargs: op(*args, **kwargs) + amount


def test_a_handler_gets_what_a_dispatch_mode_gets():
    def describe(into):
        def handler(op, args, kwargs):
            into.append(repr((op, args, kwargs)))
            return op(*args, **kwargs)

        return handler

    def program():
        x = torch.arange(6.0, device="cpu").view(2, 3)
        x.add(2, alpha=3).to(torch.float16).max(1)
        torch.cat([x, x], 1)[:, torch.arange(1)].clone(memory_format=torch.contiguous_format)
        torch.add(x, x, out=torch.zeros(0)).div(2, rounding_mode="floor").sum().item()

    ours, theirs = [], []
    with torchtap.intercept(describe(ours)):
        program()
    with NotingMode(describe(theirs)):
        program()
    assert ours == theirs
    assert len(ours) > 10


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.usefixtures("own_torch_state")
def test_each_chosen_operator_enters_python_as_often_as_a_trace_shows_it(context):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 4))
    train = WORKLOADS["mlp"]()
    train()

    def program():
        with context():
            x = model(torch.ones(2, 2, 4, 4)).softmax(-1).half().float().mean(0).sort()[0]
            torch.zeros(4).copy_(x.detach()).clamp_(0, 1).std()
        train()

    with torchtap.record(inner=True) as trace:
        program()
    expected = [call.op for call in trace]
    with torchtap.intercept(every := Notes()):
        program()
    assert [op._schema.name for op in every] == expected

    names = sorted({call.op for call in trace.calls("all")})
    assert len(names) > len(set(expected))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torchtap.InterceptWarning)
        for name in names:
            with torchtap.intercept(seen := Notes(), ops=name):
                program()
            assert len(seen) == expected.count(name), name


@pytest.mark.parametrize(
    ("ops", "count"),
    [
        ("aten::add", 2),
        (["aten::add.Tensor", "sin"], 2),
        (aten.add, 2),
        ([aten.add.out], 1),
        (aten.sin.default, 1),
        (("aten::[sc]??",), 2),
        ([], 0),
    ],
)
def test_operators_are_chosen_by_name_pattern_or_object(ops, count):
    x = torch.ones(2)
    with torchtap.intercept(seen := Notes(), ops=ops):
        torch.add(x + x, x.sin().cos(), out=x)
    assert len(seen) == count


def test_handlers_replace_results_decline_and_nest_with_the_innermost_first():
    x = torch.ones(())
    with (
        torchtap.intercept(plus(10), ops="neg"),
        torchtap.intercept(lambda *_: NotImplemented),
        torchtap.intercept(lambda op, args, kwargs: op(*args) * 2, ops="neg"),
    ):
        assert (-x).item() == 18
    assert (-x).item() == -1


def test_parameters_and_subclasses_can_be_made_under_a_handler():
    class Marked(torch.Tensor):
        pass

    x = torch.ones(2)
    with torchtap.intercept(seen := Notes()):
        parameter, marked = nn.Parameter(x), x.as_subclass(Marked)
    assert (type(parameter), type(marked)) == (nn.Parameter, Marked)
    assert parameter.data_ptr() == marked.data_ptr() == x.data_ptr()
    assert seen == [aten.detach.default, aten.alias.default]


def test_a_scope_is_reusable_a_decorator_and_releases_its_handler():
    seen = Notes()
    scope = torchtap.intercept(seen, ops="aten::ones")
    with scope, scope:
        torch.ones(1)
    scope(lambda: torch.ones(1))()
    assert len(seen) == 3
    with pytest.raises(torchtap.Error, match="left more often"):
        scope.__exit__()
    alive = weakref.ref(seen)
    del seen, scope
    gc.collect()
    assert alive() is None


def test_python_modes_and_subclasses_go_first_whatever_the_order_of_entry():
    order = []

    def note(name):
        return lambda op, args, kwargs: (order.append(name), op(*args, **kwargs))[1]

    x = torch.ones(2)
    pair = TwoTensor(x, x.clone())
    ours, theirs = torchtap.intercept(note("handler"), ops="sin"), NotingMode(note("mode"))
    with ours, theirs:
        x.sin()
    with theirs, ours:
        x.sin()
    with ours:
        with theirs:
            pass
        assert isinstance(pair.sin(), TwoTensor)
    assert order == ["mode", "handler"] * 2 + ["handler"] * 2


def test_a_function_mode_does_not_see_a_handlers_calls():
    seen = []

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    x = torch.ones(2)
    with torchtap.intercept(plus(1)), Functions():
        x.sin()
    assert seen == ["sin"]


def test_the_recorder_has_the_programs_call_with_the_handlers_result():
    x = torch.ones(2)
    with torchtap.record(values=True) as trace, torchtap.intercept(plus(10), ops="neg"):
        x.neg()
    (call,) = trace
    assert (call.op, call.outputs[0].summary.max) == ("aten::neg", 9)


def test_a_profiler_may_start_or_stop_inside_the_scope():
    first, second = torch.profiler.profile(), torch.profiler.profile()
    first.start()
    with torchtap.intercept(seen := Notes(), ops="aten::ones"):
        torch.ones(1)
        first.stop()
        torch.ones(1)
        second.start()
    torch.ones(1)
    second.stop()
    assert len(seen) == 2
    assert all("aten::ones" in [event.name for event in p.events()] for p in (first, second))


@pytest.mark.parametrize("reentrant", [False, True])
def test_backward_and_recomputation_run_under_the_handler(reentrant):
    x = torch.ones(2, requires_grad=True)
    loss = checkpoint(lambda x: x.exp().sin(), x, use_reentrant=reentrant).sum()
    with torchtap.intercept(seen := Notes(), ops=["exp", "cos"]):
        loss.backward()
    assert seen == [aten.exp.default, aten.cos.default]


def test_autograds_own_threads_run_under_it_and_other_threads_do_not():
    class Deeper(torch.autograd.Function):
        """Autograd moves to another thread when backward has re-entered itself 60 times."""

        @staticmethod
        def forward(ctx, x, depth):
            ctx.depth = depth
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            if ctx.depth == 0:
                return gradient.erfinv(), None
            with torch.enable_grad():
                Deeper.apply(torch.ones((), requires_grad=True), ctx.depth - 1).backward()
            return gradient, None

    threads = []
    with torchtap.intercept(
        lambda *_: (threads.append(threading.get_ident()), NotImplemented)[1], ops="erfinv"
    ):
        Deeper.apply(torch.ones((), requires_grad=True), 70).backward()
        other = threading.Thread(target=torch.ones(1).erfinv)
        other.start()
        other.join()
    assert len(threads) == 1
    assert threads[0] != threading.get_ident()


@pytest.mark.parametrize("ops", [None, "lately::*"])
def test_operators_defined_later_are_seen_but_not_their_kernels_calls(ops):
    x = torch.ones(2)
    with (
        torchtap.intercept(seen := Notes(), ops=ops and [ops, "aten::mul"]),
        torch.library._scoped_library("lately", "FRAGMENT") as library,
    ):
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CPU")
        assert torch.ops.lately.twice(x).tolist() == [2, 2]
        assert seen == [torch.ops.lately.twice.default]


def test_a_python_custom_op_is_handled_and_overridden_as_one_call():
    @torch.library.custom_op("handled::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    x = torch.ones(())
    with torchtap.intercept(seen := Notes(), ops=[twice, "aten::mul"]):
        twice(x)
    assert seen == [torch.ops.handled.twice.default]
    with torchtap.override(twice, lambda original, x: original(x) + 1):
        assert twice(x) == 3


def test_it_applies_under_vmap_and_grad():
    with torchtap.intercept(plus(1), ops="aten::cos"):
        slopes = torch.func.vmap(torch.func.grad(torch.sin))(torch.zeros(3))
    assert slopes.tolist() == [2, 2, 2]


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt, StopIteration])
def test_an_exception_passes_through_unchanged_forward_and_backward(kind):
    error = kind("mine")

    def fail(op, args, kwargs):
        raise error

    x = torch.ones(2, requires_grad=True)
    with torchtap.intercept(fail, ops="aten::cos"):
        for action in (x.cos, x.sin().sum().backward):
            with pytest.raises(kind) as caught:
                action()
            assert caught.value is error
            assert caught.traceback[-1].name == "fail"
        assert x.neg().tolist() == [-1, -1]


def test_compiled_code_that_calls_operators_is_intercepted_and_its_tracing_is_not():
    compiled = torch.compile(lambda x: x.sin().cos(), backend="aot_eager", fullgraph=True)
    x = torch.zeros(2)
    with torchtap.intercept(seen := Notes()):
        compiled(x)
    assert seen == [aten.sin.default, aten.cos.default]
    with torchtap.intercept(lambda op, args, kwargs: op(*args) * 0, ops="cos"):
        assert compiled(x).tolist() == [0, 0]
    assert compiled(x).tolist() == [1, 1]


def test_a_scope_may_be_entered_inside_a_compiled_function():
    def program(x):
        with torchtap.intercept(plus(1), ops="sin"):
            return x.sin()

    compiled = torch.compile(program, backend="aot_eager")
    assert [compiled(torch.zeros(())).item() for _ in range(2)] == [1, 1]


def test_inductors_code_warns_only_inside_a_scope():
    # A lone matrix product needs no C++ kernel, and so compiles quickly.
    compiled = torch.compile(lambda x: x @ x)
    x = torch.ones(4, 4)
    with pytest.warns(torchtap.InterceptWarning, match="Inductor"), torchtap.intercept(Notes()):
        compiled(x)
    with warnings.catch_warnings():
        warnings.simplefilter("error", torchtap.InterceptWarning)
        assert compiled(x).sum() == 64


@pytest.mark.parametrize(
    ("arguments", "kind", "phrase"),
    [
        ((Notes(), ["aten::mm", "aten::nope"]), ValueError, "no operator 'aten::nope'"),
        ((Notes(), "aten::mm.nope"), ValueError, "no operator 'aten::mm.nope'"),
        ((Notes(), "aten::nope*"), ValueError, "no operator"),
        ((Notes(), [torch.mm]), TypeError, "is not an operator"),
        ((Notes(), 3), TypeError, "is not an operator"),
        (("handler",), TypeError, "not callable"),
        ((lambda op: op,), TypeError, r"does not take \(op, args, kwargs\)"),
    ],
)
def test_bad_arguments_get_a_clear_error(arguments, kind, phrase):
    with pytest.raises(kind, match=phrase):
        torchtap.intercept(*arguments)


def test_naming_a_composite_warns():
    with pytest.warns(torchtap.InterceptWarning, match="aten::linear is decomposed"):
        torchtap.intercept(Notes(), ops="aten::linear")


@pytest.mark.parametrize(
    ("action", "result", "phrase"),
    [
        (lambda x: x.sin(), None, "aten::sin: the handler returned None, not Tensor"),
        (lambda x: x + x, "text", "returned str, not Tensor"),
        (lambda x: x.sin(), (torch.ones(1),), "returned tuple, not Tensor"),
        (lambda x: x.max(0), torch.ones(2), "not a tuple of 2"),
        (lambda x: x.max(0), (torch.ones(1),) * 3, "tuple of 3, not a tuple of 2"),
        (lambda x: x.split(1), [1, 2], "returned list, not Tensor"),
        (lambda x: x.sin_(), torch.ones(2), "write into the argument 'self'"),
        (lambda x: torch._foreach_neg_([x]), 1, "returned int, not None"),
    ],
)
def test_a_result_that_breaks_the_schema_gets_a_clear_error(action, result, phrase):
    x = torch.ones(2)
    with pytest.raises(RuntimeError, match=phrase), torchtap.intercept(lambda *_: result):
        action(x)
    assert x.neg().tolist() == [-1, -1]


@pytest.mark.parametrize("ops", [None, "aten::cos", ["aten::fill_", "aten::empty"]])
def test_a_missing_kernel_is_reported_as_usual_inside_the_scope_and_after_it(ops):
    sparse = torch.ones(2).to_sparse()

    def check():
        for action in (
            lambda: sparse.fill_(1),
            lambda: sparse.as_strided((1,), (1,)),
            lambda: torch.empty(1, device="ipu"),
        ):
            with pytest.raises(NotImplementedError, match="Could not run"):
                action()

    with torchtap.intercept(lambda *_: NotImplemented, ops=ops):
        check()
    check()


def test_a_program_may_exit_inside_a_scope():
    done = python(
        "-c",
        "import torch, torchtap\n"
        "torchtap.intercept(lambda op, args, kwargs: op(*args, **kwargs)).__enter__()\n"
        "scope = torchtap.override('aten::neg', lambda original, x: x).__enter__()\n"
        "print(torch.ones(()).neg().item())",
    )
    assert (done.returncode, done.stdout) == (0, "1.0\n"), done.stderr


@pytest.mark.usefixtures("own_torch_state")
def test_the_example_and_the_guides_code_name_each_convolution(capsys):
    names = runpy.run_path(str(ROOT / "examples/intercept_ops.py"))
    lines = capsys.readouterr().out.splitlines()
    assert "from torch.nn.functional.conv2d in module 0" in lines[0]
    assert "from torch.nn.functional.conv1d in module 3" in lines[1]
    assert 0 < float(lines[2].split()[-1]) < 1e-2

    guide = (ROOT / "docs/intercept.md").read_text()
    exec(guide.partition("```python")[2].partition("```")[0], names)
    assert f"# {capsys.readouterr().out.splitlines()[0]}\n" in guide
