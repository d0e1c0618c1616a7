"""Writing a script that reruns one captured call with torch alone.

A trace is untrusted. Its text enters the script only through `ascii()`, as a literal, and its bytes
are copied as they are and read as raw memory.
"""

import keyword
import math
import os
from pathlib import Path
from typing import Any

from torchtap._errors import TraceError
from torchtap._reading.calls import Call, TensorInfo, real

SCRIPT = "repro.py"
DATA = "inputs.bin"
# These attributes of torch.ops load code. A forged trace could name one as a namespace.
_CODE_LOADERS = ("load_library", "import_module")

_PROLOGUE = f'''\
"""Reruns one operator call on the inputs that it had. It needs torch, and {DATA} beside it."""

from pathlib import Path

import torch

DATA = Path(__file__).with_name("{DATA}").read_bytes()


def raw(start, size):
    if size == 0:
        return torch.empty(0, dtype=torch.uint8)
    return torch.frombuffer(bytearray(DATA[start : start + size]), dtype=torch.uint8).clone()


def load(start, size, dtype, shape, strides, device):
    if size == 0:  # The call only overwrites it.
        return torch.empty_strided(shape, strides, dtype=dtype, device=device).zero_()
    return raw(start, size).to(device).view(dtype).as_strided(shape, strides)


def describe(name, value):
    if isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            describe(f"{{name}}[{{index}}]", item)
    elif isinstance(value, torch.Tensor):
        wide = value.to_dense().to(torch.complex128 if value.is_complex() else torch.float64)
        nans, infs = int(wide.isnan().sum()), int(wide.isinf().sum())
        print(f"{{name}}: {{value.dtype}} {{list(value.shape)}}, {{nans}} nan, {{infs}} inf")
    elif value is not None:
        print(f"{{name}}: {{value!r}}")

'''


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if _is_name(name) else f"getattr({owner}, {name!a})"


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def _expression(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_expression, value))}]"
    if not isinstance(value, dict):
        return ascii(value)
    ((kind, content),) = value.items()
    if kind == "tensor":
        return f"t{int(content)}"
    if kind == "float":
        return _number(float(content))
    if kind == "complex":
        return f"complex({', '.join(_number(real(part)) for part in content)})"
    if kind == "device":
        return f"torch.device({content!a})"
    if kind != "opaque":
        return _attribute("torch", content)
    if content == "Generator":
        return "generator"
    raise TraceError(f"the call has an argument that a trace cannot hold, {content!a}")


def _tensor(tensor: TensorInfo, extent: list[int] | None) -> str:
    if extent is None or tensor.strides is None:
        raise TraceError(
            f"${tensor.id} is not a plain strided tensor with data, so the call cannot be rerun; "
            "capture another call"
        )
    dtype = _attribute("torch", tensor.dtype)
    geometry = f"{tensor.shape}, {tensor.strides}"
    text = f"load({extent[0]}, {extent[1]}, {dtype}, {geometry}, {tensor.device!a})"
    text += ".conj()" * ("conj" in tensor.flags) + "._neg_view()" * ("neg" in tensor.flags)
    return f"t{tensor.id} = {text}"


def _generator(call: Call, start: int, size: int) -> list[str]:
    given = call.kwargs.get("device")
    first = call.inputs[0].device if call.inputs else "cpu"
    device = given["device"] if isinstance(given, dict) and "device" in given else first
    lines = [
        f"state = raw({start}, {size})",
        f"generator = torch.Generator({device!a}).set_state(state)",
    ]
    if device == "cpu":
        return [*lines, "torch.set_rng_state(state)"]
    module = _attribute("torch", device.partition(":")[0])
    return [*lines, f"{module}.set_rng_state(state, {device!a})"]


def _script(call: Call, capture: dict[str, Any]) -> str:
    space, _, name = call.op.partition("::")
    if space.startswith("__") or call.overload.startswith("__") or space in _CODE_LOADERS:
        raise TraceError(f"{call.op!a} is not an operator, so the trace is forged; record it again")
    op = _attribute(_attribute(_attribute("torch.ops", space), name), call.overload)
    # A tensor can be passed twice: as an output, whose data is not saved, and as an input. Entries
    # with data sort last, so that they win in the dict below.
    tensors = sorted(
        zip(call.inputs, capture["inputs"], strict=True),
        key=lambda pair: bool(pair[1] and pair[1][1]),
    )
    lines = [
        f"# Call {call.index}, made at {call.file!a}, line {call.line}, module {call.module!a}."
    ]
    if space != "aten":
        lines.append("# First import the library that defines this operator.")
    lines += sorted({tensor.id: _tensor(tensor, extent) for tensor, extent in tensors}.values())
    if capture["random_state"][1]:
        lines += _generator(call, *capture["random_state"])
    arguments = list(map(_expression, call.args))
    for key, value in call.kwargs.items():
        text = _expression(value)
        arguments.append(f"{key}={text}" if _is_name(key) else f"**{{{key!a}: {text}}}")
    lines += ["", f"result = {op}({', '.join(arguments)})", "", 'describe("result", result)']
    if not call.outputs:
        lines += [f'describe("t{tensor.id}", t{tensor.id})' for tensor in call.inputs]
    return _PROLOGUE + "".join(f"\n{line}" for line in lines) + "\n"


def write_repro(trace: Path, call: Call, directory: Path, *, force: bool) -> None:
    import shutil

    if call.capture is None:
        raise TraceError(f"call {call.index} was not captured; record with --capture {call.index}")
    script = _script(call, call.capture)
    data = trace / call.capture["file"]
    needed = max(sum(extent) for extent in (call.capture["random_state"], *call.capture["inputs"]))
    if not data.is_file() or data.is_symlink() or data.stat().st_size < needed:
        raise TraceError(
            f"the inputs of call {call.index} are no longer in the trace; "
            f"record again with --capture {call.index}"
        )
    for name in (SCRIPT, DATA):
        if os.path.lexists(directory / name) and not force:
            raise TraceError(f"{os.fspath(directory / name)!r} exists; use --force to replace it")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data, directory / DATA)
        (directory / SCRIPT).write_text(script, encoding="ascii")
    except OSError as error:
        raise TraceError(
            f"cannot write to {os.fspath(directory)!r}: {error.strerror}; choose another directory"
        ) from None
