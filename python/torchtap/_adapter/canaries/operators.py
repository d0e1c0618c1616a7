"""Canaries for the operators that the recorder knows by name."""

from torchtap._adapter.canaries.suite import Subject, Suite, is_among

suite = Suite()

for _role, _meaning in {
    "op.allocates": "an operator that returns uninitialised memory",
    "op.keeps_values": "an operator that changes no value",
    "op.overwrites_self": "an operator that overwrites its first argument",
    "op.gathers": "an operator that returns some elements of its first argument",
    "op.touches_slices": "an operator that writes slices by an index",
    "op.touches_rows": "an operator that uses some rows of an embedding table",
    "op.touches_by_list": "an operator that writes by a list of indices",
    "op.touches_elements": "an operator that scatters elements",
    "op.touches_flat": "an operator that writes by a flat index",
    "op.overwrites_part": "an operator that overwrites the elements that it indexes",
    "op.maps_file": "the operator that maps a file",
    "op.returns_scratch": "an operator that returns a workspace",
    "op.takes_type_only": "an operator that takes only a shape and a type",
    "op.reads_out": "an operator that returns a tensor's values to Python",
    "op.wraps_data": "the operator that turns Python data into a tensor",
    "op.asserts_on_device": "an operator that checks values on its device",
    "op.always_parallel": "an operator that uses all of torch's threads on a large tensor",
    "op.batch_norm": "the operators of batch norm",
    "op.backward": "the operators of backward formulas",
    "op.indexes": "an operator of indexing",
}.items():
    suite.probed(_role, _meaning, key="op")

suite.probed(
    "op.seeds_backward", "the operator that makes the initial gradient of backward", key="called"
)
_STATISTIC = "argument.batch_norm_statistic"
suite.probed(_STATISTIC, "batch norm's running statistics", key=_STATISTIC)


def _is_distributed_operator(subject: Subject, name: str) -> bool:
    """torch can be built without torch.distributed, and then lacks the type of a process group."""
    is_built = subject.has_symbol("_ZTIN4c10d12ProcessGroupE")
    return not is_built or is_among(name, subject.probed["op"])


suite.name("distributed.namespace", "the namespace of collectives", _is_distributed_operator)
suite.name("distributed.wait", "the operator that waits for a collective", _is_distributed_operator)
