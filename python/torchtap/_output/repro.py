"""Writing a script that reruns one call with torch alone.

A trace is untrusted. Its text enters the script only through `ascii()`, as a literal, and its bytes
are checked, copied as they are and read as raw memory.
"""

import keyword
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torchtap._errors import TraceError
from torchtap._lazy import core
from torchtap._output.capture_file import CaptureFile
from torchtap._questions import wording
from torchtap._questions.replay_answer import CallData, StoredResult
from torchtap._reading.calls import Call, TensorInfo, real

SCRIPT = "repro.py"
DATA = "inputs.bin"
# These attributes of torch.ops load code. A forged trace could name one as a namespace.
_CODE_LOADERS = ("load_library", "import_module")

_PROLOGUE = f'''\
"""Reruns one operator call on the inputs that it had. It needs torch, and {DATA} beside it."""

import argparse
import importlib
from pathlib import Path

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", help="run the call there instead")
parser.add_argument(
    "--import", dest="modules", metavar="MODULE", action="append", default=[],
    help="import this first, such as the package of a backend or of a custom operator",
)
OPTIONS = parser.parse_known_args()[0]
for module in OPTIONS.modules:
    importlib.import_module(module)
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
        wide = value.cpu().to_dense().to(torch.complex128 if value.is_complex() else torch.float64)
        nans, infs = int(wide.isnan().sum()), int(wide.isinf().sum())
        print(f"{{name}}: {{value.dtype}} {{list(value.shape)}}, {{nans}} nan, {{infs}} inf")
    elif value is not None:
        print(f"{{name}}: {{value!r}}")

'''


_COMPARISON = """
def tensors_in(value):
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def compare(name, actual, start, size, dtype, shape, conjugate, negative):
    expected = raw(start, size).view(dtype).view(shape) if size else torch.empty(shape, dtype=dtype)
    expected = expected.conj() if conjugate else expected
    expected = expected.neg() if negative else expected
    for tolerance, verdict in (({"rtol": 0, "atol": 0}, "equal to"), ({}, "close to")):
        try:
            torch.testing.assert_close(actual.detach().cpu(), expected, equal_nan=True, **tolerance)
        except AssertionError as error:
            problem = error
        else:
            print(f"{name}: {verdict} the stored result")
            return True
    print(f"{name}: DIFFERS from the stored result. {problem}")
    return False

"""


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if _is_name(name) else f"getattr({owner}, {name!a})"


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def _main_device(call: Call) -> str:
    """The device that the script's --device replaces. Indices and scalars may be on the host."""
    given = call.kwargs.get("device")
    devices = [tensor.device for tensor in (*call.inputs, *call.outputs)]
    devices += [given["device"]] if isinstance(given, dict) and "device" in given else []
    return next((device for device in devices if device != "cpu"), "cpu")


def _device(name: str, main: str) -> str:
    return "DEVICE" if name.partition(":")[0] == main.partition(":")[0] else ascii(name)


def _expression(value: Any, main: str) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_expression(item, main) for item in value)}]"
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
        return f"torch.device({_device(content, main)})"
    if kind != "opaque":
        return _attribute("torch", content)
    if content == "Generator":
        return "generator"
    raise TraceError(f"the call has an argument that a trace cannot hold, {content!a}")


def _tensor(tensor: TensorInfo, extent: list[int] | None, origin: int, main: str) -> str:
    if extent is None or tensor.strides is None:
        raise TraceError(
            f"${tensor.id} is not a plain strided tensor with data, so the call cannot be rerun; "
            "capture another call"
        )
    dtype = _attribute("torch", tensor.dtype)
    geometry = f"{tensor.shape}, {tensor.strides}, {_device(tensor.device, main)}"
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


def _generator(device: str, size: int) -> list[str]:
    if not size:
        return ["generator = None"]
    kind = device.partition(":")[0]
    restore = "torch.set_rng_state(state)"
    if kind != "cpu":
        restore = f"{_attribute('torch', kind)}.set_rng_state(state, DEVICE)"
    return [
        "generator = None",
        f"SAME_GENERATOR = torch.device(DEVICE).type == {kind!a}  # Others draw other numbers.",
        "if SAME_GENERATOR:",
        f"    state = raw(0, {size})",
        "    generator = torch.Generator(DEVICE).set_state(state)",
        f"    {restore}",
    ]


def _comparisons(call: Call, results: list[StoredResult], *, draws: bool) -> list[str]:
    lines = ["verdicts = ["]
    for each in results:
        if each["input"] is None:
            name, actual = f"result {each['output']}", f"tensors_in(result)[{each['output']}]"
        else:
            name = actual = f"t{call.inputs[each['input']].id}"
        layout = (
            _attribute("torch", each["dtype"]),
            each["shape"],
            each["conjugate"],
            each["negative"],
        )
        lines.append(
            f"    compare({name!a}, {actual}, {', '.join(map(str, (*each['extent'], *layout)))}),"
        )
    lines += ["]", "if not all(verdicts):", "    raise SystemExit(1)"]
    if draws:
        return ["if SAME_GENERATOR:", *(f"    {line}" for line in lines)]
    return lines


def _script(call: Call, capture: Mapping[str, Any]) -> str:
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
    main = _main_device(call)
    lines.append(f"DEVICE = OPTIONS.device or {main!a}")
    lines += sorted(
        {each.id: _tensor(each, extent, origin, main) for each, extent in tensors}.values()
    )
    lines += _generator(main, capture["random_state"][1])
    arguments = [_expression(value, main) for value in call.args]
    for key, value in call.kwargs.items():
        text = _expression(value, main)
        arguments.append(f"{key}={text}" if _is_name(key) else f"**{{{key!a}: {text}}}")
    run = [f"result = {op}({', '.join(arguments)})"]
    if call.grad_enabled is False:
        run = ["with torch.no_grad():", f"    {run[0]}"]
    lines += ["", *run, "", 'describe("result", result)']
    if not call.outputs:
        lines += [f'describe("t{tensor.id}", t{tensor.id})' for tensor in call.inputs]
    results = capture.get("results")
    if results:
        lines += _comparisons(call, results, draws=bool(capture["random_state"][1]))
    return _PROLOGUE + _COMPARISON * bool(results) + "".join(f"\n{line}" for line in lines) + "\n"


def write_captured(trace: Path, call: Call, directory: Path, *, force: bool) -> None:
    if call.capture is None:
        raise TraceError(f"call {call.index} was not captured; record with --capture {call.index}")
    script = _script(call, call.capture)
    _write(script, CaptureFile.checked(trace, call.index, call.capture).copy_to, directory, force)


def write_replayed(
    call: Call, layout: CallData, data: bytearray, directory: Path, *, force: bool
) -> None:
    _write(_script(call, layout), lambda path: path.write_bytes(data), directory, force)


def _write(script: str, write_data: Callable[[Path], object], directory: Path, force: bool) -> None:
    for name in (SCRIPT, DATA):
        if os.path.lexists(directory / name) and not force:
            raise TraceError(f"{os.fspath(directory / name)!r} exists; use --force to replace it")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        write_data(directory / DATA)
        (directory / SCRIPT).write_text(script, encoding="ascii")
    except OSError as error:
        raise TraceError(
            f"cannot write to {os.fspath(directory)!r}: {error.strerror}; choose another directory"
        ) from None
