"""The exception that ended a process."""

import pytest

import torchtap
from commands import cli, write

pytestmark = pytest.mark.filterwarnings("ignore::torchtap.TraceWarning")


def test_type_message_and_lines_are_those_of_the_traceback(folder):
    write("site-packages/library.py", "def check(x):\n    raise ValueError(f'bad\\n{x.shape}')\n")
    script = write("train.py", "import library, torch\n\nlibrary.check(torch.ones(2))\n")
    done = cli("run", script, env={"PYTHONPATH": "site-packages"})
    assert done.returncode == 1
    (found,) = torchtap.load("train.ttap").exceptions
    assert (found.type, found.message) == ("ValueError", "bad\ntorch.Size([2])")
    for file, line in ((found.file, found.line), (found.user_file, found.user_line)):
        assert f'File "{file}", line {line}' in done.stderr
    assert (found.line, found.user_line) == (2, 3)
    assert "ValueError at " in cli("show", "train.ttap").stderr


def test_a_workers_exception_is_its_own_and_a_clean_exit_is_none(folder):
    program = """
        import multiprocessing, sys, torch

        def work(kind):
            torch.ones(1)
            if kind == "raises":
                {}["key"]
            sys.exit(3)

        torch.ones(1)
        for kind in ("raises", "exits"):
            worker = multiprocessing.get_context("fork").Process(target=work, args=(kind,))
            worker.start()
            worker.join()
            print(worker.pid)
    """
    done = cli("run", write("train.py", program))
    (found,) = torchtap.load("train.ttap").exceptions
    assert (found.pid, found.type, found.user_line) == (int(done.stdout.split()[0]), "KeyError", 7)
