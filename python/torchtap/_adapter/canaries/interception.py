"""Canaries for the interceptor, which writes to the dispatcher's own tables."""

import importlib
import inspect
import threading
import types
import warnings
from typing import Any

import torchtap
from torchtap._adapter.canaries.suite import Answer, Subject, Suite, announce

suite = Suite()

# The mangled name of at::_ops::neg::call(const at::Tensor&), less the two parts under test.
_ENTRY = "{prefix}3neg{suffix}RKNS_6TensorE"


def _torch() -> Any:
    return importlib.import_module("torch")


def _has_entry(subject: Subject, prefix: str = "_ZN2at4_ops", suffix: str = "4callE") -> bool:
    return subject.has_symbol(_ENTRY.format(prefix=prefix.rstrip("*"), suffix=suffix.rstrip("*")))


_SYMBOL = "part of the symbol name of an operator's C++ entry point"
suite.name("intercept.entry_prefix", _SYMBOL, lambda s, name: _has_entry(s, prefix=name))
suite.name("intercept.entry_suffix", _SYMBOL, lambda s, name: _has_entry(s, suffix=name))

_SWITCH = "part of the path to the function that turns Dynamo off"
suite.shown("intercept.dynamo", _SWITCH, lambda _: dir(_torch()._C))
suite.shown("intercept.eval_frame", _SWITCH, lambda _: dir(_torch()._C._dynamo))
suite.shown("intercept.eval_frame_setter", _SWITCH, lambda _: dir(_torch()._C._dynamo.eval_frame))

for _role, _meaning in {
    "intercept.constructs": "an operator that the constructor of a tensor calls",
    "intercept.fused_encoder": "the fast path of TransformerEncoderLayer",
    "intercept.fused_heads": "the fast path of MultiheadAttention",
    "intercept.fused_attention": "a fused kernel of attention",
    "intercept.fused_rnn": "a fused kernel of recurrent layers",
    "intercept.fused_optimizer": "a fused kernel of an optimizer",
    "intercept.foreach": "the operators on lists of tensors",
}.items():
    suite.probed(_role, _meaning, key="op")
suite.shown(
    "intercept.gelu_argument",
    "the argument that chooses an encoder layer's activation",
    lambda _: [
        argument.name
        for argument in _torch().ops.aten._transformer_encoder_layer_fwd.default._schema.arguments
    ],
)


def _optimizer_code() -> list[types.CodeType]:
    optimizer = _torch().optim.Optimizer
    functions = (optimizer.profile_hook_step(print), inspect.unwrap(optimizer.zero_grad))
    return [function.__code__ for function in functions]


suite.name(
    "intercept.optimizer_file",
    "the file of the optimizers' base class",
    lambda _, name: all(code.co_filename.endswith(name) for code in _optimizer_code()),
)
suite.shown(
    "intercept.optimizer_frame",
    "a function that runs an optimizer",
    lambda _: [code.co_name for code in _optimizer_code()],
)


@suite.answer("the calls and origins that a handler sees")
def _(subject: Subject) -> Answer:
    announce("running a handler")
    torch, seen = _torch(), []

    def handler(op: Any, args: Any, kwargs: Any) -> Any:
        origin = torchtap.origin()
        seen.append((op.name(), origin.api, origin.module))
        return op(*args, **kwargs)

    model = torch.nn.Sequential(torch.nn.Linear(2, 3))
    with torchtap.intercept(handler, ["addmm", "mm"]):
        model(torch.ones(1, 2)).sum().backward()
        other = threading.Thread(target=model, args=(torch.ones(1, 2),))
        other.start()
        other.join()
    model(torch.ones(1, 2))
    origin = ("torch.nn.functional.linear", "0")
    return seen, [("aten::addmm", *origin), ("aten::mm", *origin)]


@suite.answer("the results within and after an override")
def _(subject: Subject) -> Answer:
    announce("running an override")
    x = _torch().ones(1)
    with torchtap.override("aten::neg", lambda original, y: original(y) * 2):
        within = x.neg().item()
    return (within, x.neg().item()), (-2.0, -1.0)


@suite.answer("the warning for an override that compiled code bypasses")
def _(subject: Subject) -> Answer:
    announce("compiling a function that has an override")
    torch = _torch()
    torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torchtap.override("aten::sin", lambda original, x: original(x), "AutogradCPU"):
            pass
    return torchtap.InterceptWarning in {warning.category for warning in caught}, True


@suite.answer("whether Inductor's compiled graphs are watched within a scope")
def _(subject: Subject) -> Answer:
    graph = importlib.import_module("torch._inductor.output_code").CompiledFxGraph
    bare = graph.__call__
    with torchtap.intercept(lambda op, args, kwargs: NotImplemented):
        return graph.__call__ is not bare, True
