"""The objects behind the fixture `torchtap_ops`."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torchtap
from torchtap import Call, Level, Trace
from torchtap._errors import CannotTellError
from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.check import RuleNames
from torchtap._reading.listing import check_trace
from torchtap._reading.selection import Filters

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CALLS_SHOWN = 10


def _fail(headline: str, calls: Iterable[Call]) -> None:
    """Fails the test if there are any `calls`, and lists the first few."""
    __tracebackhide__ = True
    lines, count = [], 0
    for count, call in enumerate(calls, 1):
        if count <= _CALLS_SHOWN:
            lines.append(wording.one_line(call))
    if count > _CALLS_SHOWN:
        lines.append(f"and {count - _CALLS_SHOWN:,} more")
    if count:
        raise AssertionError("\n".join([headline, *lines]))


def _dtype_name(dtype: object) -> str:
    import torch

    found = getattr(torch, dtype.removeprefix("torch."), None) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype):
        raise ValueError(f"{dtype!r} is not a dtype; give one such as torch.float64 or 'float64'")
    return str(found).removeprefix("torch.")


def _makes_nan(call: Call) -> bool:
    return any(
        summary.nan and not summary.maybe_uninitialised for _, summary in wording.results_of(call)
    )


class Ops:
    """The calls of a block. `level` and the filters are those of `Trace.calls`."""

    def __init__(self, trace: Trace, recorder: OpsRecorder, values: bool) -> None:
        self._trace = trace
        self._recorder = recorder
        self._values = values
        self._recording = True
        self._known_complete = False

    @property
    def trace(self) -> Trace:
        """The temporary trace of the block."""
        __tracebackhide__ = True
        if self._recording:
            raise torchtap.Error("the block is still being recorded; assert on its calls after it")
        if not (self._known_complete or self._trace.complete):
            raise torchtap.TraceError(
                "calls of the block were lost, so assertions on them would be unreliable; "
                "the recorder's warning on stderr has the cause"
            )
        self._known_complete = True
        return self._trace

    def counts(self, level: Level = "op", **filters: Unpack[Filters]) -> Counter[str]:
        """The number of calls of each operator, by names such as "aten::mm"."""
        return Counter(call.op for call in self.trace.calls(level, **filters))

    def assert_count(self, expected: int, level: Level = "op", **filters: Unpack[Filters]) -> None:
        """Exactly `expected` calls match the filters."""
        __tracebackhide__ = True
        found = self.counts(level, **filters).total()
        if found == expected:
            return
        chosen = ", ".join(f"{name}={value!r}" for name, value in filters.items())
        headline = f"calls{f' with {chosen}' if chosen else ''}: expected {expected}, found {found}"
        _fail(headline, self.trace.calls(level, **filters))
        ran = ", ".join(f"{op} ({count})" for op, count in self.counts(level).most_common())
        raise AssertionError(f"{headline}\nthe block ran: {ran or 'nothing'}")

    def assert_no_dtype(
        self, dtype: object, level: Level = "op", **filters: Unpack[Filters]
    ) -> None:
        """No call takes or returns a tensor of `dtype`, which is a `torch.dtype` or its name."""
        __tracebackhide__ = True
        name = _dtype_name(dtype)
        _fail(
            f"these calls take or return {name}:",
            (
                call
                for call in self.trace.calls(level, **filters)
                if any(tensor.dtype == name for tensor in (*call.inputs, *call.outputs))
            ),
        )

    def assert_no_nan(self) -> None:
        """No call writes a NaN, and `torchtap nan` finds no harmful NaN or Inf."""
        __tracebackhide__ = True
        if not self._values:
            raise torchtap.TraceError(
                "assert_no_nan needs the values of tensors; record with torchtap_ops(values=True)"
            )
        if len(self.trace) and (report := self.trace.nan()).found:
            raise AssertionError(str(report).rstrip())
        _fail("these calls write a NaN:", filter(_makes_nan, self.trace))

    def assert_no_findings(self, *, only: RuleNames = (), ignore: RuleNames = ()) -> None:
        """`torchtap check` finds nothing. A rule in `only` must have the facts that it needs."""
        __tracebackhide__ = True
        report = self.trace.check(only=only, ignore=ignore)
        if report.findings:
            raise AssertionError(str(report).rstrip())
        unmet = [skipped.rule for skipped in report.skipped if skipped.flag]
        if only and unmet:
            raise torchtap.TraceError(
                f"{', '.join(unmet)} cannot be checked without the values of tensors; record with "
                "torchtap_ops(values=True)"
            )
        if report.cannot_tell:
            raise AssertionError(str(report).rstrip())

    def assert_same_as(
        self,
        path: str | os.PathLike[str],
        *,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        """The calls match the trace at `path`, which is relative to the test's folder."""
        __tracebackhide__ = True
        stored = self._recorder.folder / path
        remedy = "run pytest with --torchtap-update"
        if self._recorder.update:
            core.create_trace(os.fsencode(stored), True, "--torchtap-update")
            shutil.copytree(self.trace.path, stored, dirs_exist_ok=True)
            return
        if not stored.exists():
            raise AssertionError(f"there is no stored trace at {str(stored)!r}; {remedy}")
        expected = torchtap.load(stored)
        if not expected.complete:
            raise AssertionError(f"the stored trace {str(stored)!r} is damaged; {remedy}")
        if check_trace(stored)["values"] != check_trace(self.trace.path)["values"]:
            raise AssertionError(
                f"only one of the block and {str(stored)!r} has values; record the block with "
                f"the same `values`, or {remedy}"
            )
        try:
            report = expected.diff(self.trace, rtol=rtol, atol=atol, pair_steps=(0, 0))
        except CannotTellError as error:
            # A block of nothing but views, say, has no values to compare.
            if [call.text for call in expected] == [call.text for call in self.trace]:
                return
            raise AssertionError(
                f"the block (B) differs from {str(stored)!r} (A); if that is intended, {remedy}\n"
                f"{error}"
            ) from None
        if not report.identical or report.json["only_in_a"] or report.json["only_in_b"]:
            raise AssertionError(
                f"the block (B) differs from {str(stored)!r} (A); if that is intended, {remedy}\n"
                f"{report}"
            )


@dataclass(frozen=True)
class OpsRecorder:
    folder: Path
    update: bool

    @contextmanager
    def __call__(self, values: bool = False, *, inner: bool = False) -> Iterator[Ops]:
        """Records the block. The options are those of `torchtap.record`."""
        with torchtap.record(values=values, inner=inner) as trace:
            ops = Ops(trace, self, values)
            try:
                yield ops
            finally:
                ops._recording = False
