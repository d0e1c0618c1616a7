"""Canaries for what every adapter takes from libtorch. They need none of torch's Python."""

from torchtap._adapter.canaries.suite import Answer, Subject, Suite

suite = Suite()

for _role, _meaning in {
    "dispatcher.built_in": "the registration source of built-in operators",
    "dispatcher.kernel_source": "the prefix of a kernel's registration source",
    "dispatcher.generated_autograd": "the registration source of generated autograd kernels",
    "dispatcher.generated_in_place": "the registration source of kernels that count writes",
    "dispatcher.generated_cpu": "the registration source of the CPU's kernels",
    "dispatcher.composite": "the dispatcher's label for a composite kernel",
    "dispatcher.nested_composite": "the dispatcher's label for a composite of nested tensors",
    "dispatcher.batched_composite": "the dispatcher's label for a decomposition under vmap",
    "dispatcher.explicit_composite": "the dispatcher's label for a kernel of all backends",
    "dispatcher.fallback": "the dispatcher's label for a fallback",
    "dispatcher.ambiguous": "the dispatcher's label for an ambiguous autograd kernel",
}.items():
    suite.probed(_role, _meaning, key=_role)

suite.name(
    "autograd.node_range",
    "the range around an autograd node",
    lambda subject, name: name.replace("*", "NegBackward0") in subject.probed["range"],
)
suite.probed("autograd.accumulate_node", "the node that accumulates a gradient", key="range")
suite.name(
    "autograd.grad_wrapper_type",
    "the C++ type of torch.func.grad's wrappers",
    lambda subject, name: subject.has_symbol(f"_ZTI{name}"),
)


@suite.answer("the list of struct layouts that do not match")
def _(subject: Subject) -> Answer:
    return sorted(set(subject.probed["broken"])), []
