"""What all questions share: typed answers, and a cost that is linear in the tensors of a call."""

import json
import sys
import types
import typing

import pytest
import torch
from torch import nn

import torchtap
from commands import TORCHTAP, cli, only, python
from torchtap._questions.check_answer import CheckAnswer
from torchtap._questions.diff import Comparison, compare
from torchtap._questions.diff_answer import DiffAnswer
from torchtap._questions.match_answer import MatchAnswer
from torchtap._questions.memory_answer import MemoryAnswer
from torchtap._questions.nan_answer import NanAnswer
from torchtap._questions.replay import replay_call
from torchtap._questions.replay_answer import CallData, DeviceAnswer, ReplayAnswer, TensorAnswer
from torchtap._questions.stats import StatsAnswer
from torchtap._questions.tensor import replay_tensor
from torchtap._questions.why import WhyAnswer


def fits(value, hint, seen):
    """Whether `value` has the type `hint`. Each TypedDict that it meets is added to `seen`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if typing.is_typeddict(hint):
        if not isinstance(value, dict):
            return False
        hints = typing.get_type_hints(hint)
        seen.add(hint.__name__)
        return hint.__required_keys__ <= value.keys() <= hints.keys() and all(
            fits(item, hints[key], seen) for key, item in value.items()
        )
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, choice, seen) for choice in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(item, arguments[0], seen) for item in value)
    return isinstance(value, origin or hint)


def test_answers_have_exactly_the_keys_and_types_that_python_declares():
    traces, model = [], nn.Linear(2, 1)
    for shift in (0.0, 2.0):
        with torchtap.record(values=True) as trace:
            x = torch.ones(2)
            if shift:
                x.neg_()
            model(x.sub(shift).sqrt()).sum().item()
        traces.append(trace)
    good, bad = traces
    with torchtap.record() as without_values:
        model(torch.ones(2))
    aligned = compare((good.path, bad.path), Comparison(), None, print, aligned=True)
    answers = [
        (CheckAnswer, bad.check().json),
        (CheckAnswer, without_values.check().json),
        (NanAnswer, good.nan().json),
        (NanAnswer, bad.nan(all=True).json),
        (DiffAnswer, good.diff(good).json),
        (DiffAnswer, aligned.json),
        (WhyAnswer, bad.why(2, depth=2).json),
        (StatsAnswer, json.loads(cli("stats", bad.path, "--json").stdout)),
    ]
    seen = set()
    for hint, answer in answers:
        assert fits(answer, hint, seen), answer
        assert not fits({**answer, "undeclared": 1}, hint, seen)
    nested = {"Harm", "Source", "ChangedArgument", "RunCall", "ExtraCalls", "Growth", "WhyNode"}
    assert seen >= nested | {"AlignedCalls", "View", "FindingJson", "SkippedJson"}


def test_the_answers_of_a_replay_have_exactly_the_keys_and_types_that_python_declares():
    traces, x = [], torch.randn(4, 8)
    for weight in (torch.randn(8), torch.randn(8)):
        with torchtap.record(replayable=True) as trace:
            (x.exp() * (1 + weight / 100)).log1p()
        traces.append(trace)
    library = torch.library.Library("aten", "IMPL")
    library.impl("log1p", torch.tanh, "CPU", allow_override=True)
    try:
        answers = [(ReplayAnswer, trace.replay().json)]
    finally:
        library._destroy()
    answers += [
        (DeviceAnswer, trace.replay("cpu").json),
        (TensorAnswer, replay_tensor(trace.path, 2, None, None, print).json),
        (CallData, replay_call(trace.path, 0, None, print)[0]),
        (MatchAnswer, traces[0].diff(trace, match="values").json),
    ]
    seen = set()
    for hint, answer in answers:
        assert fits(answer, hint, seen), answer
    assert seen >= {"Origin", "Extreme", "StoredResult", "ElementErrors", "UnmatchedInput"}


def test_the_answer_of_memory_has_exactly_the_keys_and_types_that_python_declares():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.GELU()) for _ in range(4)))
    with torchtap.record(memory=True) as trace:
        kept = [model(torch.ones(64, 64)).sum() for _ in range(5)]
        with pytest.raises(RuntimeError):
            torch.empty(2**60, dtype=torch.uint8)
    seen = set()
    for answer in (trace.memory().json, trace.memory(by="line", at=len(kept)).json):
        assert fits(answer, MemoryAnswer, seen), answer
    assert seen >= {"GrowthJson", "FailureJson", "SaverJson", "BlockJson", "ModuleSavingJson"}


def peak_megabytes(*arguments):
    """Measured from a small parent, since a child starts with its parent's peak."""
    code = (
        "import resource, subprocess, sys\n"
        "assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode == 0\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = python("-c", code, sys.executable, TORCHTAP, *arguments)
    assert done.returncode == 0, done.stderr
    return int(done.stdout) / 1024


def test_why_follows_one_parameter_through_a_foreach_optimizer():
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(200)))
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    model(torch.ones(1, 2)).sum().backward()
    with torchtap.record() as trace:
        optimizer.step()
        model[7].bias.sum()
    number = only(trace, "sum").inputs[0].id
    why = trace.why(number)
    assert why.call.op == "aten::_foreach_addcdiv_"
    lists = why.call.args[:3]
    assert [child.tensor for child in why.inputs] == [items[15]["tensor"] for items in lists]
    assert why.tensor == lists[0][15]["tensor"]


def test_a_wide_call_is_held_once_however_many_tensors_lead_to_it():
    tensors = [torch.ones(2) for _ in range(5000)]
    with torchtap.record(values=True) as trace:
        torch._foreach_add_(tensors, 1.0)
        torch.stack(tensors)
    assert peak_megabytes("why", trace.path, "5000", "--json") < 200
    why = trace.why(5000)
    first, last = why.inputs[0], why.inputs[400]
    assert (last.kind, last.call) == ("written", first.call)
    assert (first.json["abridged"], last.json["abridged"]) == (False, True)
    assert last.json["call"].keys() == first.json["call"].keys()
    assert (last.json["call"]["index"], last.json["call"]["inputs"]) == (0, [])


def test_nan_and_diff_give_a_wide_call_whole_wherever_they_cite_it():
    traces = []
    for value in (1.0, -1.0):
        tensors = [torch.full((2,), value) for _ in range(1500)]
        with torchtap.record(values=True) as trace:
            torch._foreach_sqrt_(tensors)
            tensors[700].tolist()
        traces.append(trace)
    call = json.loads(cli("show", trace.path, "--json").stdout.splitlines()[0])
    nan = json.loads(cli("nan", trace.path, "--all", "--json").stdout)
    assert nan["origin"] == nan["path"][0] == nan["sources"][0]["call"] == call
    diff = traces[0].diff(trace).json
    assert diff["first"] == diff["b"] == call != diff["a"]
    assert len(diff["a"]["inputs"]) == 1500


def test_len_warns_of_a_damaged_trace_as_iteration_does():
    with torchtap.record() as trace:
        for _ in range(5000):
            torch.ones(1)
    (segment,) = trace.path.glob("*.seg")
    segment.write_bytes(segment.read_bytes()[: segment.stat().st_size // 2])
    with pytest.warns(torchtap.TraceWarning, match="damaged"):
        count = len(trace)
    with pytest.warns(torchtap.TraceWarning, match="damaged"):
        assert 0 < count == sum(1 for _ in trace) < 5000
    assert not trace.complete
