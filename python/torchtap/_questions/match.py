"""Where do two implementations of one model diverge?"""

import contextlib
import os
from dataclasses import dataclass, field

from torchtap._lazy import core
from torchtap._questions import match_text, wording
from torchtap._questions.answer import optional_call, parse_answer
from torchtap._questions.diff import Comparison, ranks_and_filters
from torchtap._questions.match_answer import MatchAnswer
from torchtap._reading.calls import Call, make_call
from torchtap._reading.listing import OnProgress, StrPath, Warn, check_trace
from torchtap._reading.selection import Filters


@dataclass(frozen=True)
class MatchReport:
    identical: bool
    """Whether the runs compute the same values, up to layout, slices and rounding."""
    first: Call | None
    """The first call of run B whose result should have a match, and has none."""
    kind: str | None
    region: tuple[Call, ...]
    """The calls of run B between the last values that match and the first that do not."""
    json: MatchAnswer = field(repr=False, compare=False)

    def __str__(self) -> str:
        return wording.join_lines(match_text.lines(self.json))


def match_values(
    paths: tuple[StrPath, StrPath],
    how: Comparison,
    progress: OnProgress,
    warn: Warn,
    *,
    filters: Filters,
) -> MatchReport:
    from torchtap._adapter.executor import executor

    if how.replicas or how.pair_steps is not None:
        raise ValueError("matching by values pairs no steps and no replicas; leave those out")
    rank_a, rank_b, options = ranks_and_filters(how, filters)
    replayable = all(check_trace(path)["replayable"] for path in paths)
    a, b = map(os.fsencode, paths)
    with executor() if replayable else contextlib.nullcontext(0) as table:
        text = core.match_values(a, b, table, rank_a, rank_b, how.rtol, how.atol, options, progress)
    answer: MatchAnswer = parse_answer(text, warn, restore_calls=True)
    region = tuple(map(make_call, answer["region"]))
    first = optional_call(answer["first"])
    return MatchReport(answer["identical"], first, answer["kind"], region, answer)
