"""Canaries for the operators that the recorder knows by name."""

import ctypes
import functools

from torchtap._adapter.canaries.native import probed
from torchtap._adapter.canaries.suite import Subject, Suite, is_among

suite = Suite()

for _role, _meaning in {
    "op.allocates": "an operator that returns uninitialised memory",
    "op.keeps_values": "an operator that changes no value",
    "op.overwrites_self": "an operator that overwrites its first argument",
    "op.returns_scratch": "an operator that returns a workspace",
    "op.takes_type_only": "an operator that takes only a shape and a type",
    "op.reads_out": "an operator that returns a tensor's values to Python",
    "op.wraps_data": "the operator that turns Python data into a tensor",
    "op.batch_norm": "the operators of batch norm",
    "op.backward": "the operators of backward formulas",
    "op.indexes": "an operator of indexing",
}.items():
    suite.shown(_role, _meaning, functools.partial(probed, "op"))

suite.shown(
    "op.seeds_backward",
    "the operator that makes the initial gradient of backward",
    functools.partial(probed, "called"),
)
suite.shown(
    "argument.batch_norm_statistic",
    "batch norm's running statistics",
    functools.partial(probed, "argument.batch_norm_statistic"),
)


def _is_distributed_operator(subject: Subject, name: str) -> bool:
    """torch can be built without torch.distributed, and then lacks the type of a process group."""
    is_built = hasattr(ctypes.CDLL(subject.libtorch), "_ZTIN4c10d12ProcessGroupE")
    return not is_built or is_among(name, probed("op", subject))


suite.name("distributed.namespace", "the namespace of collectives", _is_distributed_operator)
suite.name("distributed.wait", "the operator that waits for a collective", _is_distributed_operator)
