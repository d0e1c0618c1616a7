"""The answer of `memory` as text. The report's Memory view shows the same sentences and tables."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.memory_answer import (
    AliveJson,
    BlockJson,
    DeviceJson,
    FailureJson,
    GrowthJson,
    LineJson,
    MemoryAnswer,
    PoolJson,
    SavingJson,
    ShapeJson,
)
from torchtap._reading.calls import make_call

KIND_NAMES = {
    "parameter": "parameters",
    "buffer": "buffers",
    "gradient": "gradients",
    "optimizer_state": "optimizer state",
    "activation": "activations saved for backward",
    "input": "inputs",
    "temporary": "temporaries",
    "other": "other",
}
_ROWS = 5
_ROWS_OF_ONE_GROUPING = 50
_MAX_DETAILED_DEVICES = 4
_MAX_LISTED_DEVICES = 32

Row = Sequence[str]


def _size(count: int) -> str:
    return core.format_bytes(count)


def _share(part: int, whole: int) -> str:
    return f"{100 * part / max(whole, 1):.0f}%"


def pool_name(pool: PoolJson, answer: MemoryAnswer) -> str:
    name = core.printable(pool["device"])
    same = [
        d for d in answer["devices"] if (d["device"], d["rank"]) == (pool["device"], pool["rank"])
    ]
    if pool["rank"] is not None:
        name += f" of rank {pool['rank']}"
    return f"{name} in process {pool['pid']}" if len(same) > 1 else name


def _line(fields: LineJson) -> str | None:
    return wording.line_text(
        *(fields["file"], fields["line"], fields["package_file"]),
        *(fields["user_file"], fields["user_line"]),
    )


def _module(path: str | None) -> str:
    return (
        "outside any module"
        if path is None
        else core.printable(core.shown_path(path)) or "the root"
    )


def _type(fields: ShapeJson) -> str:
    if fields["dtype"] is None:
        return "no tensor"
    sizes = ", ".join("?" if size < 0 else str(size) for size in fields["shape"] or ())
    return f"{core.printable(core.short_dtype(fields['dtype']))}[{sizes}]"


def _op(name: str) -> str:
    return core.printable(name.replace("::", ".", 1))


def _what(block: BlockJson) -> str:
    if block["name"] is not None:
        name = wording.name_text(block["name"], block["model"], block["shard"])
        return f"{name} and others" if block["has_other_names"] else f"{name} {_type(block)}"
    if block["op"] is None:
        return f"{_type(block)}, made by no recorded call"
    within = f" in {_module(block['module'])}" if block["module"] else ""
    what = "a buffer within" if block["dtype"] is None else f"{_type(block)} from"
    return f"{what} {_op(block['op'])}{within}, call {block['made_at']} at {_line(block) or '?'}"


def _why(block: BlockJson) -> str | None:
    if saver := block["saved_for"]:
        node = core.printable(saver["node"] or f"the backward of {_op(saver['op'])}")
        if saver["module"]:
            return f"saved for {node} in {_module(saver['module'])}"
        return f"saved for {node} at {_line(saver) or 'an unknown line'}"
    if block["why"] == "view":
        return f"pinned by a view of {_size(block['view_bytes'] or 0)}"
    if block["why"] == "unused":
        return f"not used since call {block['last_used_at']}"
    return None


def block_rows(blocks: Iterable[BlockJson]) -> list[Row]:
    return [
        (
            f"{block['count']:,} x " * (block["count"] > 1) + _size(block["bytes"]),
            _what(block),
            _why(block) or block["kind"].replace("_", " "),
        )
        for block in blocks
    ]


def _totals(alive: AliveJson, by: str, merge: bool) -> collections.Counter[str]:
    totals: collections.Counter[str] = collections.Counter()
    if by == "kind":
        for group in alive["by_kind"]:
            totals[KIND_NAMES[group["kind"] or "other"]] += group["bytes"]
    elif by == "module":
        for group in alive["by_module"]:
            name = _module(group["module"])
            totals[re.sub(r"(?<![^.])\d+(?=\.)", "*", name) if merge else name] += group["bytes"]
    else:
        for group in alive["by_line"]:
            totals[_line(group) or "no recorded line"] += group["bytes"]
    return +totals


def _group_rows(alive: AliveJson, by: str, *, alone: bool) -> list[Row]:
    totals = _totals(alive, by, merge=not alone)
    rows = totals.most_common(_ROWS_OF_ONE_GROUPING if alone or by == "kind" else _ROWS)
    if more := len(totals) - len(rows):
        rows.append((f"{more:,} more", totals.total() - sum(size for _, size in rows)))
    return [(_size(size), _share(size, alive["bytes"]), name) for name, size in rows]


def _table(title: str, rows: Sequence[Row], numbers: int) -> Iterator[str]:
    """The first `numbers` columns are aligned right. A second column of text gets its own line."""
    if not rows:
        return
    yield from ("", title)
    widths = [max(len(row[column]) for row in rows) for column in range(numbers)]
    for row in rows:
        figures = "  ".join(map(str.rjust, row[:numbers], widths))
        for index, text in enumerate(row[numbers:]):
            yield f"  {' ' * (len(figures) + 2) if index else figures}  {text}"


def source_notes(alive: AliveJson, device: DeviceJson) -> Iterator[str]:
    if alive["existing_bytes"]:
        yield f"Of that, {_size(alive['existing_bytes'])} existed before the recording began."
    if alive["external_bytes"]:
        yield f"Of that, {_size(alive['external_bytes'])} is mapped, shared, pinned or NumPy's."
    if alive["unseen_bytes"] > alive["bytes"] / 100:
        yield (
            f"Of that, {_size(alive['unseen_bytes'])} is in no tensor that a call has used: "
            "workspaces, rounding, or older tensors. It counts as other."
        )
    if alive["reserved_bytes"] is not None:
        yield f"The allocator had reserved {_size(alive['reserved_bytes'])}."
    if device["counted_by"] == "storages":
        yield "This device's allocator has no statistics, so kernels' temporaries are not counted."


def peak_sentence(device: DeviceJson, name: str) -> str:
    return (
        f"The peak on {name} is {_size(device['peak_bytes'])}, in step {device['alive']['step']}."
    )


def failure_sentence(failure: FailureJson, name: str) -> str:
    alive, request = _size(failure["alive"]["bytes"]), failure["request_bytes"]
    if failure["cause"] == "killed":
        return (
            f"The trace stops abruptly, as under the OOM killer, with {alive} alive on {name}"
            + (f", of which this call had just asked for {_size(request)}." if request else ".")
        )
    what = f"a request for {_size(request)}" if request else "an allocation"
    caught = "" if failure["fatal"] else " The program caught the error."
    earlier = f" It is the last of {failure['count']:,} failures." * (failure["count"] > 1)
    return f"Out of memory on {name}: {what} failed with {alive} alive.{caught}{earlier}"


def _call_lines(alive: AliveJson) -> list[str]:
    return wording.call_fields(make_call(alive["call"])) if alive["call"] else []


def _alive_lines(alive: AliveJson, device: DeviceJson, by: str | None) -> Iterator[str]:
    yield from _call_lines(alive)
    yield from source_notes(alive, device)
    for grouping in [by] if by else ["kind", "module", "line"]:
        yield from _table(f"By {grouping}", _group_rows(alive, grouping, alone=bool(by)), 2)
    if by is not None:
        return
    yield from _table("The largest", block_rows(alive["largest"][:_ROWS]), 1)
    idle = [one for one in alive["idle"] if one["count"] * one["bytes"] > alive["bytes"] / 100]
    total = _size(alive["view_bytes"] + alive["unused_bytes"])
    yield from _table(f"Alive but idle: {total}", block_rows(idle[:_ROWS]), 1)


def saving_rows(savings: Iterable[SavingJson], peak: int) -> list[Row]:
    rows: list[Row] = []
    for saving in savings:
        kind = core.printable(saving["module_class"] or "module")
        best = max(saving["each"], key=lambda one: one["saving_bytes"])
        what = f"{_module(saving['modules'])} ({len(saving['each']):,} x {kind})"
        if len(saving["each"]) > 1 and best["saving_bytes"]:
            what += f"; {_module(best['module'])} alone saves {_size(best['saving_bytes'])}"
        rows.append((_size(saving["saving_bytes"]), _share(saving["saving_bytes"], peak), what))
    return rows


def checkpointing_note(device: DeviceJson) -> str | None:
    """Why no saving is listed, unless that goes without saying."""
    if not device["alive"]["saved_bytes"]:
        return None
    if doubt := device["checkpointing_doubt"]:
        return f"Cannot tell all that checkpointing would save, because {doubt}."
    if not device["checkpointing"]:
        return "No repeated block was found whose checkpointing would lower this peak."
    return None


def _device_lines(device: DeviceJson, answer: MemoryAnswer, by: str | None) -> Iterator[str]:
    name, alive, failure = pool_name(device, answer), device["alive"], device["failure"]
    peak = _size(device["peak_bytes"])
    if answer["at"] is not None:
        yield f"At call {answer['at']}, {name} holds {_size(alive['bytes'])}. Its peak is {peak}."
        yield from _alive_lines(alive, device, by)
        return
    if failure:
        yield failure_sentence(failure, name)
    if failure and failure["fatal"]:
        yield from _alive_lines(failure["alive"], device, by)
        index = f", at call {alive['call']['index']}" if alive["call"] else ""
        yield from ("", f"The peak was {peak}{index} in step {alive['step']}.")
    else:
        yield from [*_call_lines(failure["alive"]), ""] if failure else ()
        yield peak_sentence(device, name)
        yield from _alive_lines(alive, device, by)
    savings = saving_rows(device["checkpointing"][:_ROWS], device["peak_bytes"])
    yield from _table("What checkpointing would take off the peak", savings, 2)
    if note := checkpointing_note(device):
        yield from ("", note)


def growth_rows(growth: Iterable[GrowthJson], answer: MemoryAnswer) -> list[Row]:
    rows: list[Row] = []
    for line in growth:
        rate = f"{_size(line['bytes_per_step'])} a {'step' if line['per'] == 'step' else 'call'}"
        where = f"{_line(line) or 'an unknown line'}  {_type(line)}"
        if len(answer["devices"]) > 1:
            where += f" on {pool_name(line, answer)}"
        message = line["message"]
        if line["view_call"] and (made := wording.line_of(make_call(line["view_call"]))):
            message += f" The view is made at {made}."
        rows.append((rate, where, message))
    return rows


def growth_verdict(answer: MemoryAnswer) -> str:
    if answer["growth"]:
        return f"Memory grows on {wording.counted(answer['growing_lines'], 'line')}"
    if not answer["can_tell_growth"]:
        return "Cannot tell whether memory grows: that takes 4 steps, or calls of a model, in a row"
    if answer["steps"] >= min(4, answer["model_calls"]):
        return f"No line's memory grows over {wording.counted(answer['steps'], 'step')}"
    return f"No line's memory grows without use over {answer['model_calls']:,} calls of a model"


def fixes(answer: MemoryAnswer) -> list[str]:
    return list(dict.fromkeys(line["fix"] for line in answer["growth"] if line["fix"]))


def _growth_lines(answer: MemoryAnswer) -> Iterator[str]:
    if growth := answer["growth"]:
        yield from _table(growth_verdict(answer), growth_rows(growth[: 2 * _ROWS], answer), 1)
        if more := answer["growing_lines"] - len(growth[: 2 * _ROWS]):
            yield f"  and {more:,} more: see --json"
        yield from fixes(answer)
    else:
        yield from ("", f"{growth_verdict(answer)}.")
    harmless = growth_rows(answer["harmless_growth"][:_ROWS], answer)
    yield from _table("Growth that looks intended", harmless, 1)


def scope_note(answer: MemoryAnswer) -> str | None:
    missing = "so older tensors count only if a recorded call uses them."
    if answer["windows"]:
        return f"{wording.windows_text(answer['windows'])}, {missing}"
    return f"The oldest calls were dropped, {missing}" if answer["trimmed"] else None


def _detailed(answer: MemoryAnswer) -> list[DeviceJson]:
    """Leaves out helpers such as a DataLoader's workers, and hosts that hold next to nothing."""
    first, *others = answer["devices"]
    large = first["peak_bytes"] / 100
    others = [
        device
        for device in others
        if device["failure"]
        or answer["at"] is not None
        or (device["runs_model"] and device["peak_bytes"] > large)
    ]
    return [first, *others][:_MAX_DETAILED_DEVICES]


def lines(answer: MemoryAnswer, by: str | None) -> Iterator[str]:
    devices = answer["devices"]
    if not devices:
        yield "The trace holds no memory."
        return
    detailed = _detailed(answer)
    for index, device in enumerate(detailed):
        yield from [""] * (index > 0)
        yield from _device_lines(device, answer, by)
    if len(devices) > 1 and answer["at"] is None:
        rows = [
            (_size(d["peak_bytes"]), f"{pool_name(d, answer)}, in step {d['alive']['step']}")
            for d in devices[:_MAX_LISTED_DEVICES]
        ]
        yield from _table("All peaks (--device and --rank choose among them)", rows, 1)
        if more := len(devices) - len(rows):
            yield f"  and {more:,} more: see --json"
    yield from _growth_lines(answer)
    if note := scope_note(answer):
        yield note
