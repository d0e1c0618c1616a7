"""The user's line, `training`, setup, what a model returns, what leaves torch, and exceptions."""

import copy
import dataclasses
import io
import os
import pickle
import sys
import traceback

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchtap
from commands import here, only, write


def events(trace, kind):
    return list(trace.calls(op=f"torchtap::{kind}", events=True))


def test_the_users_line_is_outside_packages_and_the_standard_library(tmp_path, monkeypatch):
    library = write(tmp_path / "site-packages/lib/waves.py", "def apply(x):\n    return x.sin()\n")
    monkeypatch.syspath_prepend(library.parent)
    apply = __import__("waves").apply
    del sys.modules["waves"]
    x = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        y, line = apply(x), here()
        y.sum().backward()
        _, copy_line = copy.deepcopy(torch.ones(2)), here()
    for call in (only(trace, "sin"), only(trace, "cos")):
        assert (call.file, call.line, call.package_file) == (str(library), 2, "lib/waves.py")
        assert (call.user_file, call.user_line) == (__file__, line)
    copied = only(trace, "copy_")
    assert (copied.package_file, copied.user_file, copied.user_line) == (
        "copy.py",
        __file__,
        copy_line,
    )
    own = only(trace, "sum")
    assert (own.package_file, own.user_file, own.user_line) == (None, own.file, own.line)


def test_a_thread_that_runs_only_library_code_has_no_users_line():
    from concurrent.futures import ThreadPoolExecutor

    with torchtap.record() as trace, ThreadPoolExecutor(1) as pool:
        pool.submit(torch.ones, 2).result()
    call = only(trace)
    assert (call.package_file, call.user_file) == ("concurrent/futures/thread.py", None)


def test_training_is_the_flag_of_each_calls_own_module():
    model = nn.Sequential(nn.Tanh(), nn.Sigmoid())
    modes = [(True, True), (False, True), (True, False), (True, True)]
    with torchtap.record() as trace:
        for model[0].training, model[1].training in modes:
            model(torch.ones(2, requires_grad=True)).sum().backward()
    forward = [call.training for call in trace.calls(op=["tanh", "sigmoid"])]
    assert forward == [flag for pair in modes for flag in pair]
    assert {call.training for call in trace if call.phase == "backward" or not call.module} == {
        None
    }


def test_training_is_unknown_for_a_call_that_bypasses_the_class():
    model = nn.Tanh()
    with torchtap.record() as trace:
        for model.training in (True, False):
            model.__call__(torch.ones(2))
    assert [call.training for call in trace.calls(op="tanh")] == [None, None]


def test_setup_is_what_comes_before_the_first_call_of_a_model():
    class Sized(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Linear(2, 3)
            width = self.body(torch.zeros(2)).shape[0]
            self.head = nn.utils.parametrizations.weight_norm(nn.Linear(width, 1))

        def forward(self, x):
            return self.head(self.body(x.sin()))

    with torchtap.record() as trace:
        model = Sized()
        x = nn.Tanh()(torch.ones(2))  # Like a transform of the data, it has no parameters.
        model(x)
        nn.Linear(2, 2)
    calls = list(trace)
    first = only(trace, "sin").index
    assert first > 5
    assert [call.setup for call in calls] == [call.index < first for call in calls]


@pytest.mark.parametrize("later", [lambda: None, lambda: nn.Linear(1, 1)(torch.ones(1))])
def test_a_program_that_trains_without_a_model_has_no_setup(later):
    with torchtap.record() as trace:
        torch.ones(2, requires_grad=True).sum().backward()
        later()
    assert {call.setup for call in trace} == {False}


def test_what_a_model_returns_is_recorded_from_its_first_call():
    @dataclasses.dataclass
    class Output:
        logits: torch.Tensor
        rest: object

    class Cache:
        keys = torch.ones(9)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(2, 3)

        def forward(self, x):
            return Output(self.inner(x).log(), {"pair": (x, [x.sum(), None]), "cache": Cache()})

        def predict(self, x):
            return self.inner(x)

    with torchtap.record(values=True) as trace:
        model = Model()
        result, line = model(torch.ones(2)), here()
        model.predict(torch.ones(2))
    whole, inner = events(trace, "returned")
    assert [tensor.shape for tensor in whole.inputs] == [(3,), (2,), ()]
    assert whole.inputs[0].id == only(trace, "log").outputs[0].id
    assert whole.inputs[0].summary.nan == result.logits.isnan().sum()
    assert (whole.args[0], whole.user_line, inner.args[0]) == ("", line, "inner")
    assert not any(call.op.startswith("torchtap::") for call in trace.calls("all"))


def test_a_class_that_is_swapped_in_is_watched_from_its_first_call():
    class Base(nn.Linear):
        pass

    with torchtap.record() as trace:
        model = Base(2, 2)
        model.__class__ = type("Sharded", (Base,), {})
        model(torch.ones(2))
    assert len(events(trace, "returned")) == 1


def test_watching_modules_adds_no_frame_and_no_attribute():
    class Failing(nn.Module):
        def forward(self):
            raise ValueError

    def observe():
        with pytest.raises(ValueError, match=r"^$") as caught:
            Failing()()
        return [frame.name for frame in traceback.extract_tb(caught.tb)], dict(vars(Failing))

    bare = observe()
    with torchtap.record():
        assert observe() == bare
    assert "__call__" not in bare[1]


EXPORTS = {
    "torch.save": lambda x, _: torch.save({"deep": [x]}, io.BytesIO()),
    "pickle": lambda x, _: pickle.dumps(x),
    "safetensors": lambda x, folder: safetensors.torch.save_file({"x": x}, folder / "x"),
    "numpy": lambda x, _: np.asarray(x),
    "dlpack": lambda x, _: np.from_dlpack(x),
}


@pytest.mark.parametrize("destination", EXPORTS)
def test_a_tensor_that_leaves_torch_is_recorded_with_its_values(destination, tmp_path):
    with torchtap.record(values=True) as trace:
        x = torch.tensor([[-1.0, 1.0, 2.0]]).log()
        # Often enough for the interpreter to specialise the calls on the way.
        for _ in range(100):
            EXPORTS[destination](x, tmp_path)
    found = events(trace, "exported")
    assert len(found) == 100
    made = only(trace, "log").outputs[0]
    for event in found:
        (tensor,) = event.inputs
        assert (event.args[0], tensor.id, tensor.summary.nan) == (destination, made.id, 1)
        assert event.user_file == __file__


def test_a_saved_state_dict_has_its_names():
    model = nn.Sequential(nn.BatchNorm1d(2))
    with torchtap.record() as trace:
        model(torch.ones(2, 2))
        torch.save(model.state_dict(), os.devnull)
    assert [event.inputs[0].name for event in events(trace, "exported")] == list(model.state_dict())


def test_copies_and_addresses_are_not_exports():
    x = torch.ones(2)
    with torchtap.record() as trace:
        copy.copy(x), copy.deepcopy(x), x.data_ptr(), x.untyped_storage()
    assert events(trace, "exported") == []


def test_a_call_that_raises_has_the_exception_that_python_sees():
    failing = [
        lambda: torch.ones(2, 3) @ torch.ones(2, 3),
        lambda: nn.functional.embedding(torch.tensor([7]), torch.ones(2, 2)),
        lambda: torch.linalg.cholesky(-torch.eye(2)),
    ]
    errors = []
    with torchtap.record() as trace:
        for fail in failing * 2:
            try:
                fail()
            except Exception as error:
                errors.append(torchtap.CallError(type(error).__name__, str(error)))
        with pytest.raises(KeyError):
            {}["unrelated"]
    for level in ("call", "op"):
        assert [call.error for call in trace.calls(level) if call.raised] == errors
    assert len({error.type for error in errors}) == 3
    assert all(call.error is None for call in trace if not call.raised)


def test_a_call_that_raises_in_backward_has_its_exception():
    class Mismatched(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.clone()

        @staticmethod
        def backward(_, gradient):
            return gradient @ torch.ones(5)

    with torchtap.record() as trace, pytest.raises(RuntimeError) as caught:
        Mismatched.apply(torch.ones(2, requires_grad=True)).sum().backward()
    assert only(trace, "dot").error == torchtap.CallError("RuntimeError", str(caught.value))


def test_a_debuggers_trace_function_sees_the_same_events():
    def observe():
        seen = []

        def tracer(frame, event, _):
            if frame.f_code is program.__code__:
                seen.append((event, frame.f_lineno))
            return tracer

        previous = sys.gettrace()
        sys.settrace(tracer)
        program()
        assert sys.gettrace() is tracer
        sys.settrace(previous)
        return seen

    def program():
        try:
            torch.ones(2).view(3)
        except RuntimeError:
            return

    bare = observe()
    with torchtap.record() as trace:
        assert observe() == bare
    assert "exception" in dict(bare)
    assert only(trace, "view").error.type == "RuntimeError"


def test_checkpointings_early_stop_is_no_failure():
    x = torch.ones(2, requires_grad=True)
    with torchtap.record() as trace:
        checkpoint(lambda y: y.sin().cos(), x, use_reentrant=False).sum().backward()
    calls = list(trace.calls("all"))
    assert [(call.op, call.recomputed) for call in calls if call.interrupted] == [
        ("aten::cos", True)
    ]
    assert not any(call.raised or call.error for call in calls)
