"""Canaries for names, saved tensors, events, exceptions and the facts of collectives."""

import functools
import importlib
from typing import Any

from torchtap._adapter.canaries.recorded import calls_of, fields_of, frames_of, loaded_torch
from torchtap._adapter.canaries.suite import Answer, Subject, Suite, is_among

suite = Suite()


def _events(subject: Subject, program: str, kind: str) -> list[dict[str, Any]]:
    return calls_of(subject, program, f"torchtap::{kind}")


def _holds(member: str, _: Subject, name: str) -> bool:
    return member in vars(loaded_torch().nn.BatchNorm1d(1)).get(name, ())


for _kind, _member in (("parameters", "weight"), ("buffers", "running_var")):
    _meaning = f"the attribute that holds a module's {_kind}"
    suite.name(f"python.module_{_kind}", _meaning, functools.partial(_holds, _member))
suite.shown(
    "python.parametrize_file",
    "the file that registers a parametrization",
    lambda s: (file for file, _ in frames_of(calls_of(s, "parametrizing", "tanh"))),
)


@suite.answer("the names of a module's tensors, and its training flag")
def _(subject: Subject) -> Answer:
    call = calls_of(subject, "naming", "batch_norm")[0]
    found = [tensor["name"] for tensor in call["inputs"]], call["training"]
    names = [f"norm.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    return found, ([None, *names], True)


@suite.answer("the names of a gradient and of an optimizer's state")
def _(subject: Subject) -> Answer:
    call = calls_of(subject, "naming", "add_", phase="optimizer")[-2]
    return fields_of(call["inputs"], "name"), [("norm.bias.momentum_buffer",), ("norm.bias.grad",)]


@suite.answer("the number of times that a model of a new class returned")
def _(subject: Subject) -> Answer:
    return len(_events(subject, "naming", "returned")), 2


suite.shown(
    "python.saved_attribute",
    "an attribute that shows a node's saved tensor",
    lambda _: vars(loaded_torch()._C._functions.ExpBackward0),
)
suite.shown(
    "python.saved_by_function",
    "the attribute that shows what an autograd.Function has saved",
    lambda _: vars(loaded_torch()._C._FunctionBase),
)
suite.shown(
    "python.function_class",
    "the attribute that leads from a node to its autograd.Function",
    lambda _: vars(type("Function", (loaded_torch().autograd.Function,), {})._backward_cls),  # type: ignore[attr-defined]
)


@suite.answer("the tensors that autograd has saved")
def _(subject: Subject) -> Answer:
    calls = [calls_of(subject, "saving", op)[0] for op in ("exp", "mul", "index")]
    found = [[tensor["saved"] for tensor in call["inputs"] + call["outputs"]] for call in calls]
    by_function = [
        len(event["inputs"]) for event in _events(subject, "saving", "saved_for_backward")
    ]
    right = [[False, True], [False, True, False], [False, True, False]]
    return (found, by_function), (right, [1])


def _export_frames(part: int, subject: Subject) -> list[str]:
    return [frame[part] for frame in frames_of(_events(subject, "exporting", "exported"))]


suite.shown("python.save_file", "the file of torch.save", functools.partial(_export_frames, 0))
suite.shown(
    "python.reduce_function",
    "the method that pickles a tensor",
    lambda _: vars(loaded_torch().Tensor),
)


@suite.answer("the ways in which a tensor left torch")
def _(subject: Subject) -> Answer:
    found = [event["args"][0] for event in _events(subject, "exporting", "exported")]
    return found, ["torch.save", "dlpack", "dlpack"]


suite.shown(
    "python.control_flow_exception",
    "the exception that ends a recomputation",
    lambda _: vars(importlib.import_module("torch.utils.checkpoint")),
)


@suite.answer("the exception of a call")
def _(subject: Subject) -> Answer:
    error = calls_of(subject, "raising", "select")[0]["error"] or {}
    return (error.get("type"), "index 5" in error.get("message", "")), ("IndexError", True)


def _distributed(role: str, meaning: str, canary: Any) -> None:
    def holds(subject: Subject, name: str) -> bool:
        return not loaded_torch().distributed.is_available() or bool(canary(subject, name))

    suite.name(f"distributed.{role}", meaning, holds)


def _collectives() -> list[Any]:
    schemas = loaded_torch()._C._jit_get_all_schemas()
    return [schema for schema in schemas if schema.name.startswith("c10d::")]


def _is_argument(_: Subject, name: str) -> bool:
    return any(argument.name == name for op in _collectives() for argument in op.arguments)


_distributed("group_argument", "the group of a collective", _is_argument)
_distributed("peer_argument", "the peer of a send or a receive", _is_argument)
_distributed(
    "point_to_point",
    "a send or a receive",
    lambda _, name: is_among(name, (op.name for op in _collectives())),
)
_distributed(
    "gloo_type",
    "the class of gloo's groups",
    lambda s, name: (
        s.has_symbol(f"_ZTI{name}") or not loaded_torch().distributed.is_gloo_available()
    ),
)
_distributed(
    "default_group_name",
    "the name of the first group",
    lambda _, name: str(loaded_torch().distributed.distributed_c10d._world.group_count) == name,
)
_distributed(
    "local_tensor",
    "the attribute that holds a DTensor's shard",
    lambda _, name: name in vars(importlib.import_module("torch.distributed.tensor").DTensor),
)
