"""The closing words of `torchtap run`."""

import contextlib
import os
import select
import shlex
import signal
from typing import NoReturn

_SYS_PIDFD_OPEN = 434


def _size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def say_farewell(start_directory: str, trace: str) -> None:
    """Says on stderr where the trace is and what to run next."""
    name = shlex.quote(os.path.join(".", trace) if trace.startswith("-") else trace)
    try:
        with os.scandir(os.path.join(start_directory, trace)) as entries:
            sizes = [entry.stat().st_size for entry in entries if entry.name.endswith(".seg")]
    except OSError as error:
        text = f"the trace {name} can no longer be read: {error.strerror}"
    else:
        if sizes:
            text = (
                f"wrote {name} ({_size_text(sum(sizes))}); "
                f"next: `torchtap show {name}` or `torchtap stats {name}`"
            )
        else:
            text = (
                f"wrote {name}, which is empty: no operator call was recorded "
                "(a Python started with -I, -E or -S cannot be)"
            )
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"torchtap: {text}\n"))


def start_watcher(start_directory: str, trace: str) -> int:
    """Leaves a process that says farewell if this one ends without doing so, as in a crash.

    It is no child of this one, which the program could wait for. Returns its pid, or 0.
    """
    import ctypes

    # conda's Python has no os.pidfd_open, being built for older kernels.
    this_process = ctypes.CDLL(None).syscall(_SYS_PIDFD_OPEN, os.getpid(), 0)
    if this_process < 0:
        return 0
    read_end, write_end = os.pipe()
    with contextlib.suppress(OSError):
        if (middle := os.fork()) == 0:
            try:
                if (watcher := os.fork()) == 0:
                    _watch(this_process, start_directory, trace)
                os.write(write_end, str(watcher).encode())
            finally:
                os._exit(0)
        os.waitpid(middle, 0)
    os.close(write_end)
    os.close(this_process)
    with open(read_end, "rb") as answer:
        return int(answer.read() or 0)


def _watch(process: int, start_directory: str, trace: str) -> NoReturn:
    os.setsid()
    # Holding the program's other pipes open would keep their readers and writers waiting.
    os.dup2(process, 0)
    os.closerange(1, 2)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    select.select([0], [], [])
    say_farewell(start_directory, trace)
    os._exit(0)


def dismiss_watcher(pid: int) -> None:
    if pid != 0:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
