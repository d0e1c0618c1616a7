"""The line that `torchtap run` prints when the program ends."""

import contextlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

_DATA_SUFFIX = ".data"
_ERROR_SUFFIX = ".error"
_EXCEPTION_SUFFIX = ".exception"


def write_stderr(text: str) -> None:
    """Writes to the descriptor, since the program may have closed or replaced sys.stderr."""
    # Puts the program's output before torchtap's. Python reports a failed write itself at exit.
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(text))


def note_failure(trace: Path, error: Exception) -> None:
    """Stores in the trace why this process is not recorded, for the exit message and readers."""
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


def _describe(folder: Path, name: str, steps: Sequence[str], failed: bool) -> str:
    sizes, data, failures = [], [], []
    for path in sorted(folder.iterdir()):
        # Another launcher's processes may be dropping segments to keep within --max-size.
        with contextlib.suppress(FileNotFoundError):
            if path.suffix == ".seg":
                sizes.append(path.stat().st_size)
            elif path.suffix == _DATA_SUFFIX:
                data.append(path.stat().st_size)
            elif path.suffix == _ERROR_SUFFIX:
                failures.append(os.fsdecode(path.read_bytes()).partition("\n")[0])
            failed |= path.suffix == _EXCEPTION_SUFFIX
    if len(failures) > 1:
        failures[0] += f" (and {len(failures) - 1} more)"
    if not sizes:
        nothing = "no operator call was recorded (Python's -I, -E and -S prevent recording)"
        if steps:
            nothing = (
                f"no operator call was made in steps {','.join(steps)} (steps count from 0, and "
                "one ends at each optimizer.step() or torchtap.step())"
            )
        return f"wrote {name}, which is empty: {failures[0] if failures else nothing}"
    ending = f"next: `torchtap check {name}` or `torchtap show {name}`"
    if failed:
        ending = f"the program failed, next: `torchtap check {name}`"
    if failures:
        ending = f"it is incomplete: {failures[0]}"
    size = _size_text(sum(sizes) + sum(data))
    if data:
        size += f", of which {_size_text(sum(data))} are the program's weights and data"
    return f"wrote {name} ({size}); {ending}"


def print_exit_message(
    start_directory: str, trace: str, steps: Sequence[str] = (), *, failed: bool
) -> None:
    """Says on stderr where the trace is and what to run next.

    `failed` is about the first process. The trace tells whether an exception has ended another.
    """
    name = shlex.quote(os.path.join(".", trace) if trace.startswith("-") else trace)
    try:
        text = _describe(Path(start_directory, trace), name, steps, failed)
    except OSError as error:
        text = f"the trace {name} can no longer be read: {error.strerror}"
    write_stderr(f"torchtap: {text}\n")
