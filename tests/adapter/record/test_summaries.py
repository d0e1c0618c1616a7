"""What `values` stores, on the host and by the path for devices."""

import ctypes
import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torchtap
from commands import only


def assert_describes(summary, tensor):
    wide = torch.view_as_real(tensor.cdouble()) if tensor.is_complex() else tensor.double()
    finite = wide[wide.isfinite()]
    counts = (wide.numel(), wide.isnan().sum(), wide.isposinf().sum(), wide.isneginf().sum())
    assert (summary.count, summary.nan, summary.posinf, summary.neginf) == counts
    assert (summary.min, summary.max) == (finite.min(), finite.max())
    assert (summary.mean, summary.norm) == pytest.approx(
        (finite.mean().item(), finite.norm().item()), 1e-5, 1e-6
    )


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float64,
        torch.float32,
        torch.float16,
        torch.bfloat16,
        torch.float8_e5m2,
        torch.complex64,
        torch.int16,
        torch.bool,
    ],
)
def test_arguments_and_results_are_summarised(dtype):
    source = torch.randn(9, 7).t()[1:] * 10
    if dtype.is_floating_point:
        source[0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    with torchtap.record(values=True) as trace:
        result = source.to(dtype, copy=True)
    call = only(trace, "_to_copy")
    assert_describes(call.inputs[0].summary, source)
    assert_describes(call.outputs[0].summary, result)


def test_mutated_arguments_are_summarised_before_and_after():
    a, b, out = torch.ones(2), torch.ones(3), torch.empty(0)
    mean, variance = torch.zeros(2), torch.ones(2)
    with torchtap.record(values=True) as trace:
        torch._foreach_mul_([a, b], 3)
        torch.add(a, 1, out=out)
        torch.nn.functional.batch_norm(torch.ones(4, 2), mean, variance, training=True)
    lists = only(trace, "_foreach_mul_").inputs
    assert [(tensor.summary.max, tensor.written.max) for tensor in lists] == [(1, 3), (1, 3)]
    given = only(trace, "add").inputs[1]
    assert (given.summary, given.written.count, given.written.min) == (None, 2, 4)
    assert_describes(only(trace, "native_batch_norm").inputs[1].written, mean)


def test_views_and_allocations_are_not_read():
    with torchtap.record(values=True) as trace:
        torch.empty(4, 4).t()[1].unsqueeze(0).new_empty(3)
    assert {t.summary for call in trace for t in call.inputs + call.outputs} == {None}


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_a_cached_summary_is_never_stale(size):
    x = torch.zeros(size)
    with torchtap.record(values=True) as trace:
        for change in (
            lambda: None,
            lambda: x[3:4].fill_(1),
            lambda: x.data[5:6].fill_(2),
            lambda: x.numpy().fill(3),
            lambda: x.numpy().__setitem__(1, math.inf),
        ):
            change()
            x.sum()
    found = [call.inputs[0].summary for call in trace.calls(op="sum")]
    assert [(summary.max, summary.posinf) for summary in found] == [
        (0, 0),
        (1, 0),
        (2, 0),
        (3, 0),
        (3, 1),
    ]


def test_temporaries_do_not_make_a_weight_be_read_again():
    weights = [torch.zeros(5000) for _ in range(300)]
    addresses = [weight.data_ptr() for weight in weights]
    with torchtap.record(values=True) as trace:
        torch._foreach_norm(weights)
        for _ in range(40):
            torch._foreach_neg(weights)
        # Only a second read would show this, which lies between the sampled words.
        for address in addresses:
            ctypes.c_float.from_address(address + 4 * 9).value = 1
        torch._foreach_abs(weights)
    call = only(trace, "_foreach_abs")
    assert [tensor.summary.max for tensor in call.outputs] == [1] * 300
    assert [tensor.summary.max for tensor in call.inputs] == [0] * 300


def test_more_live_views_than_the_cache_holds_each_get_their_own_summary():
    windows = torch.arange(14_000.0).unfold(0, 4200, 1).unbind()
    with torchtap.record(values=True) as trace:
        for window in windows * 2:
            window.sum()
    found = [call.inputs[0].summary.min for call in trace.calls(op="sum")]
    assert found == [*range(len(windows))] * 2


def test_sparse_nested_and_lazy_tensors_are_read_through_their_parts():
    dense = torch.tensor([[0.0, 2.0], [-3.0, 0.0]])
    makers = (
        dense.to_sparse,
        dense.to_sparse_csr,
        lambda: torch.nested.nested_tensor([dense[0, 1:], dense[1, :1]]),
        lambda: torch.nested.nested_tensor([dense[0, 1:], dense[1, :1]], layout=torch.jagged),
        lambda: torch.tensor([-2.0, 3.0])._neg_view(),
    )
    for make in makers:
        tensor = make()
        with torchtap.record(values=True) as trace:
            tensor.abs()
        summary = next(trace.calls(op="abs")).inputs[0].summary
        assert (summary.count, summary.min, summary.max) == (2, -3, 2)


def test_what_cannot_be_read_is_marked_unchecked():
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with torchtap.record(values=True) as trace:
        torch.ones(2, device="meta").sum()
        torch.ones(2).to_mkldnn().relu()
        with torch._subclasses.FakeTensorMode():
            torch.ones(2).exp()
        with pytest.raises(RuntimeError):
            freed.add(torch.ones(3))
    calls = list(trace.calls(op=["sum", "relu", "exp", "add"]))
    assert len(calls) >= 4
    assert not any(call.inputs[0].summary.checked for call in calls)
    assert trace.nan().json["unchecked"] >= 4


def test_only_the_recording_that_asks_has_values():
    with torchtap.record() as plain, torchtap.record(values=True) as full:
        torch.ones(1)
    assert (only(plain).outputs[0].summary, only(full).outputs[0].summary.max) == (None, 1)


def test_summarising_on_the_host_is_invisible():
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    state = torch.get_rng_state()
    with torchtap.record(values=True) as trace, Watch():
        torch.ones(2).neg()
    assert len(seen) == len(trace) == 2
    assert only(trace, "neg").outputs[0].summary.max == -1
    assert torch.equal(state, torch.get_rng_state())
