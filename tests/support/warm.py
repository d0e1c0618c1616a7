"""`python` and `torchtap run` without the seconds that importing torch takes.

The program runs in a fork of a process that has imported torch. These are for tests that need a
script's output or its trace. A test of how `run` starts or ends a program, or of an exception that
ends one, uses `commands.cli`.
"""

import atexit
import importlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from unittest import mock

from forks import start_fork


def _python(script, *arguments):
    """Does what a new Python would with this environment."""
    sys.argv = [script, *arguments]
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    multiprocessing.set_start_method(None, force=True)
    if "TORCHTAP_RUN" in os.environ:
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")
    script = os.path.abspath(script)
    sys.path.insert(0, os.path.dirname(script))
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # A fork of multiprocessing would skip them.


def _run(*arguments):
    """The real command, up to where it replaces itself with Python."""
    from torchtap.cli import main

    with mock.patch("os.execvpe") as execvpe:
        if status := main(["run", *arguments]):
            sys.exit(status)
    _, (_, *program), environment = execvpe.call_args.args
    os.environ.update(environment)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # As Python does when it starts.
    _python(*program)


def _redirected(function, arguments, environment, stdout, stderr):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(stdout, os.O_WRONLY), 1)
    os.dup2(stderr.fileno(), 2)
    function(*arguments)


def _complete(function, arguments, cwd, env):
    arguments = [os.fspath(word) for word in arguments]
    environment = {**os.environ, **(env or {})}
    # A pipe, whose end shows that the program's children and the watcher have finished too.
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as stdout, receiver:
        with sender:
            process = start_fork(
                _redirected, function, arguments, environment, stdout.name, sender, folder=cwd
            )
        with open(receiver.fileno(), encoding="utf-8", closefd=False) as pipe:
            stderr = pipe.read()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, stdout.read(), stderr)


def warm_python(script, *arguments, cwd=None, env=None):
    """Like `python(script, ...)`."""
    return _complete(_python, (script, *arguments), cwd, env)


def warm_run(*arguments, cwd=None, env=None):
    """Like `cli("run", ...)` with a script."""
    return _complete(_run, arguments, cwd, env)
