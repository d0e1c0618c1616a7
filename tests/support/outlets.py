"""Running the command with its output on a terminal or a closed pipe, and watching its imports."""

import contextlib
import os
import pty
import re
import subprocess
import tty

from commands import TORCHTAP, cli

ESCAPE = re.compile(r"\x1b\[[0-9;]*m")


def on_terminal(*arguments, **variables):
    """What the command writes to a real terminal."""
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    screen, device = pty.openpty()
    tty.setraw(device)
    output = b""
    with subprocess.Popen(
        [TORCHTAP, *arguments], stdout=device, env={**env, "TERM": "xterm", **variables}
    ) as process:
        os.close(device)
        with contextlib.suppress(OSError):  # A pty raises EIO once no writer is left.
            while piece := os.read(screen, 1 << 16):
                output += piece
    os.close(screen)
    assert process.returncode == 0
    return output.decode()


def into_closed_pipe(*arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        return cli(*arguments, stdout=pipe)


def imports_in(report):
    """The modules that `-X importtime` names."""
    return set(re.findall(r"^import time: +\d+ \| +\d+ \| +(\S+)$", report, re.MULTILINE))


def imports_of(*arguments):
    done = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    return imports_in(done.stderr)
