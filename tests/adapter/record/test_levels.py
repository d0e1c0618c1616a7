import pytest
import torch
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap


def ops(trace, level="op"):
    return [call.op.partition("::")[2] for call in trace.calls(level)]


@pytest.fixture
def library():
    with torch.library._scoped_library("tapped", "DEF") as scoped:
        yield scoped


def test_a_composite_is_a_call_and_its_parts_are_ops():
    x, weight, bias = torch.ones(2, 3), torch.ones(4, 3), torch.ones(4)
    with torchtap.record() as trace:
        torch.nn.functional.linear(x, weight, bias)
    assert ops(trace, "call") == ["linear"]
    assert ops(trace, "op") == ["t", "addmm"]
    linear, t, addmm = trace.calls("all")
    assert [call.depth for call in (linear, t, addmm)] == [0, 1, 1]
    assert (linear.parent, t.parent, addmm.parent) == (None, linear.id, linear.id)
    assert (linear.levels, t.levels) == (("call", "all"), ("op", "all"))
    assert linear.outputs == addmm.outputs
    assert linear.start_ns <= t.start_ns <= t.start_ns + t.duration_ns <= addmm.start_ns
    assert addmm.start_ns + addmm.duration_ns <= linear.start_ns + linear.duration_ns


def test_inner_calls_are_those_the_profiler_sees_and_change_no_other_level():
    layer, x = torch.nn.Conv2d(2, 3, 2), torch.ones(1, 2, 4, 4)
    with (
        torch.profiler.profile() as profile,
        torchtap.record(inner=True) as deep,
        torchtap.record() as shallow,
    ):
        layer(x).relu().flatten(1).t().sum()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda e: e.correlation_id())
    assert [call.op for call in deep.calls("all")] == [event.name() for event in events]
    assert [call.op for call in deep.calls("all") if not call.inner] == [
        call.op for call in shallow.calls("all")
    ]
    assert len(ops(deep, "all")) > len(ops(shallow, "all"))
    for level in ("call", "op"):
        assert deep.text(level) == shallow.text(level)


def test_autograds_own_calls_nest_in_an_op_and_are_ops():
    x = torch.ones(2, requires_grad=True) * 2
    other = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        x.mul_(other)
    clone, multiply = trace
    assert (clone.op, multiply.op, clone.parent) == ("aten::clone", "aten::mul_", multiply.id)
    by_op = {row.op: row for row in trace.stats()}
    assert by_op["aten::mul_"].self_ns == multiply.duration_ns - clone.duration_ns


def test_writing_to_a_conjugate_view_shows_the_fallbacks_copy():
    view = torch.ones(2, dtype=torch.complex64).conj()
    with torchtap.record() as trace:
        view.sin_()
    assert ops(trace) == ["clone", "copy_", "sin_"]


def test_a_zero_tensor_is_made_real_by_ops():
    zero = torch._efficientzerotensor(3)
    with torchtap.record() as trace:
        zero.cumsum(0)
    assert ops(trace) == ["zeros", "expand", "cumsum"]


def test_a_missing_tangent_does_not_crash():
    with torchtap.record() as trace, forward_ad.dual_level():
        forward_ad.make_dual(torch.ones(2), torch.ones(2)) * torch.ones(2)
    assert any("zero" in tensor.flags for call in trace.calls("all") for tensor in call.inputs)


def test_under_vmap_the_op_is_the_innermost_entry():
    x = torch.ones(5, 3)
    with torchtap.record() as trace:
        torch.vmap(torch.sin)(x)
    (outer,) = trace.calls("call", op="sin")
    (inner,) = trace.calls(op="sin")
    assert (outer.inputs[0].shape, outer.inputs[0].flags) == ((3,), ("wrapped",))
    assert (inner.inputs[0].shape, inner.inputs[0].flags) == ((5, 3), ())
    assert outer.inputs[0].storage == inner.inputs[0].storage


def test_under_a_mode_the_ops_are_what_the_mode_runs():
    class ShiftRelu(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {})) + 1

    x = torch.ones(2)
    with torchtap.record() as trace, ShiftRelu():
        x.relu()
    assert ops(trace, "call") == ["relu"]
    assert ops(trace) == ["relu", "add"]


def test_a_subclass_gives_one_op_for_each_part():
    pair = TwoTensor(torch.ones(2), torch.ones(2))
    with torchtap.record() as trace:
        pair.sin()
    assert [call.inputs[0].flags for call in trace.calls("call")] == [("subclass",)]
    assert [call.inputs[0].flags for call in trace.calls(op="sin")] == [(), ()]


def test_calls_on_a_kernels_worker_threads_are_inner():
    threads = torch.get_num_threads()
    left, right = torch.ones(64, 4, 16, 16).double(), torch.ones(4, 4, 3, 3).double()
    torch.set_num_threads(2)
    try:
        with torchtap.record(inner=True) as trace:
            torch.nn.functional.conv_transpose2d(left, right)
    finally:
        torch.set_num_threads(threads)
    assert ops(trace) == ["convolution"]
    assert ops(trace, "call") == ["conv_transpose2d"]
    on_workers = [call for call in trace.calls("all") if call.thread != 0]
    assert on_workers
    assert all(call.inner for call in on_workers)


def test_what_a_custom_kernel_calls_is_inner(library):
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x + x, "CPU")
    x = torch.ones(2)
    with torchtap.record(inner=True) as trace:
        torch.ops.tapped.twice(x)
    assert trace.text() == "$1: f32[2] = tapped.twice.default($0)\n"
    assert ops(trace, "all") == ["twice", "add"]


@pytest.mark.parametrize("inner", [False, True])
def test_an_alias_that_a_kernel_keeps_is_the_tensor_that_it_took_or_returned(library, inner):
    kept = []

    def twice(x):
        result = x + x
        kept.extend([x.detach(), result.detach()])
        return result

    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", twice, "CPU")
    x = torch.ones(2)
    with torchtap.record(inner=inner) as trace:
        torch.ops.tapped.twice(x.view(1, 2))
        kept[0] * kept[1]
    assert trace.text().splitlines()[1:] == [
        "$2: f32[1, 2] = tapped.twice.default($1)",
        "$3: f32[1, 2] = aten.mul.Tensor($1, $2)",
    ]


def test_inner_calls_do_not_change_which_result_backward_reads():
    def text(inner):
        x = torch.eye(3).repeat(2, 1, 1).requires_grad_()
        with torchtap.record(inner=inner) as trace:
            torch.linalg.pinv(x).sum().backward()  # Its kernel returns a view of its last product.
        return trace.text()

    assert "transpose.int($1, -2, -1)" in text(False)
    assert text(True) == text(False)


def test_an_autograd_kernel_that_calls_its_operator_again_gives_one_op(library):
    def autograd_kernel(x):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.tapped.twice(x)

    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x + x, "CPU")
    library.impl("twice", autograd_kernel, "Autograd")
    x = torch.ones(2)
    with torchtap.record() as trace:
        torch.ops.tapped.twice(x)
    assert [(call.op, call.depth) for call in trace] == [("tapped::twice", 1)]


def test_a_kernel_registered_while_recording_changes_the_level(library):
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x + x, "CompositeImplicitAutograd")
    x = torch.ones(2)
    with torchtap.record() as trace:
        torch.ops.tapped.twice(x)
        library.impl("twice", lambda x: x * 2, "CPU")
        torch.ops.tapped.twice(x)
    assert ops(trace) == ["add", "twice"]


def test_operators_that_are_defined_anew_keep_their_own_schemas():
    x = torch.ones(2)
    with torchtap.record() as trace:
        for number in range(20):
            name, keyword = f"op{number % 2}", f"k{number}"
            with torch.library._scoped_library("tapped", "DEF") as library:
                library.define(f"{name}(Tensor x, *, int {keyword}) -> ()")
                library.impl(name, lambda x, **_: None, "CPU")
                getattr(torch.ops.tapped, name)(x, **{keyword: 1})
    assert trace.text().splitlines() == [f"tapped.op{n % 2}.default($0, k{n}=1)" for n in range(20)]


def test_a_call_that_raises_is_marked_and_recording_goes_on():
    x = torch.ones(2, 3)
    with torchtap.record() as trace:
        with pytest.raises(RuntimeError):
            x @ x
        with pytest.raises(RuntimeError):
            torch._foreach_add_([x], [x.t()])
        torch._foreach_add_([x], 1)
    assert [(call.op, call.raised, call.depth) for call in trace] == [
        ("aten::mm", True, 1),
        ("aten::t", False, 0),
        ("aten::_foreach_add_", True, 0),
        ("aten::_foreach_add_", False, 0),
    ]
    assert trace.text("call", stop=1) == "aten.matmul.default($0, $0)  # raised\n"


def test_torchscript_calls_take_their_values_from_a_shared_stack():
    unit = torch.jit.CompilationUnit("def f(a, b):\n  return torch.atan2(a, torch.neg(b))\n")
    a, b = torch.ones(2), torch.ones(3, 1)
    with torchtap.record() as trace, torch.jit.optimized_execution(False):
        unit.f(a, b)
    assert trace.text().splitlines() == [
        "$1: f32[3, 1] = aten.neg.default($0)",
        "$3: f32[3, 2] = aten.atan2.default($2, $1)",
    ]
