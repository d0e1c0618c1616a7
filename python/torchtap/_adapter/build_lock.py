"""Lets one process at a time build an adapter, among all hosts that share the cache.

On cluster file systems flock may fail or hold for one host only, so the lock is a file that is
created exclusively. The OS does not remove that file when its holder dies. The holder therefore
writes its pid and host into the file, and appends one byte each second as a heartbeat. A waiter
takes the lock over once the holder's process has ended, or the file has stopped growing.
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
_MAX_SILENCE_SECONDS = 15


def _pid_namespace() -> str:
    """Names the host and the pid namespace. A pid identifies a process only within both."""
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
    is_local = pid.isdecimal() and rest.startswith(f"{_pid_namespace()} ")
    return is_local and has_ended(int(pid))


def _try_create(path: Path, content: str) -> bool:
    try:
        with path.open("x") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def _acquire(path: Path, holder: str, on_wait: Callable[[], None]) -> None:
    seen, seen_since, waiting = "", time.monotonic(), False
    while not _try_create(path, holder):
        if (content := _read(path)) != seen:
            seen, seen_since = content, time.monotonic()
        silent = time.monotonic() - seen_since > _MAX_SILENCE_SECONDS
        # Read again: the holder may have released the lock to another process before it ended.
        if (silent or _holder_has_ended(content)) and _read(path) == content:
            path.unlink(missing_ok=True)
            continue
        if not waiting:
            waiting = True
            on_wait()
        time.sleep(0.1)


def _send_heartbeats(path: Path, released: threading.Event) -> None:
    while not released.wait(_HEARTBEAT_SECONDS):
        with contextlib.suppress(OSError), path.open("r+") as file:
            file.seek(0, os.SEEK_END)
            file.write(".")


@contextlib.contextmanager
def build_lock(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Raises OSError if the file cannot be created. Calls `on_wait` once, if it has to wait."""
    holder = f"{os.getpid()} {_pid_namespace()} {time.monotonic_ns()}\n"
    _acquire(path, holder, on_wait)
    released = threading.Event()
    heartbeat = threading.Thread(target=_send_heartbeats, args=(path, released), daemon=True)
    try:
        heartbeat.start()
        yield
    finally:
        released.set()
        if heartbeat.is_alive():
            heartbeat.join()
        if _read(path).startswith(holder):
            path.unlink(missing_ok=True)
