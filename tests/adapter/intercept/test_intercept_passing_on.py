"""A handler or an override that passes a call on, or declines it, changes nothing."""

import contextlib
import copy
import warnings

import numpy
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap

aten = torch.ops.aten


def passes_on(op, args, kwargs):
    return op(*args, **kwargs)


def keeps_all(op, args, kwargs, kept=[]):  # noqa: B006
    kept[:] = [*kept[-20:], args, op(*args, **kwargs)]
    return kept[-1]


def declines(op, args, kwargs):
    return NotImplemented


def runs_original(original, *args, **kwargs):
    return original(*args, **kwargs)


@pytest.fixture(
    params=[(passes_on,), (keeps_all,), (declines,), (passes_on, declines, passes_on)],
    ids=lambda handlers: "+".join(handler.__name__ for handler in handlers),
)
def handled(request):
    """Runs a program under the handlers, and checks that it returns what it does without them."""

    def run(program):
        expected = repr(program())
        with contextlib.ExitStack() as scopes:
            for handler in request.param:
                scopes.enter_context(torchtap.intercept(handler))
            found = program()
        assert repr(found) == expected

    return run


@pytest.fixture
def library():
    with torch.library._scoped_library("passed", "FRAGMENT") as made:
        yield made


class Sub(torch.Tensor):
    pass


def subclass_objects():
    x = torch.arange(3.0)
    return [
        Sub(),
        Sub(3).zero_(),
        Sub(2, 3).shape,
        Sub(x.shape).zero_(),
        Sub([1.0, 2.0]),
        Sub(numpy.ones(2, numpy.float32)),
        Sub(numpy.ones(2, numpy.float64)),
        Sub(x.untyped_storage()),
        Sub(x),
        x.as_subclass(Sub) + 1,
        x.clone().requires_grad_().as_subclass(Sub).requires_grad,
        nn.Parameter(x),
        copy.deepcopy(nn.Parameter(x)),
    ]


def test_objects_of_subclasses_are_made_from_sizes_data_storages_and_tensors(handled):
    handled(subclass_objects)


@pytest.mark.filterwarnings("ignore::torchtap.InterceptWarning")
@pytest.mark.parametrize("fn", [runs_original, lambda *_, **__: NotImplemented])
@pytest.mark.parametrize(
    ("op", "key"),
    [
        ("empty.memory_format", "CPU"),
        ("empty_strided", "CPU"),
        ("lift_fresh", "CPU"),
        ("set_.source_Storage", "CPU"),
        ("_to_copy", "CPU"),
        ("copy_", "CPU"),
        ("alias", "CPU"),
        ("alias", "AutogradCPU"),
        ("detach", "AutogradCPU"),
    ],
)
def test_objects_of_subclasses_are_made_under_an_override(op, key, fn):
    with torchtap.override(f"aten::{op}", fn, key):
        found = subclass_objects()
    assert repr(found) == repr(subclass_objects())


def test_a_handler_still_decides_what_a_constructor_gives():
    with torchtap.intercept(lambda op, args, kwargs: op(*args, **kwargs).fill_(7), ops="empty"):
        made = Sub(2)
    assert (type(made), made.tolist()) == (Sub, [7, 7])


def wrapped(number):
    """The tensor that `x * number` passes to its kernel."""
    return (torch.ones((), requires_grad=True) * number).grad_fn._saved_other


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")
def test_a_traced_function_may_read_its_constants(handled):
    def program():
        x = torch.ones(3)
        traced = torch.jit.trace(lambda x: x * 2 + 0.5, x, check_trace=False)
        return [traced(x) for _ in range(3)]

    handled(program)


def test_a_wrapped_number_reaches_any_operator_and_keeps_its_weak_dtype(handled):
    x = torch.ones((), dtype=torch.half)

    def program():
        two = wrapped(2.0)
        assert (x * two).dtype == torch.half
        return [
            two.item(),
            two.sin(),
            x * two.detach(),
            torch.maximum(x, two),
            torch.stack([two, two]),
            torch._foreach_mul([x], [two]),
            two.add_(1) is two,
        ]

    handled(program)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_forward_gradients_of_numbers(handled):
    def program():
        with forward_ad.dual_level():
            x = forward_ad.make_dual(torch.ones(2), torch.ones(2))
            return forward_ad.unpack_dual(2 / (3 - x * 2.5) % 7)

    handled(program)


def test_unusual_arguments_and_results(handled, library):
    library.define("nothing(Tensor x) -> Tensor")
    library.impl("nothing", lambda x: None, "CPU")
    library.define("sloppy_(Tensor(a!) x) -> Tensor(a!)")
    library.impl("sloppy_", lambda x: x.add_(1).clone(), "CPU")
    library.define("same(Stream s, Tensor?[] xs) -> Stream")
    library.impl("same", lambda s, xs: s, "CompositeExplicitAutograd")
    ops, stream = torch.ops.passed, torch.Stream(stream_id=1, device_index=2, device_type=3)

    def program():
        x = torch.ones(2)
        return [
            ops.nothing(x),
            ops.sloppy_(x),
            ops.same(stream, [None, x]).stream_id,
            torch.full((1,), 2**63 + 1, dtype=torch.uint64).item(),
            torch.rand(2, generator=torch.Generator().manual_seed(1)),
            x.to_sparse().coalesce().values(),
            x * torch._efficientzerotensor(2),
        ]

    handled(program)
    with (
        torchtap.override(ops.nothing, runs_original),
        torchtap.override(ops.sloppy_, runs_original),
    ):
        assert (ops.nothing(torch.ones(1)), ops.sloppy_(torch.ones(()))) == (None, 2)


@pytest.mark.parametrize("key", ["Autograd", "ADInplaceOrView", "AutocastCPU"])
def test_a_kernel_that_redispatches_with_a_key_set_runs_once(handled, library, key):
    def doubles(keys, x):
        below = keys.remove(keys.highestPriorityTypeId())
        return torch.ops.passed.next.default.redispatch(below, x * 2)

    library.define("next(Tensor x) -> Tensor")
    library.impl("next", doubles, key, with_keyset=True)
    library.impl("next", lambda x: (x + 1).view(1, 1) @ torch.ones(1, 1), "CPU")

    def program():
        with torch.autocast("cpu"):
            return torch.ops.passed.next(torch.ones(()))

    assert program().item() == 3
    handled(program)


def test_a_kernel_in_python_keeps_its_function_modes(handled, library):
    def kernel(x):
        with torch.device("meta"):
            return torch.empty(1).device.type

    library.define("device(Tensor x) -> str")
    library.impl("device", kernel, "CPU")
    handled(lambda: torch.ops.passed.device(torch.ones(1)))
    with torchtap.override("passed::device", runs_original):
        assert torch.ops.passed.device(torch.ones(1)) == "meta"


def test_gradients_flow_through_an_operator_without_a_formula(handled, library):
    library.define("cube(Tensor x) -> Tensor")
    library.impl("cube", lambda x: x**3, "CPU")

    def program():
        x = torch.ones((), requires_grad=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.autograd.grad(torch.ops.passed.cube(x), x)

    handled(program)


def test_a_python_mode_that_redispatches_sees_each_call_once(handled):
    class Redispatching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            keys = torch._C._dispatch_keys(args[0]).add(torch.DispatchKey.BackendSelect)
            with self:
                return func.redispatch(keys & below_python, *args, **(kwargs or {}))

    below_python = torch._C._dispatch_keyset_full_after(torch.DispatchKey.Python)
    x, seen = torch.ones(2), []

    def program():
        seen.clear()
        with Redispatching():
            return x.sin(), seen

    handled(program)


def test_a_call_that_python_cannot_hold_runs_without_the_handler_and_warns():
    x = torch.ones(())
    with (
        pytest.warns(torchtap.InterceptWarning, match="aten::_assert_async.msg ran without"),
        torchtap.intercept(passes_on),
    ):
        aten._assert_async.msg(x, b"\xff")
