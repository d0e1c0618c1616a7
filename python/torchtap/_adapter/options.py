"""What a recording stores."""

import re
from dataclasses import dataclass

_MIN_TRACE_SIZE = 1_000_000
DEFAULT_CAPTURE_SIZE = 256_000_000
_MAX_SIZE = 2**62


@dataclass(frozen=True)
class Options:
    values: bool = False
    stacks: bool = False
    inner: bool = False
    max_size: int | None = None
    stop_on_nan: bool = False
    capture: tuple[str, ...] = ()
    capture_size: int = DEFAULT_CAPTURE_SIZE
    steps: tuple[str, ...] = ()
    """The steps to record, as `parse_steps` takes them. Empty for all."""
    replayable: bool = False
    memory: bool = False


def parse_size(size: int | str) -> int:
    """Takes bytes, or text such as "500MB", "2G" or "1.5 GiB"."""
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if match is None:
        raise ValueError(f"{size!r} is not a size: write 500MB, 2GB or 1.5GiB")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(min(float(match[1]) * (1024 if match[3] else 1000) ** power, _MAX_SIZE))


def parse_max_size(size: int | str) -> int:
    if (parsed := parse_size(size)) < _MIN_TRACE_SIZE:
        raise ValueError(f"{size!r} is too small a budget for a trace: give at least 1MB")
    return parsed
