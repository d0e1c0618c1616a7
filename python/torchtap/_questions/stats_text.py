"""The text of `torchtap stats`. The report shows the same notes and waste."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.stats import OpStats, OriginStats, ProcessEnd, Stats, StatsAnswer, Waste

# Torch calls these internally, so show what the user wrote.
_AS_WRITTEN = {"torch.resolve_neg": "tolist() or numpy()", "torch.is_nonzero": "bool()"}
_PLURALS = {"op": "operators", "class": "classes"}
_SHAPES_WIDTH = 60
_MAX_RUNS = 8


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]
    """The heading comes first."""
    right_aligned: range

    def lines(self) -> list[str]:
        return core.format_table(list(map(list, self.rows)), list(self.right_aligned))


def amount(number: int) -> str:
    """Three digits and an SI prefix, such as 1.20M."""
    if number < 1000:
        return str(number)
    value = float(f"{number:.3g}")
    power = min((len(str(int(value))) - 1) // 3, 6)
    return f"{value / 1000**power:#.3g}".rstrip(".") + " kMGTPE"[power]


def _duration(nanoseconds: int) -> str:
    return core.format_duration(min(nanoseconds, 2**64 - 1))


def _runs_text(runs: Sequence[Sequence[int]]) -> str:
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    if len(texts) > _MAX_RUNS:
        texts[_MAX_RUNS - 2 : -1] = ["..."]
    return ", ".join(texts)


def numbers_text(numbers: Iterable[int]) -> str:
    """Such as "0-3, 8"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if not runs or runs[-1][1] + 1 != number:
            runs.append([number, number])
        runs[-1][1] = number
    return _runs_text(runs)


def _one_line(message: str) -> str:
    return wording.clip(core.printable(" ".join(message.split())), 200)


def _and_more(count: int) -> str:
    return f" (and {count:,} more)" if count > 0 else ""


def _op_cells(row: OpStats) -> tuple[str, ...]:
    name = core.printable(f"{row.op.replace('::', '.', 1)}.{row.overload}")
    shapes = wording.clip(next(iter(row.shapes), ""), _SHAPES_WIDTH)
    shapes += " (and many more)" if row.other_shapes else _and_more(len(row.shapes) - 1)
    return name, " ".join(map(core.short_dtype, row.dtypes)), shapes


def _origin_cells(row: OriginStats, answer: StatsAnswer) -> tuple[str, ...]:
    name = "(none)" if row.name is None else row.label
    if row.step is not None and row.step == answer["after_steps"]:
        name = "(after the last)"
    ops = [op.removeprefix("aten.").removesuffix(".default") for op in row.ops]
    commonest = ", ".join(ops[:3]) + _and_more(len(ops) - 3)
    return "  " * row.depth + core.printable(name), core.printable(commonest)


def shape_lines(row: OpStats) -> Iterator[str]:
    for shapes, calls in row.shapes.items():
        yield f"  {calls:>10,}  {shapes or 'no tensor arguments'}"
    if row.other_shapes:
        yield f"  {row.other_shapes:>10,}  other shapes"
    for error, calls in row.errors.items():
        yield f"  {calls:>10,}  raised {_one_line(error)}"


def shown_rows(stats: Stats) -> Sequence[OpStats | OriginStats]:
    """A library's line gets a row for each line of the user's that led to it."""
    if not any(isinstance(row, OriginStats) and row.callers for row in stats.rows):
        return stats.rows
    lines = [row for row in stats.rows if isinstance(row, OriginStats)]
    parts = [part for row in lines for part in row.callers or (row,)]
    return sorted(parts, key=lambda row: -row.self_ns)


def _outermost(stats: Stats) -> list[OpStats | OriginStats]:
    return [row for row in stats.rows if isinstance(row, OpStats) or row.depth == 0]


def totals_table(stats: Stats, *, shapes: bool) -> Table:
    """With `shapes`, the caller lists them under each row."""
    by = stats.json["by"]
    all_self_ns = sum(row.self_ns for row in _outermost(stats))
    times = ("time", "time %") if stats.json["tree"] else ("self", "self %", "total")
    details = ("dtypes", "commonest shapes") if by == "op" else ("commonest operators",)
    table = [(by, "calls", *times, "FLOPs", "bytes", *details)]
    for row in shown_rows(stats):
        name, *rest = _op_cells(row) if isinstance(row, OpStats) else _origin_cells(row, stats.json)
        if row.errors:
            error = _one_line(next(iter(row.errors)))
            rest[-1] += f" # raised {error}{_and_more(row.raised - 1)}"
        share = f"{100 * row.self_ns / max(all_self_ns, 1):.1f}"
        figures = (_duration(row.self_ns), share, _duration(row.total_ns))[: len(times)]
        table.append(
            (name, f"{row.calls:,}", *figures, amount(row.flops), amount(row.bytes), *rest)
        )
    return Table([cells[:-1] for cells in table] if shapes else table, range(1, len(times) + 4))


def summary(stats: Stats) -> str:
    answer, rows = stats.json, _outermost(stats)
    count = len(shown_rows(stats))
    if answer["by"] == "step":
        others = (None, answer["after_steps"])
        count = sum(isinstance(row, OriginStats) and row.step not in others for row in rows)
    raised = sum(row.raised for row in rows)
    return (
        f"level {answer['level']}: calls {answer['calls']:,}, "
        f"{_PLURALS.get(answer['by'], answer['by'] + 's')} {count:,}, "
        f"time {_duration(sum(row.self_ns for row in rows))}, "
        f"FLOPs {amount(answer['flops'])}, bytes produced {amount(answer['bytes'])}"
        + (f", raised {raised:,}" if raised else "")
    )


def shown_waste(waste: Sequence[Waste]) -> list[Waste]:
    parts = [part for row in waste for part in row.callers or (row,)]
    return sorted(parts, key=lambda row: -row.total_ns)


def waste_cells(row: Waste) -> tuple[str, ...]:
    what = f"{_AS_WRITTEN.get(row.api or '', row.api or row.op)}: {row.types}"
    if row.tensors:
        name = core.shown_path(next(iter(row.tensors)))
        unnamed = sum(row.tensors.values()) < row.calls
        what += f", of {name}{' (and others)' if unnamed else _and_more(len(row.tensors) - 1)}"
    amounts = (f"{row.calls:,}", _duration(row.total_ns), amount(row.bytes))
    texts = map(core.printable, (row.label or "(none)", what))
    return (row.kind.replace("_", " "), *amounts, *texts)


def waste_table(waste: Sequence[Waste]) -> Table:
    heading = ("likely waste", "calls", "time", "bytes", "line", "what")
    return Table([heading, *map(waste_cells, waste)], range(1, 4))


def collectives_table(answer: StatsAnswer) -> Table:
    table = [("collective", "calls", "until done", "group", "state")]
    for row in answer["collectives"]:
        states = {state: row[state] for state in ("completed", "failed", "pending")}
        states["unknown"] = row["calls"] - sum(states.values())
        ranks = f" (ranks {numbers_text(row['ranks'])})" if row["ranks"] else ""
        table.append(
            (
                core.printable(row["op"].replace("::", ".", 1)),
                f"{row['calls']:,}",
                _duration(row["completion_ns"]) if row["completed"] else "-",
                core.printable(row["group"]) + ranks,
                ", ".join(f"{count:,} {state}" for state, count in states.items() if count),
            )
        )
    return Table(table, range(1, 3))


def setup_note(answer: StatsAnswer) -> str | None:
    if answer["setup"] or answer["setup_calls"] == 0:
        return None
    if answer["setup_calls"] is None:
        return "This trace does not mark setup, so any calls that load the model are counted."
    return (
        f"Not counted: {wording.counted(answer['setup_calls'], 'call')} of setup, "
        "before the first call of a model. --setup counts them."
    )


def windows_note(windows: Sequence[str], steps: Sequence[Sequence[int]] = ()) -> str | None:
    if not windows:
        return None
    options = core.printable(" ".join(f"--steps {window}" for window in windows))
    which = f": {_runs_text(steps)}" if steps else ""
    return f"The trace holds only the steps of `run {options}`{which}."


def exception_notes(answer: StatsAnswer) -> Iterator[str]:
    """Processes that ended alike share a sentence."""
    alike: dict[tuple[str, str, str], list[ProcessEnd]] = {}
    for end in answer["exceptions"]:
        alike.setdefault((end["type"], end["message"], end["label"]), []).append(end)
    for (kind, message, line), ends in alike.items():
        ranks = [end["rank"] for end in ends if end["rank"] is not None]
        if len(ranks) == len(ends):
            who = f"Rank{'s' * (len(ends) > 1)} {numbers_text(ranks)}"
        else:
            who = f"Process{'es' * (len(ends) > 1)} {numbers_text(end['pid'] for end in ends)}"
        where = f" at {core.printable(line)}" if line else ""
        yield f"{who} ended{where} with {_one_line(f'{kind}: {message}' if message else kind)}"
