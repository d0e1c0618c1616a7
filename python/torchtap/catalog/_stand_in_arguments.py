"""Makes up arguments like a recorded call's on the stand-in device. A trace has no values."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torchtap.catalog._arguments import Json, arguments_of, torch_constant

# The device computes no values for larger tensors.
_SMALL_TENSOR = 1 << 16


def _new_tensor(info: Json, device: Any) -> Any:
    """Its values pass most checks: indices are 0, and a matrix has probabilities and full rank."""
    shape, dtype = info["shape"], torch_constant(info["dtype"])
    tensor = torch.ops.aten.empty_strided(shape, info["strides"], dtype=dtype, device=device)
    if tensor.numel() <= _SMALL_TENSOR and 0 not in info["strides"]:
        values = torch.zeros(shape)
        if dtype.is_floating_point or dtype.is_complex:
            values += 0.25 + (0.5 * torch.eye(*shape[-2:]) if len(shape) > 1 else 0)
        tensor.copy_(values)
    torch._C._set_conj(tensor, "conj" in info["flags"])
    torch._C._set_neg(tensor, "neg" in info["flags"])
    return tensor.requires_grad_(bool(info["requires_grad"]))


def _batch_sizes(steps: int, named: Json) -> Any:
    """Those of a packed sequence descend from the size of the batch, and add up to its rows."""
    rows = len(next(iter(named.values())))
    first = tree_leaves(named["hx"])[0].shape[1] if "hx" in named else -(-rows // steps)
    rest = [(rows - first + step) // (steps - 1) for step in reversed(range(steps - 1))]
    return torch.tensor([first, *rest])


def made_up_arguments(op: Any, call: Json, device: Any) -> tuple[list[Any], Json, list[Any]]:
    """Returns the positional and keyword arguments, and the leaves that need gradients."""
    # Of a call that mixes devices, only the accelerator's tensors go to the stand-in.
    mixed = {info["device"] for info in call["inputs"] + call["outputs"]} - {"cpu", "meta"}

    def place(recorded: str) -> Any:
        stays = recorded == "meta" or (recorded == "cpu" and mixed)
        return torch.device(recorded) if stays else device

    tensors = {info["id"]: _new_tensor(info, place(info["device"])) for info in call["inputs"]}
    leaves = [tensor for tensor in tensors.values() if tensor.requires_grad]
    if op._schema.is_mutable and call["grad_enabled"] is not False:
        # Autograd forbids writing to a leaf.
        tensors = {key: t.clone() if t.requires_grad else t for key, t in tensors.items()}
    args, kwargs = arguments_of(call, tensors, place)

    parameters = {parameter.name: parameter.type for parameter in op._schema.arguments}
    named = dict(zip(parameters, args, strict=False))
    takes_numbers = torch._C._should_allow_numbers_as_tensors(op._opname)
    for name, value in named.items():
        if parameters[name] != torch._C.TensorType.get():
            continue
        if isinstance(value, int | float | complex) and not takes_numbers:
            named[name] = torch.tensor(value)
        # A packed sequence keeps these two on the CPU, whatever its device.
        elif name == "batch_sizes":
            named[name] = _batch_sizes(len(value), named)
        elif name == "lengths" and op._opname == "_pack_padded_sequence":
            named[name] = torch.ones(value.shape, dtype=torch.int64)
    return list(named.values()), kwargs, leaves
