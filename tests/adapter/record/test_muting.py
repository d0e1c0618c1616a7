"""While a kernel runs, the recorder turns its callbacks off. Nothing may be lost by that."""

import contextlib
import ctypes
import os
import platform
import sys
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

import torchtap
from commands import only

pytestmark = pytest.mark.filterwarnings("ignore:.*only once for all operators")


@contextlib.contextmanager
def kernel_of(op, kernel, key="CPU"):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(op, kernel, key)
        yield


def ops(trace):
    return [call.op.partition("::")[2] for call in trace.calls("all") if not call.inner]


def is_observed():
    """Asks torch what its dispatcher asks. The answer is a std::optional, whose flag comes last."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    answer = ctypes.create_string_buffer(256)
    library._ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE(answer, 0)
    return answer[96] != b"\0"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="calls C++ by that convention")
def test_callbacks_are_off_in_a_kernel_unless_someone_wants_its_calls():
    seen = []

    def kernel(x):
        seen.append(is_observed())
        return x.clone()

    x = torch.ones(2)
    with kernel_of("digamma", kernel):
        with torchtap.record():
            x.digamma()
            seen.append(is_observed())
            with torch.profiler.profile():
                x.digamma()
            with torchtap.record(inner=True):
                x.digamma()
            x.digamma()
        seen.append(is_observed())
    assert seen == [False, True, True, True, False, False]


def with_tangent_on_the_base():
    base = torch.ones(4)
    view = base[:2]
    with torch.no_grad(), forward_ad.dual_level():
        base.copy_(forward_ad.make_dual(torch.ones(4), torch.ones(4)))
        view.sin()


def with_hooks_on_saved_tensors():
    with torch.autograd.graph.saved_tensors_hooks(torch.neg, torch.neg):
        torch.ones(2, requires_grad=True)[:1].exp().sum().backward()


def with_an_autograd_kernel_in_python():
    with kernel_of("digamma", lambda x: x.sin().cos(), "AutogradCPU"), torch.no_grad():
        torch.ones(2).digamma()


def with_errors():
    x = torch.ones(2)
    for failing in (lambda: x.add_(torch.ones(3)), lambda: x.sum(5), lambda: x.long().div_(2)):
        with pytest.raises((RuntimeError, IndexError)):
            failing()
        x.mul_(2)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (with_tangent_on_the_base, "cos"),
        (with_hooks_on_saved_tensors, "neg"),
        (with_an_autograd_kernel_in_python, "cos"),
        (with_errors, "mul_"),
    ],
)
def test_the_calls_are_those_of_a_recording_that_mutes_nothing(program, expected):
    with torchtap.record(inner=True) as unmuted:
        program()
    with torchtap.record() as trace:
        program()
    assert expected in ops(trace)
    assert (ops(trace), trace.text()) == (ops(unmuted), unmuted.text())


def test_a_call_in_place_has_its_result_or_its_error():
    x = torch.arange(6.0).view(2, 3)
    references = (sys.getrefcount(x), x._use_count())
    with torchtap.record(values=True) as trace:
        x.t_().mul_(2)
        with pytest.raises(RuntimeError, match="must match"):
            x.add_(torch.empty(5))
    result = only(trace, "mul_").outputs[0]
    assert (result.id, result.shape) == (only(trace, "t_").inputs[0].id, (3, 2))
    assert result.summary.max == 10
    assert (only(trace, "add_").raised, only(trace, "mul_").raised) == (True, False)
    assert (sys.getrefcount(x), x._use_count()) == references


def test_a_profiler_that_starts_in_a_kernel_sees_its_calls():
    profiles = []

    def kernel(x):
        with torch.profiler.profile() as profile:
            result = x.cos()
        profiles.append(profile)
        return result.sin()

    x = torch.ones(2)
    with kernel_of("digamma", kernel), torchtap.record() as trace:
        x.digamma().neg()
    assert [event.name for event in profiles[0].events()] == ["aten::cos"]
    assert ops(trace) == ["digamma", "neg"]


def test_a_recording_can_start_or_end_in_a_kernel():
    recordings, traces, x = contextlib.ExitStack(), [], torch.ones(2)

    def ends(x):
        recordings.close()
        return x.clone()

    def starts(x):
        traces.append(recordings.enter_context(torchtap.record(inner=True)))
        return x.cos()

    with kernel_of("digamma", ends), kernel_of("lgamma", starts), recordings:
        first = recordings.enter_context(torchtap.record())
        x.digamma().neg()
        with torchtap.record() as second:
            x.lgamma().abs()
    assert (ops(first), ops(second)) == (["digamma"], ["lgamma", "abs"])
    assert next(traces[0].calls("all")).op == "aten::cos"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_in_a_kernel_can_record(folder):
    def kernel(x):
        if (pid := os.fork()) == 0:
            try:
                with torchtap.record(folder / "child.ttap"):
                    x.cos()
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        return x.clone()

    x = torch.ones(2)
    with kernel_of("digamma", kernel), torchtap.record():
        x.digamma()
    assert ops(torchtap.load(folder / "child.ttap")) == ["cos"]
