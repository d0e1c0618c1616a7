"""Canaries for what every adapter takes from libtorch. They need none of torch's Python."""

import ctypes
import functools

from torchtap._adapter.canaries.suite import Subject, Suite, is_among

suite = Suite()


def probed(key: str, subject: Subject) -> list[str]:
    return subject.probed.get(key, [])


for _role, _meaning in {
    "dispatcher.built_in": "the registration source of built-in operators",
    "dispatcher.kernel_source": "the prefix of a kernel's registration source",
    "dispatcher.composite": "the dispatcher's label for a composite kernel",
    "dispatcher.nested_composite": "the dispatcher's label for a composite of nested tensors",
    "dispatcher.batched_composite": "the dispatcher's label for a decomposition under vmap",
    "dispatcher.explicit_composite": "the dispatcher's label for a kernel of all backends",
    "dispatcher.fallback": "the dispatcher's label for a fallback",
    "dispatcher.ambiguous": "the dispatcher's label for an ambiguous autograd kernel",
}.items():
    suite.shown(_role, _meaning, functools.partial(probed, _role))

suite.name(
    "autograd.node_range",
    "the range around an autograd node",
    lambda subject, name: name.replace("*", "NegBackward0") in probed("range", subject),
)
suite.name(
    "autograd.accumulate_node",
    "the node that accumulates a gradient",
    lambda subject, name: is_among(name, probed("range", subject)),
)
suite.name(
    "autograd.grad_wrapper_type",
    "the C++ type of torch.func.grad's wrappers",
    lambda subject, name: hasattr(ctypes.CDLL(subject.libtorch), f"_ZTI{name}"),
)


@suite.answer("the list of struct layouts that do not match")
def _(subject: Subject) -> tuple[object, object]:
    return sorted(set(probed("broken", subject))), []
