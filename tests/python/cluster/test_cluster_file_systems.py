"""File systems without flock, with locks that hold for one host, or without shared mappings."""

import re

import pytest

import torchtap
from commands import ROOT, cli, write

pytestmark = pytest.mark.usefixtures("folder")

CALLS = 60_000
FILE_SYSTEMS = {
    "no flock": {"flock": "fails"},
    "local locks": {"flock": "local"},
    "no flock, no mappings": {"flock": "fails", "mmap": "fails"},
}
# One thread makes a call and then idles, so that its segment is the oldest, and still open.
WORK = f"""\
import os, sys, threading, torch

x, idle, finish = torch.ones(1), threading.Event(), threading.Event()
thread = threading.Thread(target=lambda: (x.abs(), idle.set(), finish.wait(), x.sign()))
thread.start()
idle.wait()
print(flush=True)
sys.stdin.readline()
for number in range({CALLS}):
    x.add(number)
finish.set()
thread.join()
"""


@pytest.mark.parametrize("file_system", FILE_SYSTEMS)
def test_two_hosts_share_the_budget_and_lose_no_call_uncounted(file_system, start, node, folder):
    options = ("-o", "job.ttap", "--job", "j", "--max-size", "1MB", write("work.py", WORK))
    hosts = [start(*options, env=node(host=host, **FILE_SYSTEMS[file_system])) for host in "ab"]
    for host in hosts:
        assert host.stdout.readline() == "\n", host.stderr.read()
    for host in hosts:
        print(file=host.stdin, flush=True)
    for host in hosts:
        stderr = host.communicate()[1]
        assert "unrecorded" not in stderr
        assert stderr.count("no shared mappings") == ("mmap" in FILE_SYSTEMS[file_system])

    assert sum(file.stat().st_size for file in folder.glob("job.ttap/*.seg")) <= 1_000_000
    shown = cli("show", "job.ttap", "--level", "all", "--plain")
    (warning,) = shown.stderr.splitlines()
    dropped = int(re.search(r"the oldest (\d+) calls", warning)[1])
    assert dropped + len(shown.stdout.splitlines()) == 2 * (CALLS + 3)
    # The oldest segment is kept while it is open, as it is on the host that ends last.
    assert "aten.abs" in shown.stdout


def test_without_mappings_the_trace_is_the_same_and_stop_on_nan_stops_at_once(node):
    example = ROOT / "examples/nan_in_backward.py"
    mapped = cli("run", "-o", "mapped.ttap", "--stop-on-nan", example)
    buffered = cli("run", "-o", "buffered.ttap", "--stop-on-nan", example, env=node(mmap="fails"))
    assert (buffered.returncode, buffered.stdout) == (1, mapped.stdout)
    assert "It comes from aten.div" in buffered.stderr
    assert torchtap.load("buffered.ttap").text() == torchtap.load("mapped.ttap").text()


def test_without_mappings_a_crash_says_what_is_lost_and_names_no_last_call(node):
    code = "import os, torch\nx = torch.ones(1)\nfor n in range(5000): x.add(n)\nos._exit(0)"
    done = cli("run", "-c", code, env=node(mmap="fails"))
    assert "the trace lacks its last few hundred calls" in done.stderr
    shown = cli("show", "code.ttap", "--plain", "--op", "add")
    assert "up to 4 kB of the last calls" in shown.stderr
    assert "was last in" not in shown.stderr
    kept = [int(number) for number in re.findall(r", (\d+)\)", shown.stdout)]
    assert kept == list(range(len(kept)))
    assert 4500 < len(kept) < 5000


def test_without_mappings_an_emptied_segment_stops_the_recording(node):
    code = """if True:
        import glob, os, torch
        x = torch.ones(1)
        os.truncate(*glob.glob("code.ttap/*.seg"), 0)
        print(sum(x.neg().item() for _ in range(1000)))
    """
    done = cli("run", "-c", code, env=node(mmap="fails"))
    assert (done.returncode, done.stdout) == (0, "-1000.0\n")
    assert "emptied or cut" in done.stderr
