"""The process that runs calls on the stand-in device, and records them. `_stand_in` starts it.

Call number N runs in the scope "forward N", and its backward pass in "backward N".
"""

import ctypes
import functools
import json
import resource
import signal
import sys
import textwrap
import types
from typing import Any, TextIO

import torch
from torch._decomp import decomposition_table
from torch.profiler import record_function
from torch.utils._pytree import tree_leaves

from torchtap._adapter import loading
from torchtap._adapter.recorder import load_recorder
from torchtap._adapter.sources import CATALOG
from torchtap._errors import AdapterError
from torchtap._record import record
from torchtap.catalog._arguments import Json, operator_of
from torchtap.catalog._stand_in_arguments import made_up_arguments

_PLUGIN = "backend"
_SECONDS_PER_CALL = 60
_MAX_MESSAGE = 160


@functools.cache
def _adapter() -> ctypes.PyDLL:
    adapter = loading.load_adapter(CATALOG, loading.import_torch())
    adapter.torchtap_may_run.restype = ctypes.c_bool
    return adapter


def _start_device(request: Json) -> Any:
    module = types.ModuleType(_PLUGIN)
    vars(module).update(is_available=lambda: True, current_device=lambda: 0)
    torch.utils.rename_privateuse1_backend(_PLUGIN)
    torch._register_device_module(_PLUGIN, module)
    start = _adapter().torchtap_start_stand_in
    start.argtypes = (*[ctypes.c_char_p] * 3, ctypes.c_bool)
    start.restype = ctypes.c_char_p
    kernels = (" ".join(request[kind]).encode() for kind in ("kernels", "autograd_kernels"))
    if failure := start(request["key"].encode(), *kernels, request["fused_attention"]):
        raise AdapterError(failure.decode(errors="replace").partition("\n")[0])
    name = _PLUGIN if request["key"] == "PrivateUse1" else request["key"].lower()
    return torch.device(name, 0)


def _add_meta_kernels() -> Any:
    """Some operators that only devices use have no CPU or meta kernel to give their shapes.

    The kernels last as long as the library that this returns.
    """

    def cell(gates: Any, hidden_gates: Any, state: Any, *biases: Any) -> Any:
        return torch.empty_like(state), state.new_empty(len(state), 5 * state.shape[1])

    def cell_backward(gradient: Any, workspace: Any, has_bias: bool) -> Any:
        gates = gradient.new_empty(len(gradient), 3 * gradient.shape[1])
        bias = gates.sum(0) if has_bias else None
        return gates, gates, gradient, bias, bias

    def attention_backward(
        gradient: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any
    ) -> Any:
        return *map(torch.empty_like, (query, key, value)), None

    library = torch.library.Library("aten", "IMPL", "Meta")
    for name, kernel in {
        "_thnn_fused_gru_cell": cell,
        "_thnn_fused_gru_cell_backward": cell_backward,
        "_scaled_dot_product_fused_attention_overrideable_backward": attention_backward,
    }.items():
        op = getattr(torch.ops.aten, name).default
        if not op.has_kernel_for_dispatch_key("Meta"):
            library.impl(op, kernel)
    return library


def _run_backward(outputs: list[Any], leaves: list[Any], scope: str, device: Any) -> None:
    def gradient_for(like: Any) -> Any:
        return torch.ops.aten.empty(like.shape, dtype=like.dtype, device=device)

    if device.type == _PLUGIN:
        gradients = list(map(gradient_for, outputs))
        with record_function(scope):
            torch.autograd.grad(outputs, leaves, gradients, allow_unused=True)
        return
    # Autograd's engine refuses an accelerator that the build lacks, so each node runs by itself.
    nodes = [output.grad_fn for output in outputs]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) in seen or not node.next_functions:
            continue
        seen.add(node)
        nodes += [following for following, _ in node.next_functions]
        gradients = list(map(gradient_for, node._input_metadata))
        with torch.no_grad(), record_function(scope):
            node(*gradients)


def _run(call: Json, number: int, device: Any, decompose: bool) -> None:
    overload = call["overload"].removesuffix("default")
    if not _adapter().torchtap_may_run(call["op"].encode(), overload.encode()):
        raise PermissionError("only torch's own operators on tensors are run, and none on files")
    op = operator_of(call)
    args, kwargs, leaves = made_up_arguments(op, call, device)
    has_backward = call["grad_enabled"] is not False and not decompose
    with torch.set_grad_enabled(has_backward), record_function(f"forward {number}"):
        results = (decomposition_table[op] if decompose else op)(*args, **kwargs)
    if results is NotImplemented:
        raise NotImplementedError("the decomposition declines these arguments")
    outputs = [leaf for leaf in tree_leaves(results) if getattr(leaf, "requires_grad", False)]
    # An operator with an autograd formula has the same backward calls on every device.
    is_composite = op.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
    if has_backward and is_composite and outputs and leaves:
        _run_backward(outputs, leaves, f"backward {number}", device)


def serve(request: Json, replies: TextIO) -> None:
    """Answers each request with a line for each of its calls, and one when its trace is closed."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def reply(failure: str = "") -> None:
        print(json.dumps(failure), file=replies, flush=True)

    device = _start_device(request)
    _library = _add_meta_kernels()
    load_recorder()
    reply()
    for batch in map(json.loads, sys.stdin):
        with record(batch["trace"], inner=True), torch.autograd.set_multithreading_enabled(False):
            for number, call in enumerate(batch["calls"], batch["first"]):
                signal.alarm(_SECONDS_PER_CALL)
                try:
                    _run(json.loads(call), number, device, batch["decompose"])
                except Exception as error:
                    message = textwrap.shorten(str(error), _MAX_MESSAGE, placeholder=" ...")
                    reply(f"it raised {type(error).__name__}: {message}")
                else:
                    reply()
            signal.alarm(0)
        reply()
