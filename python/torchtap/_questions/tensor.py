"""What did a tensor of a past run hold?"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torchtap._lazy import core
from torchtap._questions import replay_text, wording
from torchtap._questions.answer import parse_answer
from torchtap._questions.replay import require_replayable
from torchtap._questions.replay_answer import TensorAnswer
from torchtap._questions.why import checked_tensor
from torchtap._reading.listing import OnProgress, StrPath, Warn
from torchtap._reading.selection import NO_END

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ReplayedTensor:
    tensor: torch.Tensor
    """On the host."""
    name: str | None
    json: TensorAnswer = field(repr=False, compare=False)

    @property
    def doubt(self) -> str | None:
        """Why it may not be the tensor that the run had."""
        cause = replay_text.departure(self.json)
        if self.json["matches"] is False:
            return "it does not match its recorded hash" + (f", as {cause}" if cause else "")
        if self.json["matches"] is None and cause:
            return f"the trace has no hash of it, and on the way to it {cause}"
        return None

    def __str__(self) -> str:
        return wording.join_lines(self._lines())

    def _lines(self) -> Iterator[str]:
        answer = self.json
        name = f" ({core.printable(self.name)})" if self.name else ""
        kind = f"{core.short_dtype(answer['dtype'])}{answer['shape']}"
        yield f"${answer['tensor']}{name}: {kind}, from {wording.counted(answer['ran'], 'call')}."
        if self.doubt:
            yield f"NOT the run's tensor: {self.doubt}."
        elif answer["matches"]:
            yield "It matches its recorded hash."
        else:
            yield "The trace has no hash of this view, but all that it is computed from matches."
        yield str(self.tensor)
        for label, count, positions in (
            ("nan", answer["nans"], answer["nan_positions"]),
            ("inf", answer["infs"], answer["inf_positions"]),
        ):
            if count:
                more = ", ..." * (count > len(positions))
                yield wording.labelled(label, f"{count:,}, at {str(positions)[1:-1]}{more}")
        for label, extreme in (("min", answer["min"]), ("max", answer["max"])):
            if extreme:
                yield wording.labelled(label, f"{extreme['value']:.8g}, at {extreme['position']}")


def replay_tensor(
    path: StrPath,
    tensor: int | str,
    at: int | None,
    progress: OnProgress,
    warn: Warn,
    *,
    rank: int | None = None,
    pid: int | None = None,
    model: int | str | None = None,
) -> ReplayedTensor:
    from torchtap._adapter.executor import executor

    tensor = checked_tensor(tensor, at, (rank, pid, model))
    require_replayable(path)
    trace, index = os.fsencode(path), NO_END if at is None else min(at, NO_END)
    name = tensor if isinstance(tensor, str) else None
    if isinstance(tensor, str):
        chosen = None if model is None else os.fsencode(str(model))
        tensor = core.find_tensor(trace, os.fsencode(tensor), index, rank, pid, chosen)
    with executor() as table:
        text, data = core.replay_tensor(trace, table, min(tensor, NO_END), index, progress)
    answer: TensorAnswer = parse_answer(text, warn)
    return ReplayedTensor(_from_bytes(data, answer), name, answer)


def _from_bytes(data: bytearray, answer: TensorAnswer) -> torch.Tensor:
    import torch

    dtype = getattr(torch, answer["dtype"])
    if not data:
        return torch.empty(answer["shape"], dtype=dtype, device="cpu")
    tensor = torch.frombuffer(data, dtype=dtype).view(answer["shape"])
    tensor = tensor.conj() if answer["conjugate"] else tensor
    # A copy, in memory that torch owns and can resize.
    return tensor.neg() if answer["negative"] else tensor.clone()
