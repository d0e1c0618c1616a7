"""Whether another process on this host is still running."""

from pathlib import Path


def has_ended(pid: int) -> bool:
    """Also true for a zombie: a process that has exited, but that its parent has not waited for."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except PermissionError:  # /proc is mounted with hidepid, and the process is another user's.
        return False
    except OSError:
        return True
    return stat.rpartition(b") ")[2].startswith(b"Z")
