"""Lets one process at a time build an adapter, among all hosts that share the cache.

On cluster file systems flock may fail or hold for one host only, so the lock is a file that is
created exclusively. The OS does not remove it when its holder dies. The holder therefore writes its
name into the file, and then one more byte each second. A waiter takes the lock over once that
process has ended, or the file has stopped growing.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from torchtap._process import has_ended

_HEARTBEAT_SECONDS = 1
_LONGEST_SILENCE_SECONDS = 15


def _pid_space() -> str:
    """Equal for two processes only if a pid means the same to both."""
    try:
        namespace = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        namespace = 0
    return f"{namespace}@{socket.gethostname()}"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _holder_has_ended(content: str) -> bool:
    pid, _, rest = content.partition(" ")
    is_local = pid.isdecimal() and rest.startswith(f"{_pid_space()} ")
    return is_local and has_ended(int(pid))


def _try_create(path: Path, content: str) -> bool:
    try:
        with path.open("x") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def _acquire(path: Path, name: str, on_wait: Callable[[], None]) -> None:
    seen, seen_since, waiting = "", time.monotonic(), False
    while not _try_create(path, name):
        if (content := _read(path)) != seen:
            seen, seen_since = content, time.monotonic()
        silent = time.monotonic() - seen_since > _LONGEST_SILENCE_SECONDS
        # The holder may have let go just before it ended, and another process have taken the lock.
        if (silent or _holder_has_ended(content)) and _read(path) == content:
            path.unlink(missing_ok=True)
            continue
        if not waiting:
            waiting = True
            on_wait()
        time.sleep(0.1)


def _beat(path: Path, released: threading.Event) -> None:
    while not released.wait(_HEARTBEAT_SECONDS):
        with contextlib.suppress(OSError), path.open("r+") as file:
            file.seek(0, os.SEEK_END)
            file.write(".")


@contextlib.contextmanager
def build_lock(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Raises OSError if the file cannot be created. Calls `on_wait` once, if it has to wait."""
    name = f"{os.getpid()} {_pid_space()} {time.monotonic_ns()}\n"
    _acquire(path, name, on_wait)
    released = threading.Event()
    heart = threading.Thread(target=_beat, args=(path, released), daemon=True)
    try:
        heart.start()
        yield
    finally:
        released.set()
        if heart.is_alive():
            heart.join()
        if _read(path).startswith(name):
            path.unlink(missing_ok=True)
