"""torchtap.override and torchtap.origin."""

import contextlib
import inspect
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import torchtap


def plus(amount):
    return lambda original, *args, **kwargs: original(*args, **kwargs) + amount


class PassingMode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


def test_an_override_holds_in_all_threads_without_a_warning_and_leaves_nothing(recwarn):
    x = torch.linspace(-2, 2, 5)
    before, results = torch._C._dispatch_dump("aten::gelu"), []
    with torchtap.override("aten::gelu", lambda original, x: original(x, approximate="tanh")):
        thread = threading.Thread(target=lambda: results.append(F.gelu(x)))
        thread.start()
        thread.join()
    assert torch.equal(results[0], F.gelu(x, approximate="tanh"))
    assert not torch.equal(results[0], F.gelu(x))
    assert torch._C._dispatch_dump("aten::gelu") == before
    assert not recwarn


def test_it_gets_numbers_and_keywords_and_may_decline_or_call_its_own_operator():
    seen = []

    def add(original, *args, **kwargs):
        seen.append((args[1], kwargs))
        return torch.add(*args) * original(*args, **kwargs) if kwargs else NotImplemented

    x = torch.ones(())
    with torchtap.override(torch.ops.aten.add.Tensor, add, key=torch.DispatchKey.CPU):
        assert (x.add(2, alpha=3).item(), (x + 5).item()) == (21, 6)
    assert seen == [(2, {"alpha": 3}), (5, {})]


def test_overrides_stack_and_end_in_any_order():
    x = torch.ones(())
    first, second = torchtap.override("neg", plus(10)), torchtap.override("aten.neg", plus(100))
    first.__enter__()
    with second:
        assert -x == 109
        first.__exit__(None, None, None)
        assert -x == 99
    assert -x == -1


@pytest.mark.filterwarnings("ignore:this process has compiled code")
@pytest.mark.parametrize("key", ["CPU", "CompositeImplicitAutograd"])
def test_an_overridden_composite_keeps_its_gradient(key):
    x = torch.ones(1, 2, requires_grad=True)
    with torchtap.override("aten::linear", plus(10), key=key):
        y = F.linear(x, torch.full((1, 2), 3.0))
    y.backward()
    assert (y.item(), x.grad.tolist()) == (16, [[3, 3]])


def test_an_argument_that_is_returned_as_the_result_keeps_its_history():
    x = torch.zeros(2, requires_grad=True)
    with (
        torchtap.override("aten::gelu", lambda original, x: x),
        torchtap.intercept(lambda op, args, kwargs: args[0], ops="exp"),
    ):
        y = F.gelu(x) + x.exp()
    y.sum().backward()
    assert (x.is_leaf, y.tolist(), x.grad.tolist()) == (True, [0, 0], [0.5, 0.5])


def test_a_custom_operator_and_a_factory_can_be_overridden():
    with torch.library._scoped_library("overridden", "FRAGMENT") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CPU")
        with (
            torchtap.override(torch.ops.overridden.twice, plus(1)),
            torchtap.override("aten::ones", plus(1)),
        ):
            assert torch.ops.overridden.twice(torch.ones(2, dtype=torch.int8)).tolist() == [5, 5]


def test_the_zero_tensor_key_can_be_overridden():
    x, zero = torch.ones(2), torch._efficientzerotensor(2)
    with torchtap.override("aten::mul.Tensor", lambda original, a, b: a.clone(), key="ZeroTensor"):
        assert ((x * zero).tolist(), (x * 3).tolist()) == ([1, 1], [3, 3])
    with torchtap.override(
        "aten::mul.Tensor", lambda original, a, b: original(a, b), key="ZeroTensor"
    ):
        assert (x * zero)._is_zerotensor()
    # `cos` has no kernel of its own there, so the original is the fallback that fills in the zeros.
    with torchtap.override("cos", plus(1), key="ZeroTensor"):
        assert (zero.cos().tolist(), x.mul(0).cos().tolist()) == ([2, 2], [1, 1])
    assert (x * zero)._is_zerotensor()


@pytest.mark.filterwarnings("ignore:this process has compiled code")
def test_a_fallthrough_skips_a_key_for_one_operator():
    x, before = torch.ones(2, 2), torch._C._dispatch_dump("aten::mm")
    with torch.autocast("cpu"):
        with torchtap.override("mm", torch.library.fallthrough_kernel, key="AutocastCPU"):
            assert (x.mm(x).dtype, x.matmul(x).dtype) == (torch.float32, torch.bfloat16)
        assert x.mm(x).dtype == torch.bfloat16
    assert torch._C._dispatch_dump("aten::mm") == before


@pytest.mark.filterwarnings("ignore:this process has compiled code")
def test_an_override_redispatches_with_a_key_set_and_handlers_below_still_run():
    def without_autograd(original, x):
        assert original.keys.highestPriorityTypeId() == torch.DispatchKey.AutogradCPU
        return original.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), x.detach())

    x = torch.zeros((), requires_grad=True)
    with (
        torchtap.override("cos", without_autograd, key="AutogradCPU"),
        torchtap.intercept(lambda op, args, kwargs: op(*args) * 3, ops="cos"),
    ):
        y = x.cos()
    assert (y.item(), y.requires_grad) == (3, False)


def test_an_override_of_meta_gets_and_passes_on_symbolic_sizes():
    seen = []

    def repeat(original, x, times):
        seen.append(times)
        return original(x, times)

    with torch.library._scoped_library("symbolic", "FRAGMENT") as library:
        library.define("repeat(Tensor x, SymInt times) -> Tensor")
        library.impl("repeat", lambda x, times: x.new_empty(2 * times), "Meta")
        x = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(5))
        with torchtap.override("symbolic::repeat", repeat, key="Meta"):
            (size,) = torch.ops.symbolic.repeat(x, x.shape[0]).shape
    assert [type(value) for value in (*seen, size)] == [torch.SymInt] * 2
    assert size.node.expr == 2 * x.shape[0].node.expr


def test_the_order_is_python_mode_then_handler_then_override():
    x = torch.ones(())
    with (
        PassingMode(),
        torchtap.intercept(lambda op, args, kwargs: op(*args) * 2, ops="neg"),
        torchtap.override("neg", plus(10)),
    ):
        assert (-x).item() == 18


def test_compiled_code_runs_a_kernels_override_warns_of_a_composites_and_keeps_neither():
    compiled = torch.compile(lambda x: F.linear(x, x).neg(), backend="aot_eager")
    x = torch.ones(1, 2)
    with (
        pytest.warns(torchtap.InterceptWarning, match="override of aten::linear does not apply"),
        torchtap.override("aten::linear", plus(100)),
        torchtap.override("aten::neg", plus(10)),
    ):
        assert compiled(x).item() == 8
    assert compiled(x).item() == -2
    later = torch.compile(lambda x: F.linear(x, x).sum(), backend="aot_eager")
    later(x.requires_grad_()).backward()
    assert x.grad.tolist() == [[2, 2]]


def test_an_exception_passes_through_an_override_unchanged():
    error = LookupError("mine")

    def fail(original, x):
        raise error

    with pytest.raises(LookupError) as caught, torchtap.override("aten::neg", fail):
        torch.ones(1).neg()
    assert caught.value is error


@pytest.mark.parametrize(
    ("op", "fn", "key", "kind", "phrase"),
    [
        ("aten::nope", plus(1), "CPU", ValueError, "no operator 'aten::nope'"),
        ("aten::add", plus(1), "CPU", ValueError, "choose from .*aten::add.Tensor"),
        ("aten::neg", plus(1), "cpu", ValueError, "'cpu' is not a dispatch key"),
        ("aten::neg", plus(1), "Dense", ValueError, "no kernel can have the key Dense"),
        ("aten::neg", None, "CPU", TypeError, "not callable"),
        ("aten::neg", lambda original, x: 1, "CPU", RuntimeError, "returned int, not Tensor"),
        ("aten::neg", lambda original, x: original(), "CPU", TypeError, "'self' must be Tensor"),
        ("aten::neg", lambda original, x: original(x, y=1), "CPU", TypeError, "does not take"),
        ("aten::neg", lambda original, x: original.redispatch(x), "CPU", TypeError, "KeySet"),
        ("aten::neg", torch.library.fallthrough_kernel, "CPU", ValueError, "no kernel lies below"),
    ],
)
def test_a_mistake_gets_a_clear_error_and_leaves_nothing_registered(op, fn, key, kind, phrase):
    before = torch._C._dispatch_dump("aten::neg")
    with pytest.raises(kind, match=phrase), torchtap.override(op, fn, key=key):
        torch.ones(1).neg()
    assert torch._C._dispatch_dump("aten::neg") == before


def test_an_original_is_refused_after_its_call():
    kept = []
    with torchtap.override("neg", lambda original, x: (kept.append(original), x.clone())[1]):
        torch.ones(1).neg()
    with pytest.raises(RuntimeError, match="call that has ended"):
        kept[0](torch.ones(1))


def note_origins(origins):
    def handler(op, args, kwargs):
        origins.append(torchtap.origin())
        return op(*args, **kwargs)

    return handler


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.inference_mode, PassingMode])
def test_a_handler_of_convolution_knows_which_function_was_called(context):
    origins = []
    handler = note_origins(origins)
    with torchtap.intercept(handler, ops="aten::convolution"), context():
        for rank, convolve in enumerate((F.conv1d, F.conv2d, F.conv3d), 3):
            x = torch.ones((1,) * rank)
            line = inspect.currentframe().f_lineno + 1
            convolve(x, x)
    assert [origin.api for origin in origins] == [f"torch.nn.functional.conv{n}d" for n in "123"]
    assert {(origin.file, origin.line, origin.module) for origin in origins} == {
        (__file__, line, None)
    }


def test_nested_handlers_and_overrides_agree_with_the_recorder_forward_and_backward():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.GELU(), nn.Linear(2, 2)))
    x = torch.ones(1, 2, requires_grad=True)
    inner, outer, kernels = [], [], []
    names = ("aten::addmm", "aten::gelu", "aten::mm", "aten::gelu_backward")

    def gelu(original, x):
        kernels.append(torchtap.origin())
        return original(x)

    with (
        torchtap.record() as trace,
        torchtap.intercept(note_origins(outer), ops=names),
        torchtap.intercept(note_origins(inner), ops=names),
        torchtap.override("aten::gelu", gelu),
    ):
        model(x).sum().backward()
    recorded = [(call.api, call.module, call.line) for call in trace if call.op in names]
    assert [(origin.api, origin.module, origin.line) for origin in inner] == recorded
    assert [origin.module for origin in inner[:4]] == ["0", "1.0", "1.1", "1.1"]
    assert outer == inner
    assert kernels == [inner[1]]
    assert inner[1].module_class == "GELU"


def test_the_phase_is_the_recorders_in_closures_recomputation_and_optimizers():
    model, origins = nn.Linear(2, 2), []
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.5)
    x = torch.ones(1, 2, requires_grad=True)

    def closure():
        checkpoint(model, x, use_reentrant=True).sum().backward()

    with torchtap.record() as trace, torchtap.intercept(note_origins(origins)):
        closure()
        optimizer.zero_grad(set_to_none=False)
        optimizer.step(closure)
        x.neg()
    assert [origin.phase for origin in origins] == [call.phase for call in trace]
    assert {origin.phase for origin in origins} == {"forward", "backward", "optimizer"}
    api, _, _, _, _, _ = origins[-1]
    assert (api, repr(origins[-1]).endswith(", phase='forward')")) == ("torch.neg", True)


def test_origin_outside_a_handler_is_an_error():
    with pytest.raises(torchtap.Error, match="no call is being handled"):
        torchtap.origin()
