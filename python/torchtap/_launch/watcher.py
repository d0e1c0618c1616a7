"""The process that `torchtap run` leaves beside the program.

It keeps the launcher's mark in the trace fresh, which tells other hosts that the trace is being
written (see src/format/marks.h), and says the closing words if the program ends without doing so, as
in a crash. It is no child of the program, which could otherwise wait for it.
"""

import contextlib
import itertools
import os
import select
import signal
import time
from pathlib import Path
from typing import NoReturn

from torchtap._launch.exit_message import say_farewell
from torchtap._process import has_ended

_SYS_PIDFD_OPEN = 434
# Not SIGUSR1, which schedulers send to all processes of a job.
_FAREWELL_IS_SAID = signal.SIGRTMIN
_POLL_SECONDS = 0.1


class _Program:
    """The process that the launcher becomes."""

    def __init__(self) -> None:
        import ctypes

        self._pid = os.getpid()
        # conda's Python has no os.pidfd_open, being built for older kernels. Those lack the call.
        self.descriptor: int = ctypes.CDLL(None).syscall(_SYS_PIDFD_OPEN, self._pid, 0)

    def ends_within(self, seconds: float) -> bool:
        if self.descriptor >= 0:
            return bool(select.select([self.descriptor], [], [], seconds)[0])
        deadline = time.monotonic() + seconds
        while not (ended := has_ended(self._pid)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return ended


def start_watcher(start_directory: str, trace: str, mark: str) -> int:
    """Returns its pid, or 0 if no process can be started."""
    program = _Program()
    read_end, write_end = os.pipe()
    with contextlib.suppress(OSError):
        if (middle := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    _watch(program, write_end, start_directory, trace, os.fsencode(mark))
            finally:
                os._exit(0)
        os.waitpid(middle, 0)
    os.close(write_end)
    if program.descriptor >= 0:
        os.close(program.descriptor)
    with open(read_end, "rb") as answer:
        return int(answer.read() or 0)


def _watch(program: _Program, answer: int, directory: str, trace: str, mark: bytes) -> NoReturn:
    from torchtap import _core

    os.setsid()
    # A scheduler warns or ends all processes of a job at once. This one must outlast the program.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [_FAREWELL_IS_SAID])
    os.write(answer, str(os.getpid()).encode())
    # Holding the program's other pipes open would keep their readers and writers waiting.
    if program.descriptor >= 0:
        program.descriptor = os.dup2(program.descriptor, 0)
    os.closerange(program.descriptor + 1, 2)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))

    beats = itertools.count()
    while not program.ends_within(_core.HEARTBEAT_SECONDS):
        _core.beat_launcher_mark(mark, next(beats))
    retired = _core.retire_launcher_mark(mark)
    if _FAREWELL_IS_SAID not in signal.sigpending():
        say_farewell(directory, trace)
    os.closerange(2, 3)
    # Children of the program may outlive it, and go on writing.
    while not retired:
        _core.beat_launcher_mark(mark, next(beats))
        time.sleep(_core.HEARTBEAT_SECONDS)
        retired = _core.retire_launcher_mark(mark)
    os._exit(0)


def dismiss_watcher(pid: int, mark: str) -> None:
    """For a program that ends in order, and says the closing words itself."""
    # If nothing writes any more, the trace is final by the time that the program has exited.
    is_last = not any(Path(mark).parent.glob("*.writer"))
    with contextlib.suppress(OSError):
        if pid != 0:
            os.kill(pid, signal.SIGKILL if is_last else _FAREWELL_IS_SAID)
    with contextlib.suppress(OSError):
        if is_last:
            os.unlink(mark)
