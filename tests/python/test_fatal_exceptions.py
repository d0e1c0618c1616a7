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
    assert done.stderr.endswith("the program failed, next: `torchtap check train.ttap`\n")
    assert "ValueError at " in cli("show", "train.ttap").stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_workers_exception_is_its_own_and_a_clean_exit_is_none(folder, method):
    program = """
        import multiprocessing, sys, torch

        def work(kind):
            torch.ones(1)
            if kind == "raises":
                {}["key"]
            if kind == "exits":
                sys.exit(3)

        def start(kind):
            worker = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=(kind,))
            worker.start()
            worker.join()
            print(worker.pid)

        if __name__ == "__main__":
            torch.ones(1)
            start("raises")
            start("exits")
            try:
                1 / 0
            except ZeroDivisionError:
                start("returns")
    """
    done = cli("run", write("train.py", program), method)
    (found,) = torchtap.load("train.ttap").exceptions
    assert (found.pid, found.type, found.user_line) == (int(done.stdout.split()[0]), "KeyError", 7)


def test_a_rank_of_torch_multiprocessing_has_the_exception_that_it_passes_on(folder):
    program = """
        import os, torch.multiprocessing

        def work(rank):
            print(os.getpid(), flush=True)
            {}[torch.ones(1).item()]

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """
    done = cli("run", write("train.py", program))
    found = {error.pid: error for error in torchtap.load("train.ttap").exceptions}[int(done.stdout)]
    assert (found.type, found.user_line) == ("KeyError", 6)
