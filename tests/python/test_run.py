"""Under `torchtap run` a program behaves as under `python`, and its trace is handled safely."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

import torchtap
from commands import TORCHTAP, assert_error, cli, python, record_code, run, write
from outlets import imports_in

pytestmark = pytest.mark.usefixtures("folder")

DESCRIBE = """\
import json, os, sys
print(json.dumps({
    "argv": sys.argv,
    "name": __name__,
    "file": globals().get("__file__"),
    "globals": sorted(globals()),
    "path": sys.path,
    "directory": os.getcwd(),
    "descriptors": os.listdir("/proc/self/fd"),
}))
"""


def split_exit_message(done):
    """The program's own stderr, and the exit message, which comes once and last."""
    *own, exit_message = done.stderr.splitlines(keepends=True)
    assert exit_message.startswith("torchtap: wrote ")
    assert not any(line.startswith("torchtap:") for line in own)
    return "".join(own), exit_message


def assert_as_under_python(*program, **options):
    bare, recorded = python(*program, **options), cli("run", *program, **options)
    assert recorded.stdout == bare.stdout
    assert split_exit_message(recorded)[0] == bare.stderr
    assert recorded.returncode == bare.returncode
    assert bare.returncode != 0 or "torchtap check" not in recorded.stderr
    return recorded


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def old_trace(folder):
    import torch

    with torchtap.record("old.ttap"):
        torch.ones(2)
    return folder / "old.ttap"


@pytest.mark.parametrize(
    ("program", "trace"),
    [
        (["tools/describe.py"], "describe.ttap"),
        (["tools"], "tools.ttap"),
        (["-m", "tools.describe"], "tools.describe.ttap"),
        (["-mtools"], "tools.ttap"),
        (["-c", DESCRIBE], "code.ttap"),
        (["-"], "code.ttap"),
    ],
    ids=["script", "directory", "module", "package", "code", "stdin"],
)
def test_the_program_starts_as_under_python_and_names_the_trace(folder, program, trace):
    write("tools/describe.py", DESCRIBE)
    write("tools/__main__.py", DESCRIBE)
    arguments = ["-o", "x", "--force", "--help", "--", "two words", ""]
    seen = json.loads(assert_as_under_python(*program, *arguments, input=DESCRIBE).stdout)
    assert seen["name"] == "__main__"
    assert seen["argv"][1:] == arguments
    assert [path.name for path in folder.glob("*.ttap")] == [trace]


def test_stdin_stdout_and_stderr_are_the_programs():
    code = "import sys; print(sys.stdin.read().upper(), end=''); print('aside', file=sys.stderr)"
    assert assert_as_under_python("-c", code, input="one\ntwo").stdout == "ONE\nTWO"


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('a message')", 1),
        ("def fail():\n    1 / 0\nfail()", 1),
        ("def broken(", 1),
        ("import os; os._exit(5)", 5),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("import os; os.kill(os.getpid(), 9)", -signal.SIGKILL),
    ],
)
def test_the_traceback_and_exit_status_are_the_programs(code, status):
    write("program.py", code)
    assert assert_as_under_python("program.py").returncode == status


def test_a_failing_torch_program_keeps_its_traceback_and_its_calls():
    write("program.py", "import torch\nprint(torch.ones(2).neg())\ntorch.ones(2).view(3)\n")
    done = assert_as_under_python("program.py")
    assert done.returncode == 1
    assert "RuntimeError: shape '[3]' is invalid" in done.stderr
    with pytest.warns(torchtap.TraceWarning, match="ended with RuntimeError at .*program.py:3"):
        calls = list(torchtap.load("program.ttap"))
    assert [call.op for call in calls[:2]] == ["aten::ones", "aten::neg"]
    assert (calls[-1].op, calls[-1].raised) == ("aten::view", True)


def test_a_signal_to_the_command_reaches_the_programs_handler():
    code = """if True:
        import os, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
        print(os.getpid(), flush=True)
        for _ in range(3000):
            time.sleep(0.1)
    """
    with subprocess.Popen([TORCHTAP, "run", "-c", code], stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.terminate()
    assert (pid, process.returncode) == (process.pid, 42)


def test_a_command_inherits_no_ignored_or_blocked_signal():
    command = ("grep", "^Sig[IB]", "/proc/self/status")
    done = cli("run", "--", *command)
    # glibc keeps signals 32 and 33 to itself, and changes them as it starts threads and programs.
    watched, bare = (
        [int(mask, 16) & ~(3 << 31) for mask in output.split()[1::2]]
        for output in (done.stdout, run(*command).stdout)
    )
    assert len(watched) == 2
    assert watched == bare
    assert "grep.ttap" in split_exit_message(done)[1]


def test_the_program_has_no_child_to_wait_for():
    assert "ChildProcessError" in assert_as_under_python("-c", "import os; os.wait()").stderr


def test_an_existing_trace_stops_the_run_and_is_left_alone(old_trace):
    before = contents(old_trace)
    done = cli("run", "-o", "old.ttap", "-c", "print('ran')")
    assert_error(done, "'old.ttap' exists already", "--force")
    assert done.stdout == ""
    assert contents(old_trace) == before


def test_force_replaces_a_trace(old_trace):
    assert len(torchtap.load(old_trace)) == 1
    assert cli("run", "-o", "old.ttap", "--force", "-c", "pass").returncode == 0
    assert len(torchtap.load(old_trace)) == 0


@pytest.mark.parametrize("target", ["notes.txt", "data", "link", "old.ttap", "."])
def test_force_removes_nothing_but_a_trace(folder, old_trace, target):
    write("notes.txt", "mine")
    write("data/manifest", "mine")
    write("data/part.seg", "mine")
    (folder / "link").symlink_to("data")
    write(old_trace / "notes.txt", "mine")
    before = contents(folder)
    done = cli("run", "-o", target, "--force", "-c", "print('ran')")
    assert_error(done, f"'{target}'", "another path")
    assert done.stdout == ""
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([], "no program to run"),
        (["-m"], "no program to run"),
        (["absent.py"], "no script 'absent.py'"),
        (["grep"], "put `--` before it"),
        (["--", "./absent"], "'./absent' is not a command"),
        (["--unknown", "-c", "pass"], "--unknown"),
        (["-o", "/dev/null/out.ttap", "-c", "pass"], "cannot create the trace"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_leaves_nothing(folder, arguments, phrase):
    assert_error(cli("run", *arguments), phrase)
    assert list(folder.iterdir()) == []


def test_the_exit_message_comes_last_and_gives_a_command_that_works():
    code = """if True:
        import atexit, os, torch
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        atexit.register(lambda: print(torch.ones(2).neg().tolist()))
    """
    done = subprocess.run(
        [TORCHTAP, "run", "-o", "my traces/it's.ttap", "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    )
    output, exit_message = done.stdout.splitlines()
    assert output == "[-1.0, -1.0]"
    program, *arguments = shlex.split(exit_message.split("`")[3])
    assert (program, arguments[0]) == ("torchtap", "show")
    shown = cli(*arguments, "--plain")
    assert "$1: f32[2] = aten.neg.default($0)\n" in shown.stdout
    assert shown.stderr == ""


def test_a_crash_gets_an_exit_message_and_keeps_its_calls():
    done = record_code("""
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        torch.ones(2).neg()
        ctypes.string_at(0)
    """)
    assert done.returncode == -signal.SIGSEGV
    assert split_exit_message(done)[1].endswith("failed, next: `torchtap check out.ttap`\n")
    with pytest.warns(torchtap.TraceWarning, match="incomplete"):
        assert [call.op for call in torchtap.load("out.ttap")] == ["aten::ones", "aten::neg"]


def test_a_crash_gets_an_exit_message_on_a_kernel_without_pidfd_open(folder):
    launcher = """if True:
        from torchtap._launch import watcher
        from torchtap.cli import main
        watcher._SYS_PIDFD_OPEN = -1  # An unknown system call fails as it does on an old kernel.
        main(["run", "-c", "import os; os.kill(os.getpid(), 9)"])
    """
    assert "code.ttap, which is empty" in split_exit_message(python("-c", launcher))[1]
    assert [path.name for path in folder.glob("code.ttap/*")] == ["manifest"]


def test_the_exit_message_reports_an_empty_trace():
    assert "code.ttap, which is empty" in split_exit_message(cli("run", "-c", "pass"))[1]


def test_the_exit_message_reports_a_deleted_trace():
    done = cli("run", "-c", "import shutil; shutil.rmtree('code.ttap')")
    assert done.returncode == 0
    assert "code.ttap can no longer be read" in done.stderr


def test_child_processes_print_no_exit_message():
    code = """if True:
        import os, subprocess, sys
        subprocess.run([sys.executable, "-c", "print('spawned')"])
        if os.fork():
            os.wait()
    """
    assert assert_as_under_python("-c", code).stdout == "spawned\n"


@pytest.mark.parametrize("ending", ["", "import absent_module"], ids=["sound", "failing"])
def test_the_users_own_sitecustomize_still_runs(folder, ending):
    write("custom/sitecustomize.py", f"print('customized')\nMINE = True\n{ending}")
    path = os.pathsep.join(filter(None, [str(folder / "custom"), os.environ.get("PYTHONPATH")]))
    code = "import sys; print(hasattr(sys.modules.get('sitecustomize'), 'MINE'), sys.path)"
    bare = python("-c", code, env={"PYTHONPATH": path})
    recorded = cli("run", "-c", code, env={"PYTHONPATH": path})
    # The command itself is a Python program too.
    assert recorded.stdout.splitlines()[-2:] == bare.stdout.splitlines()
    assert bare.stdout.startswith(f"customized\n{not ending} ")
    assert recorded.stderr.count("absent_module") == 2 * bare.stderr.count("absent_module")


def test_a_process_that_does_not_import_torch_imports_nothing():
    child = [sys.executable, "-X", "importtime", "-c", "pass"]
    recorded = imports_in(cli("run", "-c", f"import subprocess; subprocess.run({child})").stderr)
    assert "sitecustomize" in recorded
    assert recorded - imports_in(run(*child).stderr) <= {"sitecustomize", "atexit"}
