"""The text of `torchtap stats --by parameter`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchtap._lazy import core
from torchtap._questions.norms import Norms, ParameterStats
from torchtap._questions.stats_text import Table, amount, numbers_text

TREND_STEPS = 24
_BLOCKS = "▁▂▃▄▅▆▇█"
_PLAIN_BLOCKS = "_.:-=+*#"


def model_text(total: ParameterStats, totals: Sequence[ParameterStats]) -> str:
    """Says only what tells this model from the others."""
    parts = [core.printable(total.model_class)]
    if any(other.model != total.model for other in totals):
        parts.append(f"model {total.model}")
    if total.ranks:
        ranks = numbers_text(total.ranks)
        parts.append(f"ranks {ranks}" if len(total.ranks) > 1 else f"rank {ranks}")
    elif len(total.pids) > 1 or any(other.pids != total.pids for other in totals):
        parts.append(f"pid {numbers_text(total.pids)}")
    if total.shard:
        parts.append("this rank's shards only")
    return ", ".join(parts)


def _figure(norm: float | None) -> str:
    return "-" if norm is None else f"{norm:.4g}"


def _ends(norms: Norms) -> tuple[str, str]:
    known = [norm for norm in norms if norm is not None]
    return (_figure(known[0]), _figure(known[-1])) if known else ("-", "-")


def _largest(row: ParameterStats) -> tuple[str, str]:
    """The first norm that is not finite counts as the largest."""
    points = zip(row.grad_norms, row.steps, strict=True)
    known = [(norm, step) for norm, step in points if norm is not None]
    if not known:
        return "-", ""
    norm, step = max(known, key=lambda point: point[0] if math.isfinite(point[0]) else math.inf)
    return _figure(norm), str(step)


def state_text(row: ParameterStats) -> str:
    """Why the parameter has no gradient norm in any step. Empty if it has one."""
    if any(norm is not None for norm in row.grad_norms):
        return ""
    return "unknown" if row.unknown else "no gradient" if row.trainable else "frozen"


def _trend(row: ParameterStats, blocks: str) -> str:
    """A mark for each step, on a logarithmic scale that spans at least a factor of 2."""
    if state := state_text(row):
        return state
    logs = [math.log2(norm) for norm in row.grad_norms if norm and math.isfinite(norm)]
    low = min(logs, default=0)
    span = max(max(logs, default=0) - low, 1)

    def mark(norm: float | None) -> str:
        if norm is None or norm == 0 or not math.isfinite(norm):
            return " " if norm is None else "0" if norm == 0 else "!"
        return blocks[round((math.log2(norm) - low) / span * (len(blocks) - 1))]

    return "".join(map(mark, row.grad_norms))


def _has_gradient(row: ParameterStats) -> bool:
    return row.unknown > 0 or any(norm is not None for norm in row.grad_norms)


def was_rescaled(row: ParameterStats) -> bool:
    pairs = zip(row.grad_norms, row.raw_grad_norms, strict=True)
    return any(_figure(norm) != _figure(raw) for norm, raw in pairs if None not in (norm, raw))


def norms_table(rows: Sequence[ParameterStats], total: ParameterStats, *, unicode: bool) -> Table:
    """The total comes first, and the parameters that have no gradient last."""

    def cells(name: str, row: ParameterStats) -> tuple[str, ...]:
        return (
            name,
            amount(row.elements) if row.elements else "?",
            *_ends(row.weight_norms),
            *_ends(row.grad_norms),
            *_largest(row),
            _trend(row, _BLOCKS if unicode else _PLAIN_BLOCKS),
        )

    figures = ("elements", "first weight", "last weight", "first grad", "last grad", "max grad")
    lines = [("parameter", *figures, "at step", "grad over steps"), cells("(all)", total)]
    if was_rescaled(total):
        raw = replace(total, weight_norms=(), grad_norms=total.raw_grad_norms)
        lines.append(cells("(all, before clipping or unscaling)", raw))
    for row in sorted(rows, key=lambda row: not _has_gradient(row)):
        lines.append(cells(core.printable(row.label), row))
    return Table(lines, range(1, 8))


def steps_text(total: ParameterStats) -> str:
    if len(total.steps) < 2:
        return f"step {total.steps[0]}" if total.steps else "no step"
    return f"{total.step_count:,} steps from {total.steps[0]} to {total.steps[-1]}"


def norms_notes(rows: Sequence[ParameterStats]) -> Iterator[str]:
    yield (
        "These are L2 norms: of each weight before the step's update, "
        "and of its gradient as the optimizer received it."
    )
    if any(row.step_count > len(row.steps) for row in rows):
        yield "Each mark is the largest gradient of several steps. --json lists every step."
    if unknown := sum(row.unknown > 0 for row in rows):
        yield (
            f"For {unknown:,} of the parameters the gradient's norm cannot be told in some steps, "
            "because the gradient is sparse or no call read its final values."
        )
    if any(row.shard for row in rows):
        yield (
            "The norms of whole parameters cannot be told from shards unless every rank is in the "
            "trace, passes the filters and holds a part of the same model."
        )
