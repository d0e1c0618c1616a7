"""Writing a script that reruns one captured call with torch alone.

A trace is untrusted. Its text enters the script only through `ascii()`, as a literal, and its bytes
are checked, copied as they are and read as raw memory.
"""

import keyword
import math
import os
from pathlib import Path
from typing import Any

from torchtap._errors import TraceError
from torchtap._lazy import core
from torchtap._output.capture_file import CaptureFile
from torchtap._questions import wording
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


def load(start, size, dtype, shape, strides, device, requires_grad=False):
    if size == 0:  # The call only overwrites it.
        last = sum(max(length - 1, 0) * stride for length, stride in zip(shape, strides))
        flat = torch.zeros(last + 1, dtype=dtype, device=device)
    else:
        flat = raw(start, size).to(device).view(dtype)
    if requires_grad:  # A clone is no leaf, so the call may write to it.
        flat = flat.requires_grad_().clone()
    return flat.as_strided(shape, strides)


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


def _tensor(tensor: TensorInfo, extent: list[int] | None, origin: int) -> str:
    if extent is None or tensor.strides is None:
        raise TraceError(
            f"${tensor.id} is not a plain strided tensor with data, so the call cannot be rerun; "
            "capture another call"
        )
    dtype = _attribute("torch", tensor.dtype)
    geometry = f"{tensor.shape}, {tensor.strides}, {tensor.device!a}"
    gradient = ", requires_grad=True" if tensor.requires_grad else ""
    text = f"load({extent[0] - origin}, {extent[1]}, {dtype}, {geometry}{gradient})"
    text += ".conj()" * ("conj" in tensor.flags) + "._neg_view()" * ("neg" in tensor.flags)
    if tensor.name is not None:
        name = core.shown_path(tensor.name)
        text += f"  # {'A shard of ' if tensor.shard else ''}{name!a}"
    return f"t{tensor.id} = {text}"


def _source(file: str, line: int | None) -> list[str]:
    """The text of that line as it is on disk now, if it can be read."""
    text = "".join(wording.lines_on_disk(file)[line - 1 : line]).strip() if line else ""
    return [f"#     {wording.clip(text)!a}"] if text else []


def _comments(call: Call) -> list[str]:
    file, line = (call.user_file, call.user_line) if call.user_file else (call.file, call.line)
    module = "" if call.module is None else f", in module {wording.module_of(call)!a}"
    if file is None:
        return [f"# Call {call.index}{module}."]
    lines = [f"# Call {call.index}, made at {file!a}, line {line}{module}.", *_source(file, line)]
    if (call.file, call.line) != (file, line):
        lines.append(f"# The innermost line is {call.package_file or call.file!a}, {call.line}.")
    return lines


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
    origin = capture["random_state"][0]  # The script's data lacks the file's header.
    lines = _comments(call)
    if space != "aten":
        lines.append("# First import the library that defines this operator.")
    lines += sorted({each.id: _tensor(each, extent, origin) for each, extent in tensors}.values())
    if capture["random_state"][1]:
        lines += _generator(call, 0, capture["random_state"][1])
    arguments = list(map(_expression, call.args))
    for key, value in call.kwargs.items():
        text = _expression(value)
        arguments.append(f"{key}={text}" if _is_name(key) else f"**{{{key!a}: {text}}}")
    run = [f"result = {op}({', '.join(arguments)})"]
    if call.grad_enabled is False:
        run = ["with torch.no_grad():", f"    {run[0]}"]
    lines += ["", *run, "", 'describe("result", result)']
    if not call.outputs:
        lines += [f'describe("t{tensor.id}", t{tensor.id})' for tensor in call.inputs]
    return _PROLOGUE + "".join(f"\n{line}" for line in lines) + "\n"


def write_repro(trace: Path, call: Call, directory: Path, *, force: bool) -> None:
    if call.capture is None:
        raise TraceError(f"call {call.index} was not captured; record with --capture {call.index}")
    script = _script(call, call.capture)
    data = CaptureFile.checked(trace, call.index, call.capture)
    for name in (SCRIPT, DATA):
        if os.path.lexists(directory / name) and not force:
            raise TraceError(f"{os.fspath(directory / name)!r} exists; use --force to replace it")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        data.copy_to(directory / DATA)
        (directory / SCRIPT).write_text(script, encoding="ascii")
    except OSError as error:
        raise TraceError(
            f"cannot write to {os.fspath(directory)!r}: {error.strerror}; choose another directory"
        ) from None
