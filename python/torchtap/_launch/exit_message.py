"""The closing words of `torchtap run`."""

import contextlib
import os
import shlex
from pathlib import Path

_ERROR_SUFFIX = ".error"


def note_failure(trace: Path, error: Exception) -> None:
    """Leaves in the trace why this process is not recorded, for the closing words and readers."""
    reason = f"process {os.getpid()} on {os.uname().nodename} was not recorded: {error}\n"
    with contextlib.suppress(OSError):
        path = trace / f"{os.getpid()}-{os.urandom(4).hex()}{_ERROR_SUFFIX}"
        path.write_bytes(os.fsencode(reason))


def _size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def _describe(folder: Path, name: str) -> str:
    sizes, failures = [], []
    for path in sorted(folder.iterdir()):
        # Another launcher's processes may be dropping segments to keep within --max-size.
        with contextlib.suppress(FileNotFoundError):
            if path.suffix == ".seg":
                sizes.append(path.stat().st_size)
            elif path.suffix == _ERROR_SUFFIX:
                failures.append(os.fsdecode(path.read_bytes()).partition("\n")[0])
    if len(failures) > 1:
        failures[0] += f" (and {len(failures) - 1} more such)"
    if not sizes:
        nothing = "no operator call was recorded (a Python started with -I, -E or -S cannot be)"
        return f"wrote {name}, which is empty: {failures[0] if failures else nothing}"
    ending = f"next: `torchtap show {name}` or `torchtap stats {name}`"
    if failures:
        ending = f"it is incomplete: {failures[0]}"
    return f"wrote {name} ({_size_text(sum(sizes))}); {ending}"


def say_farewell(start_directory: str, trace: str) -> None:
    """Says on stderr where the trace is and what to run next."""
    name = shlex.quote(os.path.join(".", trace) if trace.startswith("-") else trace)
    try:
        text = _describe(Path(start_directory, trace), name)
    except OSError as error:
        text = f"the trace {name} can no longer be read: {error.strerror}"
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"torchtap: {text}\n"))
