"""The pieces of text that answers share: calls, source locations and values."""

import contextlib
import linecache
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from torchtap._lazy import core
from torchtap._questions.answer import View
from torchtap._reading.calls import Call, Collective, FusedOp, Summary, TensorInfo

_MAX_CALL_CHARS = 140
_MAX_NAMES = 4
_MAX_FUSED_LINES = 8
_MAX_SOURCE_BYTES = 10_000_000

Tensor = tuple[TensorInfo, Summary | None]
Views = Mapping[int, str] | None
"""The label of each tensor that is a view of a named one, by its number."""


def join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def clip(text: str, width: int = _MAX_CALL_CHARS) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def op_of(call: Call) -> str:
    return core.printable(call.op.replace("::", ".", 1))


def module_of(call: Call) -> str | None:
    if call.module is None:
        return None
    return core.printable(f"{core.shown_path(call.module) or 'the root'} ({call.module_class})")


def _in_library(call: Call) -> bool:
    """Whether the user's line is known, and is not the innermost one."""
    return call.user_file is not None and call.user_file != call.file


def line_text(
    file: str | None,
    line: int | None,
    package_file: str | None,
    user_file: str | None,
    user_line: int | None,
) -> str | None:
    """The user's line first, then any library's: "train.py:12 > peft/tuners/lora/layer.py:771"."""
    if file is None:
        return None
    text = f"{package_file or os.path.basename(file)}:{line}"
    if user_file is not None and user_file != file:
        text = f"{os.path.basename(user_file)}:{user_line} > {text}"
    return core.printable(text)


def line_of(call: Call) -> str | None:
    return line_text(call.file, call.line, call.package_file, call.user_file, call.user_line)


def name_text(name: str, model: int | None, shard: bool) -> str:
    text = core.printable(core.shown_path(name)) + (f" of model {model}" if model else "")
    return f"shard of {text}" if shard else text


def view_labels(views: Iterable[View]) -> Views:
    return {
        view["tensor"]: f"view of {name_text(view['view_of'], view['model'], view['shard'])}"
        for view in views
    }


def label_of(tensor: TensorInfo, views: Views = None) -> str | None:
    """Its name, or that of the tensor that it is a view of."""
    if tensor.name is not None:
        return name_text(tensor.name, tensor.model, tensor.shard)
    return (views or {}).get(tensor.id)


def names_of(call: Call, views: Views = None) -> str:
    """Such as "$1 = fc.bias, $3 = view of fc.weight"."""
    labels = {tensor.id: label for tensor in call.inputs if (label := label_of(tensor, views))}
    labels.update({tensor.id: label for tensor in call.outputs if (label := label_of(tensor))})
    shown = ", ".join(f"${number} = {labels[number]}" for number in list(labels)[:_MAX_NAMES])
    return f"{shown} and {len(labels) - _MAX_NAMES:,} more" if len(labels) > _MAX_NAMES else shown


def error_of(call: Call) -> str | None:
    return core.error_text(call.error.type, call.error.message) if call.error else None


def collective_text(collective: Collective) -> str:
    text = f"collective {collective.sequence} of group {core.printable(collective.group)}"
    if collective.worker:
        return f"part of {text}"
    return text if collective.peer is None else f"{text} with rank {collective.peer}"


def windows_text(windows: Sequence[str]) -> str:
    if len(windows) == 1 and windows[0].isdecimal():
        return f"Only step {windows[0]} was recorded"
    return core.printable(f"Only steps {', '.join(windows)} were recorded")


def lines_on_disk(file: str) -> list[str]:
    """The lines of a source file as it is now, or none if it cannot be read."""
    if "\0" in file or not os.path.isfile(file) or os.path.getsize(file) > _MAX_SOURCE_BYTES:
        return []
    return linecache.getlines(file)


def _source_at(file: str | None, line: int | None) -> str:
    if not file or not line:
        return ""
    return clip(core.printable("".join(lines_on_disk(file)[line - 1 : line]).strip()))


def source_of(call: Call) -> str:
    return _source_at(call.file, call.line)


def when(call: Call) -> str:
    rank = "" if call.rank is None else f" on rank {call.rank}"
    return f"step {call.step}{' (setup)' if call.setup else ''}{rank}"


def when_and_where(call: Call) -> str:
    return ", ".join(filter(None, (when(call), line_of(call))))


def _fused_line(op: FusedOp) -> str:
    return line_text(op.file, op.line, None, op.user_file, op.user_line) or "an unknown line"


def _compiled_from(ops: Sequence[FusedOp]) -> list[str | None]:
    """Their lines and modules. The call's own are only those of the compiled function."""

    def few(texts: Iterable[str]) -> str:
        distinct = list(dict.fromkeys(texts))
        return ", ".join(distinct[:2]) + (f" and {len(distinct) - 2} more" if distinct[2:] else "")

    modules = (core.printable(op.module) for op in ops if op.module)
    return [few(map(_fused_line, ops)), few(modules)]


def fused_places(ops: Iterable[FusedOp]) -> Iterator[tuple[str, FusedOp | None]]:
    """A text for each of the first few lines and modules, with an operator from there."""
    places: dict[tuple[str, str | None], list[FusedOp]] = {}
    for op in ops:
        places.setdefault((_fused_line(op), op.module), []).append(op)
    for (line, module), same in list(places.items())[:_MAX_FUSED_LINES]:
        names = ", ".join(dict.fromkeys(op.op.replace("::", ".", 1) for op in same))
        within = core.printable(f" in module {module}") if module else ""
        yield f"{core.printable(names)} at {line}{within}", same[0]
    if len(places) > _MAX_FUSED_LINES:
        yield f"and {len(places) - _MAX_FUSED_LINES:,} more lines, which --json lists", None


def fused_fields(name: str, ops: Iterable[FusedOp]) -> Iterator[str]:
    for index, (text, op) in enumerate(fused_places(ops)):
        yield labelled("" if index else name, text)
        if op and (source := _source_at(op.file, op.line)):
            yield labelled("", f"  {source}")


def one_line(call: Call, views: Views = None, *, names: bool = True) -> str:
    notes = [line_of(call), core.shown_path(call.module or "") and module_of(call)]
    if call.fused:
        notes = _compiled_from(call.fused)
    notes.append(None if call.phase == "forward" else call.phase)
    notes.append("setup" if call.setup else None)
    notes.append(None if call.rank is None else f"rank {call.rank}")
    notes += [collective_text(call.collective) if call.collective else None, error_of(call)]
    notes.append(names_of(call, views) if names else None)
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
    if special := ", ".join(f"{count:,} {name}" for count, name in counts if count):
        parts.append(f"{special} of {summary.count:,}")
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


def tensor_text(tensor: Tensor, digits: int = 4, views: Views = None) -> str:
    info, summary = tensor
    values = f"  {values_of(summary, digits)}" if summary else ""
    label = label_of(info, views)
    return f"${info.id}: {type_of(info)}{f' ({label})' if label else ''}{values}"


def labelled(name: str, text: str) -> str:
    return f"  {name:<8} {text}"


def _from_here(file: str | None) -> str | None:
    """The path from the working directory, if the file is below it."""
    with contextlib.suppress(OSError):
        if file and (here := os.getcwd()) != os.sep:
            return file.removeprefix(here + os.sep)
    return file


def _line_fields(call: Call) -> Iterator[str]:
    """The user's line and its source, then the same for the library that this line called."""
    frames = [("line", call.file, call.file, call.line)]
    if _in_library(call):
        frames = [
            ("line", call.user_file, call.user_file, call.user_line),
            ("inside", call.package_file or call.file, call.file, call.line),
        ]
    forward = call.forward is not None and not call.recomputed
    for name, shown, file, line in frames:
        note = " (the forward call)" if forward and name == "line" else ""
        yield labelled(name, core.printable(f"{_from_here(shown)}:{line}{note}"))
        if source := _source_at(file, line):
            yield labelled("", f"  {source}")


def call_fields(call: Call, views: Views = None) -> list[str]:
    """The call, and where it comes from."""
    lines = [labelled("call", f"{call.index}: {clip(call.text)}")]
    if names := names_of(call, views):
        lines.append(labelled("names", names))
    if error := error_of(call):
        lines.append(labelled("error", error))
    if call.collective:
        lines.append(labelled("group", collective_text(call.collective)))
    if call.api and call.fused is None:
        lines.append(labelled("api", core.printable(call.api)))
    if module := module_of(call):
        lines.append(labelled("module", module))
    if call.file:
        lines += _line_fields(call)
    phase = f"{call.phase} (recomputed)" if call.recomputed else call.phase
    if call.node:
        built_by = f", the backward of {call.forward.op}" if call.forward else ""
        phase += core.printable(f", in {call.node}{built_by}")
    lines.append(labelled("when", f"{when(call)}, {phase}"))
    return lines
