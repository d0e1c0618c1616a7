"""The pieces of text that answers share: calls, source locations and values."""

import linecache
import os
from collections.abc import Iterable

from torchtap._lazy import core
from torchtap._reading.calls import Call, Summary, TensorInfo

_MAX_CALL_CHARS = 140
_MAX_SOURCE_BYTES = 10_000_000

Tensor = tuple[TensorInfo, Summary | None]


def join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def clip(text: str, width: int = _MAX_CALL_CHARS) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def op_of(call: Call) -> str:
    return core.printable(call.op.replace("::", ".", 1))


def module_of(call: Call) -> str | None:
    if call.module is None:
        return None
    return core.printable(f"{call.module or 'the root'} ({call.module_class})")


def line_of(call: Call) -> str | None:
    if call.file is None:
        return None
    return core.printable(f"{os.path.basename(call.file)}:{call.line}")


def lines_on_disk(file: str) -> list[str]:
    """The lines of a source file as it is now, or none if it cannot be read."""
    if "\0" in file or not os.path.isfile(file) or os.path.getsize(file) > _MAX_SOURCE_BYTES:
        return []
    return linecache.getlines(file)


def source_of(call: Call) -> str:
    if not call.file or not call.line:
        return ""
    line = "".join(lines_on_disk(call.file)[call.line - 1 : call.line])
    return clip(core.printable(line.strip()))


def when(call: Call) -> str:
    rank = "" if call.rank is None else f" on rank {call.rank}"
    return f"step {call.step}{rank}"


def one_line(call: Call) -> str:
    notes = [line_of(call), call.module and module_of(call)]
    notes.append(None if call.phase == "forward" else call.phase)
    notes.append(None if call.rank is None else f"rank {call.rank}")
    comment = "  ".join(filter(None, notes))
    return f"{call.index:>6}  {clip(call.text, 110)}" + (f"  # {comment}" if comment else "")


def type_of(tensor: TensorInfo) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in tensor.shape)
    return f"{core.short_dtype(tensor.dtype)}[{sizes}]"


def values_of(summary: Summary, digits: int = 4) -> str:
    if not summary.checked:
        return "unchecked"
    parts = [
        f"{name} {figure:.{digits}g}"
        for name in ("min", "max", "mean", "norm")
        if (figure := getattr(summary, name)) is not None
    ]
    counts = ((summary.nan, "nan"), (summary.posinf, "+inf"), (summary.neginf, "-inf"))
    parts += [f"{count:,} {name} of {summary.count:,}" for count, name in counts if count]
    return ", ".join(parts) or "empty"


def results_of(call: Call) -> list[tuple[TensorInfo, Summary]]:
    """What the call returned or wrote, each once."""
    found = {tensor.id: (tensor, tensor.written) for tensor in call.inputs if tensor.written}
    found.update({tensor.id: (tensor, tensor.summary) for tensor in call.outputs if tensor.summary})
    return list(found.values())


def inputs_of(call: Call) -> list[Tensor]:
    return [(tensor, tensor.summary) for tensor in call.inputs]


def results_or_outputs(call: Call) -> list[Tensor]:
    """A view, or a call of a trace without values, has outputs but no summaries."""
    return list(results_of(call)) or [(tensor, None) for tensor in call.outputs]


def tensor_text(tensor: Tensor, digits: int = 4) -> str:
    info, summary = tensor
    values = f"  {values_of(summary, digits)}" if summary else ""
    return f"${info.id}: {type_of(info)}{values}"


def labelled(name: str, text: str) -> str:
    return f"  {name:<8} {text}"


def call_fields(call: Call) -> list[str]:
    """The call, and where it comes from."""
    lines = [labelled("call", f"{call.index}: {clip(call.text)}")]
    if call.api:
        lines.append(labelled("api", core.printable(call.api)))
    if module := module_of(call):
        lines.append(labelled("module", module))
    if call.file:
        forward = call.forward is not None and not call.recomputed
        location = core.printable(f"{call.file}:{call.line}")
        lines.append(labelled("line", f"{location} (the forward call)" if forward else location))
        if source := source_of(call):
            lines.append(labelled("", f"  {source}"))
    phase = f"{call.phase} (recomputed)" if call.recomputed else call.phase
    if call.node:
        built_by = f", the backward of {call.forward.op}" if call.forward else ""
        phase += core.printable(f", in {call.node}{built_by}")
    lines.append(labelled("when", f"{when(call)}, {phase}"))
    return lines
