"""The watcher: a background process that `torchtap run` starts next to the program.

It has two jobs. It rewrites the launcher's mark file in the trace as a heartbeat, so that other
hosts know that the trace is being written (see src/format/marks.h). And it prints the exit message
if the program cannot, as after a crash. It is started with a double fork, because a program that
waits for all its children would otherwise wait for the watcher forever.
"""

import contextlib
import itertools
import os
import select
import signal
import time
from pathlib import Path
from typing import NoReturn

from torchtap._launch.exit_message import print_exit_message
from torchtap._lazy import core
from torchtap._process import has_ended

_SYS_PIDFD_OPEN = 434
# The program sends this if it prints the exit message itself.
# Not SIGUSR1, which schedulers send to all processes of a job.
_MESSAGE_PRINTED = signal.SIGRTMIN
_POLL_SECONDS = 0.1


class _Program:
    """The current process, which is about to exec the program."""

    def __init__(self) -> None:
        import ctypes

        self.pid = os.getpid()
        # A raw syscall, as conda's Python lacks os.pidfd_open. It returns -1 on kernels before 5.3.
        self.pidfd: int = ctypes.CDLL(None).syscall(_SYS_PIDFD_OPEN, self.pid, 0)

    def ends_within(self, seconds: float) -> bool:
        if self.pidfd >= 0:
            return bool(select.select([self.pidfd], [], [], seconds)[0])
        deadline = time.monotonic() + seconds
        while not (ended := has_ended(self.pid)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return ended


def start_watcher(start_directory: str, trace: str, mark: str) -> int:
    """Returns the watcher's pid, or 0 if no process can be started."""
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
    if program.pidfd >= 0:
        os.close(program.pidfd)
    with open(read_end, "rb") as pid_pipe:
        return int(pid_pipe.read() or 0)


def _watch(program: _Program, pid_pipe: int, directory: str, trace: str, mark: bytes) -> NoReturn:
    os.setsid()
    # A scheduler signals all processes of a job at once, but the watcher must outlive the program.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [_MESSAGE_PRINTED])
    os.write(pid_pipe, str(os.getpid()).encode())
    # Holding the program's other pipes open would keep their readers and writers waiting.
    if program.pidfd >= 0:
        program.pidfd = os.dup2(program.pidfd, 0)
    os.closerange(program.pidfd + 1, 2)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))

    beats = itertools.count()
    while not program.ends_within(core.HEARTBEAT_SECONDS):
        core.beat_launcher_mark(mark, next(beats))
    # A process that crashes or is killed leaves the marks of its writers behind.
    crashed = any(Path(directory, trace).glob(f"{program.pid}-*.writer"))
    retired = core.retire_launcher_mark(mark)
    if _MESSAGE_PRINTED not in signal.sigpending():
        print_exit_message(directory, trace, failed=crashed)
    os.closerange(2, 3)
    # Children of the program may outlive it, and go on writing.
    while not retired:
        core.beat_launcher_mark(mark, next(beats))
        time.sleep(core.HEARTBEAT_SECONDS)
        retired = core.retire_launcher_mark(mark)
    os._exit(0)


def dismiss_watcher(pid: int, mark: str) -> None:
    """Called by a program that exits normally, and so prints the exit message itself."""
    # With no writer left, remove the mark now, so that the trace is final when the program exits.
    is_last = not any(Path(mark).parent.glob("*.writer"))
    with contextlib.suppress(OSError):
        if pid != 0:
            os.kill(pid, signal.SIGKILL if is_last else _MESSAGE_PRINTED)
    with contextlib.suppress(OSError):
        if is_last:
            os.unlink(mark)
