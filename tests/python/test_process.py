"""The liveness check that the build lock and the watcher share."""

import os
import subprocess

from torchtap._process import has_ended


def test_a_process_has_ended_once_it_exits_even_if_its_parent_has_not_waited():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert not has_ended(process.pid)
        process.stdin.close()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # It stays a zombie.
        assert has_ended(process.pid)
    assert has_ended(process.pid)
