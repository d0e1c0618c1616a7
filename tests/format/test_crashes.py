"""Programs that die or hang, and disks that fill."""

import os
import re
import signal
import subprocess
import time
import warnings

import pytest
import torch

import torchtap
from commands import TORCHTAP, assert_error, cli, python, record_code, show_json, write

STUCK = """
    import ctypes, os, signal, sys, threading, time
    import torch

    library = torch.library.Library("test", "DEF")
    library.define("act(Tensor x, str what) -> ()")
    waiting = threading.Event()
    library.impl("act", lambda x, what: exec(what), "CPU")

    x = torch.ones(1)
    wait = lambda: torch.ops.test.act(x, "waiting.set(); time.sleep(300)")
    threading.Thread(target=wait, daemon=True).start()
    waiting.wait()
    for _ in range(5000):
        x.neg()
    torch.ops.test.act(x, sys.argv[1])
"""


@pytest.mark.parametrize(
    ("end", "status"),
    [
        ("os._exit(3)", 3),
        ("os.abort()", -6),
        ("ctypes.string_at(0)", -11),
        ("os.kill(os.getpid(), signal.SIGKILL)", -9),
        ("1 / 0", 1),
    ],
)
def test_a_dead_program_s_trace_has_every_call_and_says_where_each_thread_was(end, status, folder):
    assert cli("run", write("stuck.py", STUCK), end).returncode == status
    shown = cli("show", "stuck.ttap", "--tail", "3")
    assert "the trace is incomplete" in shown.stderr
    assert re.search(
        r"thread 1 of process \d+ was last in test.act.default, .*stuck.py:11", shown.stderr
    )
    assert ("thread 0 of" in shown.stderr) == (status != 1)

    calls = show_json("stuck.ttap")
    assert sum(call["op"] == "aten::neg" for call in calls) == 5000
    ends = {(call["thread"], call["line"], call["finished"], call["raised"]) for call in calls[-2:]}
    assert ends == {(1, 11, False, False), (0, 16, status == 1, status == 1)}
    assert not torchtap.load("stuck.ttap").complete


def test_tail_tells_where_a_running_job_hangs(folder):
    command = [TORCHTAP, "run", write("stuck.py", STUCK), "print(flush=True); time.sleep(300)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        try:
            job.stdout.readline()
            shown = cli("show", "stuck.ttap", "--tail", "3")
        finally:
            job.kill()
    finished, *stuck = shown.stdout.splitlines()
    assert "aten.neg" in finished
    assert sorted(re.search(r"# unfinished  # (\S+)", line)[1] for line in stuck) == [
        "stuck.py:11",
        "stuck.py:16",
    ]
    assert "still recording" in shown.stderr


def test_a_trace_reads_whole_at_any_moment_of_its_writing(folder):
    code = (
        "import torch, itertools\nx = torch.ones(1)\nfor n in itertools.count(): x.add(n, alpha=2)"
    )
    with subprocess.Popen([TORCHTAP, "run", "-c", code], stderr=subprocess.DEVNULL) as job:
        try:
            counts = []
            while len(counts) < 5:
                assert job.poll() is None
                time.sleep(0.05)
                if not any(path.stat().st_size > 40_000 for path in folder.glob("code.ttap/*.seg")):
                    continue
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    (last,) = torchtap.load("code.ttap").calls(
                        tail=1, op="add", stop=20_000 << len(counts)
                    )
                assert last.args[1] == last.index - 1
                assert not any("damaged" in str(warning.message) for warning in caught)
                counts.append(last.index)
        finally:
            job.kill()
    assert counts == sorted(counts)


def test_sys_exit_and_a_handled_exception_leave_a_complete_trace(folder):
    code = """
        import sys
        def as_pytest_does():
            try:
                torch.ones(1) @ torch.ones(2)
            except RuntimeError as error:
                sys.last_traceback = error.__traceback__
        as_pytest_does()
        sys.exit(4)
        """
    assert record_code(code).returncode == 4
    assert torchtap.load("out.ttap").complete


def test_when_no_more_can_be_written_it_warns_once_counts_the_loss_and_goes_on(folder):
    done = record_code(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        x = torch.ones(1)
        for _ in range(49_999):
            x.neg()
        print("done")
        """
    )
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert done.stderr.count("the program goes on unrecorded") == 1
    shown = cli("show", "out.ttap", "--plain")
    lost = int(re.search(r"(\d+) calls were lost", shown.stderr)[1])
    assert 0 < lost == 50_000 - len(shown.stdout.splitlines())


def test_a_trace_that_is_deleted_does_not_stop_the_program(folder):
    done = record_code(
        """
        import shutil
        x = torch.ones(1)
        shutil.rmtree("out.ttap")
        print(sum(x.neg().item() for _ in range(20_000)))
        """
    )
    assert (done.returncode, done.stdout) == (0, "-20000.0\n")
    assert done.stderr.count("the program goes on unrecorded") == 1


@pytest.mark.parametrize("options", [(), ("--max-size", "1MB")], ids=["whole", "budget"])
def test_emptying_a_live_segment_stops_the_recording_and_not_the_program(options, folder):
    done = record_code(
        """
        import faulthandler, glob, os, time
        x = torch.ones(1)
        faulthandler.enable()  # It handles SIGBUS too.
        time.sleep(0.01)
        os.truncate(*glob.glob("out.ttap/*.seg"), 0)
        print(sum(x.neg().item() for _ in range(20_000)))
        """,
        *options,
    )
    assert (done.returncode, done.stdout) == (0, "-20000.0\n")
    warning, _ = done.stderr.splitlines()
    assert re.search("emptied or cut a file.*the program goes on unrecorded", warning)
    assert "is damaged" in cli("show", "out.ttap").stderr


@pytest.mark.parametrize("size", [0, 100, 20_000])
def test_a_segment_that_is_cut_after_the_last_call_is_reported_too(size, capfd):
    with torchtap.record() as trace:
        torch.ones(1)
        os.truncate(*trace.path.glob("*.seg"), size)
    assert "emptied or cut" in capfd.readouterr().err


OWN_BUS_ERROR = """
    import faulthandler, mmap, os, resource, signal, sys, time, torch
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    x = torch.ones(1)

    def calls():
        time.sleep(0.01)
        x.neg()

    def fault():
        with open("mine", "wb+") as file:
            file.truncate(1)
            memory = mmap.mmap(file.fileno(), 1)
            file.truncate(0)
            memory[0] = 1

    def send():
        os.kill(os.getpid(), signal.SIGBUS)

    def caught(*_):
        print("caught")

    exec(sys.argv[1])
"""


@pytest.mark.parametrize(
    "program",
    [
        "faulthandler.enable(); calls(); fault()",
        "faulthandler.enable(); calls(); faulthandler.disable(); calls(); fault()",
        "signal.signal(signal.SIGBUS, caught); calls(); send(); calls(); send()",
        "send()",
    ],
)
def test_the_programs_own_bus_errors_end_as_they_do_unwatched(program, folder):
    script = write("bus.py", OWN_BUS_ERROR)
    bare, watched = (
        (done.returncode, done.stdout, done.stderr.count("Fatal Python error: Bus error"))
        for done in (python(script, program), cli("run", script, program))
    )
    assert watched == bare
    assert bare[:2] in ((-signal.SIGBUS, ""), (0, "caught\n" * 2))


def size_of(path):
    return sum(file.stat().st_size for file in path.iterdir())


def dropped(messages):
    return int(re.search(r"the oldest (\d+) calls, of all levels, were dropped", messages)[1])


def test_max_size_keeps_the_newest_calls_and_counts_the_rest():
    x, sizes = torch.ones(1), []
    with torchtap.record(max_size="1MB") as trace:
        for number in range(200_000):
            x.add(number)
            if number % 500 == 0:
                sizes.append(size_of(trace.path))
    assert 850_000 < max(sizes) <= 1_000_000
    with pytest.warns(torchtap.TraceWarning) as caught:
        text = trace.text()
    kept = [int(number) for number in re.findall(r", (\d+)\)", text)]
    (warning,) = caught
    assert kept == list(range(dropped(str(warning.message)), 200_000))


def test_processes_and_threads_share_the_budget(folder):
    done = record_code(
        """
        import os, threading

        def work():
            x = torch.ones(1)
            for _ in range(39_999):
                x.neg()

        for child in range(12):
            if (pid := os.fork()) == 0:
                threads = [threading.Thread(target=work) for _ in range(child % 2 + 1)]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
                os._exit(0)
            if child % 4 == 3:
                [os.wait() for _ in range(4)]
        """,
        *("--max-size", "1MB"),
    )
    assert "warning" not in done.stderr
    assert size_of(folder / "out.ttap") <= 1_000_000
    shown = cli("show", "out.ttap", "--level", "all", "--plain")
    assert dropped(shown.stderr) + len(shown.stdout.splitlines()) == 18 * 40_000
    assert cli("run", "--force", "-o", "out.ttap", "-c", "").returncode == 0


@pytest.mark.parametrize(
    ("size", "phrase"),
    [("lots", "not a size"), ("-1", "not a size"), ("1e9", "not a size"), ("10kB", "at least 1MB")],
)
def test_a_bad_size_is_refused(size, phrase, folder):
    assert_error(cli("run", f"--max-size={size}", "-c", ""), phrase)
