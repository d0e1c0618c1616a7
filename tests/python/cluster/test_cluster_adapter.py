"""Hosts that share an adapter cache, on a file system without flock."""

import os
import signal

import pytest

from adapters import start_tiny, tiny_sources, use_tiny, wrap_compiler
from torchtap._adapter import cache


@pytest.fixture
def tiny(folder, monkeypatch):
    return tiny_sources(folder, monkeypatch)


@pytest.mark.parametrize("flock", ["fails", "local"])
def test_one_host_builds_while_the_others_wait(flock, tiny, node, folder):
    cxx = wrap_compiler('while [ ! -e go ]; do sleep 0.05; done; echo "$*" >> commands')
    hosts = [start_tiny(CXX=cxx, **node(host=host, flock=flock, mmap="fails")) for host in "abcd"]
    try:
        first_words = sorted(host.stderr.readline().split()[1] for host in hosts)
    finally:
        (folder / "go").touch()
    assert [host.communicate()[0] for host in hosts] == ["42\n"] * 4
    assert first_words == ["building"] + ["waiting"] * 3
    assert (folder / "commands").read_text().count("-shared") == 1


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
