"""Hosts that share an adapter cache, on a file system without flock."""

import os
import signal

import pytest

from adapters import assert_one_builds_while_the_rest_wait, start_tiny, use_tiny, wrap_compiler
from torchtap._adapter import cache


@pytest.mark.parametrize("flock", ["fails", "local"])
def test_one_host_builds_while_the_others_wait(flock, tiny, node):
    hosts = [node(host=host, flock=flock, mmap="fails") for host in "abcd"]
    assert_one_builds_while_the_rest_wait(hosts)


def test_a_build_that_died_on_another_host_is_taken_over(tiny, node, folder):
    os.mkfifo("compiling")
    stall = wrap_compiler("echo $$ > compiling; exec sleep 300")
    with start_tiny(CXX=stall, **node(host="a")) as process:
        compiler = int((folder / "compiling").read_text())
        process.kill()
    os.kill(compiler, signal.SIGKILL)
    answer, progress = use_tiny(env=node(host="b"))
    assert answer == 42
    assert progress.index("waiting") < progress.index("building")
    assert cache.is_built(tiny)
