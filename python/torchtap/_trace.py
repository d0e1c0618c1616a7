"""Reading a trace. Only a replay imports torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from torchtap._errors import TraceWarning
from torchtap._lazy import core
from torchtap._questions.check import CheckReport, RuleNames, check
from torchtap._questions.diff import Comparison, DiffReport, compare
from torchtap._questions.match import MatchReport, match_values
from torchtap._questions.memory import MemoryGrouping, MemoryReport, examine_memory
from torchtap._questions.nan import NanReport, find_nan
from torchtap._questions.norms import ParameterStats
from torchtap._questions.replay import ReplayReport, replay
from torchtap._questions.stats import (
    Grouping,
    OpStats,
    OriginStats,
    Rows,
    Waste,
    read_parameters,
    read_stats,
)
from torchtap._questions.tensor import replay_tensor
from torchtap._questions.why import Why, explain
from torchtap._reading.calls import Call, parse_calls
from torchtap._reading.events import Event, ProcessException, parse_events
from torchtap._reading.listing import (
    Level,
    StrPath,
    check_trace,
    count_calls,
    open_export,
    read_lines,
    read_windows,
)
from torchtap._reading.selection import Filters

if TYPE_CHECKING:
    import pyarrow
    import torch
    from typing_extensions import Unpack


class Trace:
    """A trace on disk, from `load` or `record`.

    It holds no calls: each method reads the files again. If the trace is incomplete or damaged, a
    method uses the intact part and issues a `TraceWarning`.
    """

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path).absolute()

    @property
    def path(self) -> Path:
        """The trace's directory."""
        return self._path

    @property
    def complete(self) -> bool:
        """False if the trace is still being written, was cut off, or has lost calls.

        Finding out reads the whole trace.
        """
        problems: list[str] = []
        count_calls(self._path, problems.append)
        return not problems

    @property
    def windows(self) -> tuple[str, ...]:
        """The values of `run --steps`, if only those steps were recorded. Otherwise empty."""
        return read_windows(self._path)

    @property
    def exceptions(self) -> tuple[ProcessException, ...]:
        """The exception that ended each process, or the `record` block, if one did.

        Raises `TraceError` for a trace that does not record exceptions.
        """
        found = core.exceptions(os.fsencode(self._path))
        return tuple(ProcessException(**fields) for fields in found)

    def events(self, level: Level = "op", **filters: Unpack[Filters]) -> Iterator[Event]:
        """Models, optimizer steps, and the tensors that were returned, exported or saved.

        Indices and tensor numbers are those of `level`. Raises `TraceError` for a trace that does
        not record events.
        """
        options = {"only_events": True}
        return parse_events(read_lines(self._path, "events", level, filters, self._warn, options))

    def calls(self, level: Level = "op", **filters: Unpack[Filters]) -> Iterator[Call]:
        """The calls of `level` that pass the filters, which are those of `torchtap show`."""
        return parse_calls(read_lines(self._path, "json", level, filters, self._warn))

    def text(self, level: Level = "op", **filters: Unpack[Filters]) -> str:
        """The same calls in the text form, each line with its newline."""
        return "".join(read_lines(self._path, "plain", level, filters, self._warn))

    @overload
    def stats(
        self,
        level: Level = ...,
        *,
        by: Literal["op"] = ...,
        setup: bool = ...,
        **filters: Unpack[Filters],
    ) -> Rows[OpStats]: ...
    @overload
    def stats(
        self,
        level: Level = ...,
        *,
        by: Grouping,
        tree: bool = ...,
        setup: bool = ...,
        **filters: Unpack[Filters],
    ) -> Rows[OriginStats]: ...
    @overload
    def stats(
        self,
        level: Level = ...,
        *,
        tree: Literal[True],
        setup: bool = ...,
        **filters: Unpack[Filters],
    ) -> Rows[OriginStats]: ...
    @overload
    def stats(
        self, *, by: Literal["parameter"], **filters: Unpack[Filters]
    ) -> Rows[ParameterStats]: ...
    def stats(
        self,
        level: Level = "op",
        *,
        by: Grouping | Literal["op", "parameter"] = "op",
        tree: bool = False,
        setup: bool = False,
        **filters: Unpack[Filters],
    ) -> Rows[OpStats] | Rows[OriginStats] | Rows[ParameterStats]:
        """Totals of the calls that pass the filters, or the norms of each parameter over steps.

        The calls of setup count only with `setup`. In a `tree`, a module includes its children.
        """
        if by == "parameter":
            if tree or setup or level != "op":
                raise ValueError("level, tree and setup are about calls; drop them for parameters")
            return read_parameters(self._path, filters, self._warn)
        by = "module" if tree and by == "op" else by
        compiling = filters.get("compiling", False)
        return read_stats(
            self._path, level, compiling, self._warn, by, setup=setup, tree=tree, filters=filters
        ).rows

    def waste(self, *, setup: bool = False, **filters: Unpack[Filters]) -> Rows[Waste]:
        """Repeated casts and copies, host reads and promotions to float64, the most time first."""
        compiling = filters.get("compiling", False)
        return read_stats(
            self._path, "op", compiling, self._warn, setup=setup, filters=filters
        ).waste

    def why(
        self,
        tensor: int | str,
        *,
        at: int | None = None,
        depth: int = 6,
        rank: int | None = None,
        pid: int | None = None,
        model: int | str | None = None,
    ) -> Why:
        """What made a tensor, as the call with index `at` saw it or else at the end.

        `tensor` is a number, or a name such as "enc.0.weight.grad". If several tensors have that
        name, `rank`, `pid` and `model` (a number or a class) choose one.
        """
        return explain(
            self._path, tensor, at, depth, None, self._warn, rank=rank, pid=pid, model=model
        )

    def check(self, *, only: RuleNames = (), ignore: RuleNames = ()) -> CheckReport:
        """What is wrong with the run, the likeliest cause first. The arguments choose rules."""
        return check(self._path, None, self._warn, only, ignore)

    def nan(self, *, all: bool = False) -> NanReport:
        """The call that made the first harmful NaN or Inf. `all` lists harmless ones too."""
        return find_nan(self._path, all, None, self._warn)

    def memory(
        self,
        *,
        by: MemoryGrouping | None = None,
        device: str | torch.device | None = None,
        rank: int | None = None,
        at: int | None = None,
    ) -> MemoryReport:
        """What is alive at each device's peak, or during the call with index `at`, and what grows.

        The trace must have been recorded with `memory=True`. `by` chooses the grouping of the
        text and of `json["live"]`.
        """
        name = None if device is None else str(device)
        return examine_memory(self._path, None, self._warn, by=by, device=name, rank=rank, at=at)

    def replay(
        self,
        device: str | torch.device | None = None,
        *,
        rank: int | None = None,
        pid: int | None = None,
    ) -> ReplayReport:
        """Runs every call again, and checks every hash. The trace must be replayable.

        With a `device`, each call also runs there, and the results are compared.
        """
        name = None if device is None else str(device)
        return replay(self._path, name, None, self._warn, rank=rank, pid=pid)

    def tensor(
        self,
        tensor: int | str,
        *,
        at: int | None = None,
        rank: int | None = None,
        pid: int | None = None,
        model: int | str | None = None,
    ) -> torch.Tensor:
        """A tensor of a replayable trace, computed again and returned on the CPU.

        The arguments are those of `why`. If the result may not be the tensor that the run had,
        this issues a `TraceWarning`.
        """
        found = replay_tensor(
            self._path, tensor, at, None, self._warn, rank=rank, pid=pid, model=model
        )
        if found.doubt:
            self._warn(f"this is not the run's ${found.json['tensor']}: {found.doubt}")
        return found.tensor

    @overload
    def diff(
        self,
        other: Trace | None = ...,
        *,
        match: Literal["calls"] = ...,
        rtol: float | None = ...,
        atol: float | None = ...,
        ranks: tuple[int, int] | None = ...,
        pair_steps: tuple[int, int] | None = ...,
        replicas: bool = ...,
        **filters: Unpack[Filters],
    ) -> DiffReport: ...
    @overload
    def diff(
        self,
        other: Trace | None = ...,
        *,
        match: Literal["values"],
        rtol: float | None = ...,
        atol: float | None = ...,
        ranks: tuple[int, int] | None = ...,
        **filters: Unpack[Filters],
    ) -> MatchReport: ...
    def diff(
        self,
        other: Trace | None = None,
        *,
        match: Literal["calls", "values"] = "calls",
        rtol: float | None = None,
        atol: float | None = None,
        ranks: tuple[int, int] | None = None,
        pair_steps: tuple[int, int] | None = None,
        replicas: bool = False,
        **filters: Unpack[Filters],
    ) -> DiffReport | MatchReport:
        """Where this run, A, and `other` diverge, or where two `ranks` of this one do.

        Only the calls that pass the filters are compared. Indices and steps are those of run B.
        `pair_steps` is a step of this run and its counterpart in the other. `replicas` asks only
        whether the ranks have the same parameters. Raises `TraceError` if the runs have too little
        in common to tell.

        With `match="values"` the runs may be two implementations of one model, and their tensors
        are matched by value.
        """
        if match not in ("calls", "values"):
            raise ValueError(f"match must be 'calls' or 'values', not {match!r}")
        if other is None and ranks is None and not replicas:
            raise ValueError("there is nothing to compare with; give another trace, or ranks")
        if other is not None and not isinstance(other, Trace):
            raise TypeError(f"diff takes a Trace, not {other!r}; open it with torchtap.load")
        paths = (self._path, self._path if other is None else other.path)
        how = Comparison(ranks, rtol, atol, pair_steps, replicas)
        ask = match_values if match == "values" else compare
        return ask(paths, how, None, self._warn, filters=filters)

    def to_arrow(
        self,
        level: Level = "op",
        *,
        table: Literal["calls", "tensors", "lifetimes"] = "calls",
        **filters: Unpack[Filters],
    ) -> pyarrow.Table:
        """A table of `torchtap export --format parquet`, in memory. It needs pyarrow."""
        from torchtap._output.arrow import read_table

        return read_table(open_export([self._path], level, filters), table, self._warn)

    def __iter__(self) -> Iterator[Call]:
        return self.calls()

    def __len__(self) -> int:
        """The number of calls at level `op`."""
        return count_calls(self._path, self._warn)

    def __repr__(self) -> str:
        return f"<torchtap.Trace {os.fspath(self._path)!r}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from torchtap._output.notebook import calls_table

        return calls_table(self._path)

    # A method, so that an iterator keeps a temporary trace alive.
    def _warn(self, message: str) -> None:
        warnings.warn(message, TraceWarning, stacklevel=3)


def load(path: StrPath) -> Trace:
    """Opens the trace at `path`. Raises `TraceError` if it is not one, or has a newer format."""
    check_trace(path)
    return Trace(path)
