"""Tensor ids follow data flow, are never reused, and keep nothing alive."""

import gc
import threading
import weakref

import numpy
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import torchtap
from commands import only


def ids(tensors):
    return [tensor.id for tensor in tensors]


def test_a_saved_output_keeps_its_id_in_backward():
    x = torch.ones(3, requires_grad=True)
    with torchtap.record() as trace:
        x.tanh().sum().backward()
    assert only(trace, "tanh_backward").inputs[1].id == only(trace, "tanh").outputs[0].id


def test_a_saved_output_is_not_taken_for_a_dead_view_of_it():
    x = torch.ones(3, requires_grad=True)
    with torchtap.record() as trace:
        for _ in range(50):
            y = x.tanh()
            loss = y.sum()
            aliases = [alias for _ in range(20) for alias in (y.expand(3), y.detach())]
            del aliases
            loss.backward()
    saved = [call.inputs[1].id for call in trace.calls(op="tanh_backward")]
    assert saved == [call.outputs[0].id for call in trace.calls(op="tanh")]


def test_a_view_that_is_changed_in_place_and_saved_keeps_its_id():
    x = torch.ones(4, requires_grad=True)
    with torchtap.record() as trace:
        (x * 2)[1:].relu_().sum().backward()
    assert only(trace, "threshold_backward").inputs[1].id == only(trace, "relu_").outputs[0].id


def test_under_checkpointing_every_argument_of_backward_has_a_producer():
    weight = torch.ones(4, 4, requires_grad=True)
    with torchtap.record() as trace:
        block = lambda x: (x @ weight).t()[1:].exp().sin()  # noqa: E731
        checkpoint(block, torch.ones(2, 4), use_reentrant=False).sum().backward()
    known, outside = set(), []
    for call in trace:
        outside += [tensor.shape for tensor in call.inputs if tensor.id not in known]
        known.update(ids(call.inputs + call.outputs))
    assert outside == [(4, 4)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(3),
        lambda: torch.from_numpy(numpy.ones(3)),
        lambda: torch.frombuffer(bytearray(12), dtype=torch.float32),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.ones(3).to_mkldnn(),
        lambda: torch.ones(3, device="meta"),
    ],
)
def test_a_reused_address_gets_a_new_id(make):
    addresses = set()
    with torchtap.record() as trace:
        for _ in range(300):
            tensor = make()
            addresses.add(tensor._cdata)
            tensor.tanh()
            del tensor
    assert len(addresses) < 300
    seen = [i for call in trace.calls("call", op="tanh") for i in ids(call.inputs + call.outputs)]
    assert len(set(seen)) == len(seen) == 600


def test_wrappers_of_other_tensors_get_new_ids():
    with torchtap.record() as trace:
        for _ in range(50):
            torch.func.grad(torch.sin)(torch.ones(()))
    wrappers = [call.inputs[0] for call in trace.calls("call", op="sin")]
    assert {tensor.flags for tensor in wrappers} == {("wrapped",)}
    assert len(set(ids(wrappers))) == len({tensor.storage for tensor in wrappers}) == 50


def test_views_have_ids_of_their_own_and_share_a_storage():
    x = torch.ones(3, 4)
    with torchtap.record() as trace:
        x[1], x[1], x.clone()
    first, second, clone = (call.outputs[0] for call in trace)
    base = only(trace, "clone").inputs[0]
    assert len({base.id, first.id, second.id, clone.id}) == 4
    assert base.storage == first.storage == second.storage != clone.storage
    assert (first.shape, first.strides, first.offset) == ((4,), (1,), 4)


def test_each_of_very_many_live_views_keeps_its_id():
    x = torch.ones(100_000)
    with torchtap.record() as trace:
        torch.stack(x.unbind())
    unbind, stack = trace
    assert ids(stack.inputs) == ids(unbind.outputs)


def test_in_place_and_out_calls_return_the_same_id_whatever_they_change():
    x, out, other = torch.ones(2, 3), torch.empty(0), torch.ones(7)
    with torchtap.record() as trace:
        x.t_().unsqueeze_(0).resize_(50)
        torch.neg(x, out=out)
        x.set_(other).add_(1)
        out.add_(1)
    assert [ids(call.outputs) for call in trace] == [[0], [0], [0], [1], [0], [0], [1]]


def test_ids_follow_tensors_between_threads():
    x = torch.ones(4)
    box = []
    with torchtap.record() as trace:
        view = x.sin()[1:]
        thread = threading.Thread(target=lambda: box.append(view.cos()))
        thread.start()
        thread.join()
        box[0].exp()
    assert [(call.thread, *ids(call.inputs + call.outputs)) for call in trace] == [
        (0, 0, 1),
        (0, 1, 2),
        (1, 2, 3),
        (0, 3, 4),
    ]


def test_tensors_and_their_memory_die_when_they_would_unrecorded():
    gc.disable()
    try:
        with torchtap.record():
            tensor = torch.ones(3).sin()[1:]
            tensor.cos()
            python_object, storage = weakref.ref(tensor), StorageWeakRef(tensor.untyped_storage())
            array = numpy.ones(3)
            memory = weakref.ref(array)
            torch.from_numpy(array).sin()
            del tensor, array
            assert (python_object(), storage.expired(), memory()) == (None, True, None)
    finally:
        gc.enable()


def test_tensors_can_be_swapped_and_their_ids_go_with_the_data():
    with torchtap.record() as trace:
        first, second = torch.ones(2), torch.zeros(3)
        torch.utils.swap_tensors(first, second)
        first.neg()
    assert only(trace, "neg").inputs == only(trace, "zeros").outputs
