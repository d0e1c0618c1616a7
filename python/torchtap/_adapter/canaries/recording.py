"""Canaries that record the programs of programs.py, and read the trace back as a user would."""

import functools
import importlib
import inspect
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from torchtap._adapter.canaries import programs
from torchtap._adapter.canaries.suite import (
    Answer,
    NoVerdict,
    ProgramFailed,
    Subject,
    Suite,
    announce,
    describe,
)
from torchtap._adapter.options import Options
from torchtap._adapter.recorder import load_recorder

suite = Suite()
Call = dict[str, Any]


def _torch() -> Any:
    return importlib.import_module("torch")


def _program_file(subject: Subject) -> str:
    return os.fspath(subject.scratch / "self_test_programs.py")


def _read_back(subject: Subject, trace: Path) -> list[Call]:
    show = ("show", trace, "--json", "--level", "all", "--compiling")
    package_parent = Path(__file__).parents[3]
    done = subprocess.run(
        [subject.reader, "-m", "torchtap", *show],
        capture_output=True,
        cwd=package_parent,
        check=False,
    )
    if done.returncode != 0 or not done.stdout:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise NoVerdict(f"{subject.reader} cannot read the test's trace: {cause}")
    return [json.loads(line) for line in done.stdout.splitlines()]


@functools.cache
def _record(subject: Subject) -> dict[str, list[Call] | str]:
    """The calls of each program by its name, or else what went wrong."""
    trace = subject.scratch / "self-test.ttap"
    trace.mkdir()
    (trace / "manifest").write_text("torchtap trace 1\n")
    try:
        recorder = load_recorder()
    except Exception as error:
        failure = f"starting the recorder raised {describe(error)}"
        return {program.__name__: failure for program in programs.PROGRAMS}
    # Optimizers import this lazily, and the import calls operators, which must not be recorded.
    importlib.import_module("torch._dynamo")

    # Source locations skip frames inside torchtap, so run a copy from outside the package.
    copy = runpy.run_path(shutil.copy(programs.__file__, _program_file(subject)))
    failures = {}
    options = Options(values=True, stacks=True)
    recording = recorder.start_trace(trace, options, follow_forks=False)
    for program in copy["PROGRAMS"]:
        announce(f"recording the test of {program.__name__}")
        try:
            with _torch().profiler.record_function(program.__name__):
                program(_torch())
        except Exception as error:
            failures[program.__name__] = f"the test of {program.__name__} raised {describe(error)}"
    recorder.stop(recording)

    found: dict[str, list[Call]] = {program.__name__: [] for program in programs.PROGRAMS}
    for call in _read_back(subject, trace):
        found.get(next(iter(call["scopes"]), ""), []).append(call)
    return {**found, **failures}


def _calls(subject: Subject, program: str, op: str | None = None, **fields: object) -> list[Call]:
    calls = _record(subject)[program]
    if isinstance(calls, str):
        raise ProgramFailed(calls)
    if op is not None:
        fields["op"] = op if "::" in op else f"aten::{op}"
    return [call for call in calls if all(call[key] == value for key, value in fields.items())]


def _fields(calls: list[Call], *names: str) -> list[tuple[object, ...]]:
    return [tuple(call[name] for name in names) for call in calls]


def _frames(calls: list[Call]) -> list[tuple[str, str]]:
    """The file and function of each frame of the calls' stacks. torch's paths are made relative."""
    folder = os.path.join(os.path.dirname(_torch().__file__), "")
    frames = (frame for call in calls for frame in call["stack"])
    return list({(frame["file"].removeprefix(folder), frame["function"]) for frame in frames})


def _expect_frames(role: str, meaning: str, *searched: str) -> None:
    """Adds canaries for ROLE_file and ROLE_function, which must be on these programs' stacks."""

    def frames(subject: Subject) -> list[tuple[str, str]]:
        return _frames([call for program in searched for call in _calls(subject, program)])

    suite.shown(f"{role}_file", f"the file of {meaning}", lambda s: (f[0] for f in frames(s)))
    suite.shown(f"{role}_function", meaning, lambda s: (f[1] for f in frames(s)))


def _line_of(program: Any, code: str) -> int:
    lines, first = inspect.getsourcelines(program)
    return first + next(number for number, line in enumerate(lines) if code in line)


# Modules, lines, autograd and optimizers.

suite.shown(
    "python.module_call",
    "the method that calls a module",
    lambda _: vars(_torch().nn.Module),
)
suite.name(
    "python.module_children",
    "the attribute that holds a module's children",
    lambda _, name: list(vars(_torch().nn.Sequential(_torch().nn.ReLU())).get(name, ())) == ["0"],
)
_expect_frames("python.backward", "the function that starts backward", "training", "gradient")
_expect_frames("python.optimizer", "an optimizer's step", "training")
_expect_frames("python.checkpoint", "the function of checkpointing", "checkpointing")


def _innermost_scopes(op: str, subject: Subject) -> list[str]:
    return [call["scopes"][-1] for call in _calls(subject, "training", op)]


for _role, _op in (("python.step_range", "add_"), ("python.zero_grad_range", "zero_")):
    suite.shown(_role, "a range of an optimizer", functools.partial(_innermost_scopes, _op))


@suite.answer("the module of a call")
def _(subject: Subject) -> Answer:
    fields = _fields(_calls(subject, "training", "addmm"), "module", "module_class", "root_class")
    return fields, [("0.0", "Linear", "Sequential")]


@suite.answer("the source line of a call")
def _(subject: Subject) -> Answer:
    fields = _fields(_calls(subject, "training", "addmm"), "api", "file", "line", "function")
    line = _line_of(programs.training, "loss = ")
    return fields, [("torch.nn.functional.linear", _program_file(subject), line, "evaluate")]


@suite.answer("the levels of linear and addmm")
def _(subject: Subject) -> Answer:
    calls = _calls(subject, "training", "linear") + _calls(subject, "training", "addmm")
    return [call["levels"] for call in calls], [["call", "all"], ["op", "all"]]


@suite.answer("the forward call of a backward call")
def _(subject: Subject) -> Answer:
    calls = _calls(subject, "training", "mm")
    found = [(call["phase"], call["node"], call["forward"]["op"], call["module"]) for call in calls]
    return found, [("backward", "AddmmBackward0", "aten::addmm", "0.0")]


@suite.answer("the phases of the initial gradients of backward")
def _(subject: Subject) -> Answer:
    calls = _calls(subject, "training", "ones_like") + _calls(subject, "gradient", "ones_like")
    return _fields(calls, "phase"), [("backward",)] * 2


@suite.answer("the phases and steps of a closure, an update and zero_grad")
def _(subject: Subject) -> Answer:
    calls = [_calls(subject, "training", op)[-1] for op in ("ones", "add_", "zero_")]
    return _fields(calls, "phase", "step"), [("forward", 0), ("optimizer", 0), ("optimizer", 1)]


@suite.answer("the id of a result that autograd has saved")
def _(subject: Subject) -> Answer:
    (result,) = _calls(subject, "gradient", "exp")[0]["outputs"]
    return _calls(subject, "gradient", "mul")[0]["inputs"][1]["id"], result["id"]


@suite.answer("the recomputation of a checkpointed call")
def _(subject: Subject) -> Answer:
    line = _line_of(programs.checkpointing, "lambda")
    calls = _calls(subject, "checkpointing", "sin", recomputed=True)
    return _fields(calls, "phase", "line"), [("backward", line)]


# The names of torch's functions.

suite.shown(
    "python.dispatched_body",
    "a closure cell of max_pool1d",
    lambda _: _torch().nn.functional.max_pool1d.__code__.co_freevars,
)


@suite.answer("the functions behind calls")
def _(subject: Subject) -> Answer:
    ops = ("lift_fresh", "max_pool1d", "max_pool1d_with_indices", "slice", "index")
    pooling, indexing = "torch.nn.functional.max_pool1d", "torch.Tensor.__getitem__"
    found = [_calls(subject, "functions", op, depth=0)[0]["api"] for op in ops]
    return found, ["torch.tensor", pooling, f"{pooling}_with_indices", indexing, indexing]


# Tensors and their values.


@suite.answer("the summaries of tensors that come from Python or are read by it")
def _(subject: Subject) -> Answer:
    tensors = (
        *_calls(subject, "values", "lift_fresh")[0]["outputs"],
        *_calls(subject, "values", "resolve_neg")[0]["inputs"],
        *_calls(subject, "values", "_local_scalar_dense")[0]["inputs"],
    )
    found = _fields([tensor["summary"] or {} for tensor in tensors], "count", "nan", "max")
    return found, [(3, 1, 3.0), (3, 1, -1.0), (1, 1, None)]


@suite.answer("the storage inside the wrappers of torch.func.grad and vmap")
def _(subject: Subject) -> Answer:
    (made,) = _calls(subject, "transforms", "full")[0]["outputs"]
    wrappers = [_calls(subject, "transforms", op)[0]["inputs"][0] for op in ("sin", "tan")]
    right = (["wrapped"], made["storage"], "cpu")
    return _fields(wrappers, "flags", "storage", "device"), [right] * 2


# torch.compile. Inductor would need a compiler and many seconds, so its source is read instead.


def _torch_source(file: str) -> str:
    path = Path(_torch().__file__).parent / file
    return path.read_text("utf-8") if path.is_file() else ""


suite.shown(
    "compile.region_range",
    "the range around a compiled region",
    lambda s: (call["args"][0] for call in _calls(s, "compiling", "torchtap::compiled_region")),
)
suite.shown(
    "compile.backward_node",
    "the node of a compiled backward",
    lambda s: (call["node"] for call in _calls(s, "compiling", "cos", compiling=False)),
)
suite.shown(
    "compile.compiler_file",
    "a file of the compiler",
    lambda s: (file for file, _ in _frames(_calls(s, "compiling"))),
)
suite.shown(
    "compile.graph_file",
    "the file of a generated graph",
    lambda _: [_torch().fx.symbolic_trace(lambda x: x).forward.__code__.co_filename],
)
suite.name(
    "compile.inductor_file",
    "the file of Inductor's compile_fx",
    lambda _, name: "def compile_fx(" in _torch_source(name),
)
suite.name(
    "compile.inductor_global",
    "a global of the code that Inductor generates",
    lambda _, name: f"{name} = " in _torch_source("_inductor/codegen/wrapper.py"),
)


@suite.answer("the calls of a compiled function, without the compiler's own")
def _(subject: Subject) -> Answer:
    calls = _calls(subject, "compiling", compiling=False)
    right = [("aten::sin", True), ("aten::sum", False), ("aten::cos", True)]
    kept = [call for call in calls if call["op"] in dict(right) and "op" in call["levels"]]
    return _fields(kept, "op", "compiled", "file"), [
        (*call, _program_file(subject)) for call in right
    ]


# torch.distributed.


def _holds_default_group(role: str, subject: Subject, name: str) -> bool:
    distributed = _torch().distributed
    if not distributed.is_available():
        return True
    _calls(subject, "collective")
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
    right = [(programs.RANK,)] if _torch().distributed.is_available() else []
    return _fields(_calls(subject, "collective", "c10d::allreduce_"), "rank"), right
