"""Canaries for the origins, levels and values of recorded calls."""

import functools
import inspect
import sys
from pathlib import Path
from typing import Any

from torchtap._adapter.canaries import programs
from torchtap._adapter.canaries.recorded import (
    calls_of,
    fields_of,
    frames_of,
    loaded_torch,
    program_file,
)
from torchtap._adapter.canaries.suite import (
    Answer,
    Subject,
    Suite,
)

suite = Suite()


def _expect_frames(role: str, meaning: str, *searched: str) -> None:
    """Adds canaries for ROLE_file and ROLE_function, which must be on these programs' stacks."""

    def frames(subject: Subject) -> list[tuple[str, str]]:
        return frames_of([call for program in searched for call in calls_of(subject, program)])

    suite.shown(f"{role}_file", f"the file of {meaning}", lambda s: (f[0] for f in frames(s)))
    suite.shown(f"{role}_function", meaning, lambda s: (f[1] for f in frames(s)))


def _line_of(program: Any, code: str) -> int:
    lines, first = inspect.getsourcelines(program)
    return first + next(number for number, line in enumerate(lines) if code in line)


# Modules, lines, autograd and optimizers.

suite.shown(
    "python.module_call",
    "the method that calls a module",
    lambda _: vars(loaded_torch().nn.Module),
)
suite.name(
    "python.module_children",
    "the attribute that holds a module's children",
    lambda _, name: (
        list(vars(loaded_torch().nn.Sequential(loaded_torch().nn.ReLU())).get(name, ())) == ["0"]
    ),
)
_expect_frames("python.backward", "the function that starts backward", "training", "gradient")
_expect_frames("python.optimizer", "an optimizer's step", "training")
_expect_frames("python.checkpoint", "the function of checkpointing", "checkpointing")


def _innermost_scopes(op: str, subject: Subject) -> list[str]:
    return [call["scopes"][-1] for call in calls_of(subject, "training", op)]


for _role, _op in (("python.step_range", "add_"), ("python.zero_grad_range", "zero_")):
    suite.shown(_role, "a range of an optimizer", functools.partial(_innermost_scopes, _op))


@suite.answer("the module of a call")
def _(subject: Subject) -> Answer:
    fields = fields_of(
        calls_of(subject, "training", "addmm"), "module", "module_class", "root_class"
    )
    return fields, [("0.0", "Linear", "Sequential")]


@suite.answer("the source line of a call")
def _(subject: Subject) -> Answer:
    fields = fields_of(calls_of(subject, "training", "addmm"), "api", "file", "line", "function")
    line = _line_of(programs.training, "loss = ")
    return fields, [("torch.nn.functional.linear", program_file(subject), line, "evaluate")]


@suite.answer("the levels of linear and addmm")
def _(subject: Subject) -> Answer:
    calls = calls_of(subject, "training", "linear") + calls_of(subject, "training", "addmm")
    return [call["levels"] for call in calls], [["call", "all"], ["op", "all"]]


@suite.answer("the forward call of a backward call")
def _(subject: Subject) -> Answer:
    calls = calls_of(subject, "training", "mm")
    found = [(call["phase"], call["node"], call["forward"]["op"], call["module"]) for call in calls]
    return found, [("backward", "AddmmBackward0", "aten::addmm", "0.0")]


@suite.answer("the phases of the initial gradients of backward")
def _(subject: Subject) -> Answer:
    calls = calls_of(subject, "training", "ones_like") + calls_of(subject, "gradient", "ones_like")
    return fields_of(calls, "phase"), [("backward",)] * 2


@suite.answer("the phases and steps of a closure, an update and zero_grad")
def _(subject: Subject) -> Answer:
    calls = [calls_of(subject, "training", op)[-1] for op in ("ones", "add_", "zero_")]
    return fields_of(calls, "phase", "step"), [("forward", 0), ("optimizer", 0), ("optimizer", 1)]


@suite.answer("the id of a result that autograd has saved")
def _(subject: Subject) -> Answer:
    (result,) = calls_of(subject, "gradient", "exp")[0]["outputs"]
    return calls_of(subject, "gradient", "mul")[0]["inputs"][1]["id"], result["id"]


@suite.answer("the recomputation of a checkpointed call")
def _(subject: Subject) -> Answer:
    line = _line_of(programs.checkpointing, "lambda")
    calls = calls_of(subject, "checkpointing", "sin", recomputed=True)
    return fields_of(calls, "phase", "line"), [("backward", line)]


# The names of torch's functions.

suite.shown(
    "python.dispatched_body",
    "a closure cell of max_pool1d",
    lambda _: loaded_torch().nn.functional.max_pool1d.__code__.co_freevars,
)


@suite.answer("the functions behind calls")
def _(subject: Subject) -> Answer:
    ops = ("lift_fresh", "max_pool1d", "max_pool1d_with_indices", "slice", "index")
    pooling, indexing = "torch.nn.functional.max_pool1d", "torch.Tensor.__getitem__"
    found = [calls_of(subject, "functions", op, depth=0)[0]["api"] for op in ops]
    return found, ["torch.tensor", pooling, f"{pooling}_with_indices", indexing, indexing]


# Tensors and their values.


@suite.answer("the summaries of tensors that come from Python or are read by it")
def _(subject: Subject) -> Answer:
    tensors = (
        *calls_of(subject, "values", "lift_fresh")[0]["outputs"],
        *calls_of(subject, "values", "resolve_neg")[0]["inputs"],
        *calls_of(subject, "values", "_local_scalar_dense")[0]["inputs"],
    )
    found = fields_of([tensor["summary"] or {} for tensor in tensors], "count", "nan", "max")
    return found, [(3, 1, 3.0), (3, 1, -1.0), (1, 1, None)]


@suite.answer("the storage inside the wrappers of torch.func.grad and vmap")
def _(subject: Subject) -> Answer:
    (made,) = calls_of(subject, "transforms", "full")[0]["outputs"]
    wrappers = [calls_of(subject, "transforms", op)[0]["inputs"][0] for op in ("sin", "tan")]
    right = (["wrapped"], made["storage"], "cpu")
    return fields_of(wrappers, "flags", "storage", "device"), [right] * 2


# torch.compile. Inductor would need a compiler and many seconds, so its source is read instead.


def _torch_source(file: str) -> str:
    path = Path(loaded_torch().__file__).parent / file
    return path.read_text("utf-8") if path.is_file() else ""


suite.shown(
    "compile.region_range",
    "the range around a compiled region",
    lambda s: (call["args"][0] for call in calls_of(s, "compiling", "torchtap::compiled_region")),
)
suite.shown(
    "compile.backward_node",
    "the node of a compiled backward",
    lambda s: (call["node"] for call in calls_of(s, "compiling", "cos", compiling=False)),
)
suite.shown(
    "compile.compiler_file",
    "a file of the compiler",
    lambda s: (file for file, _ in frames_of(calls_of(s, "compiling"))),
)
suite.shown(
    "compile.graph_file",
    "the file of a generated graph",
    lambda _: [loaded_torch().fx.symbolic_trace(lambda x: x).forward.__code__.co_filename],
)
suite.name(
    "compile.inductor_file",
    "the file of Inductor's compile_fx",
    lambda _, name: "def compile_fx(" in _torch_source(name),
)
suite.name(
    "compile.inductor_runner",
    "a function of compile_fx.py that runs compiled code",
    lambda _, name: f"    def {name}(" in _torch_source("_inductor/compile_fx.py"),
)
suite.name(
    "compile.inductor_module",
    "the name of a module that Inductor generates",
    lambda _, name: (
        'ModuleType(f"{__name__}.{key}")'
        in _torch_source(name.removeprefix("torch.").rstrip(".*").replace(".", "/") + ".py")
    ),
)


@suite.answer("the calls of a compiled function, without the compiler's own")
def _(subject: Subject) -> Answer:
    calls = calls_of(subject, "compiling", compiling=False)
    right = [("aten::sin", True), ("aten::sum", False), ("aten::cos", True)]
    kept = [call for call in calls if call["op"] in dict(right) and "op" in call["levels"]]
    return fields_of(kept, "op", "compiled", "file"), [
        (*call, program_file(subject)) for call in right
    ]


# torch.distributed.


def _holds_default_group(role: str, subject: Subject, name: str) -> bool:
    distributed = loaded_torch().distributed
    if not distributed.is_available():
        return True
    calls_of(subject, "collective")
    module = sys.modules[distributed.init_process_group.__module__]
    if role == "distributed.module":
        return module.__name__ == name
    holders = [vars(module).get(name)] if role == "distributed.world" else vars(module).values()
    fields = (getattr(holder, "__dict__", {}) for holder in holders if not callable(holder))
    return any(
        value is distributed.group.WORLD and (role == "distributed.world" or key == name)
        for field in fields
        for key, value in field.items()
    )


for _role in ("distributed.module", "distributed.world", "distributed.default_group"):
    suite.name(
        _role, "a holder of the default group", functools.partial(_holds_default_group, _role)
    )


@suite.answer("the rank at a collective")
def _(subject: Subject) -> Answer:
    right = [(programs.RANK,)] if loaded_torch().distributed.is_available() else []
    return fields_of(calls_of(subject, "collective", "c10d::allreduce_"), "rank"), right
