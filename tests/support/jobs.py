"""Records a function as `torchtap run` records a program, with the processes that it forks.

It saves the seconds that each process of a job would take to import torch.
"""

import multiprocessing
import os
import runpy
import sys

from torchtap._adapter.options import Options
from torchtap._launch import inside
from torchtap._launch.settings import Settings
from torchtap._lazy import core


def _recorded(trace, options, function, arguments):
    os.setpgid(0, 0)
    settings = Settings(0, 0, "", sys.executable, os.getcwd(), trace, options)
    inside.start(settings.encode())
    multiprocessing.set_start_method("fork", force=True)
    function(*arguments)


def start_job(trace, function, *arguments, values=True, **options):
    """Returns the job's first process, which leads a process group."""
    core.create_trace(os.fsencode(trace), False, "--force")
    process = multiprocessing.get_context("fork").Process(
        target=_recorded,
        args=(trace, Options(values=values, **options), function, arguments),
    )
    process.start()
    return process


def record_job(trace, function, *arguments, **options):
    """Returns the exit status."""
    process = start_job(trace, function, *arguments, **options)
    process.join()
    return process.exitcode


def run_script(path, *arguments):
    sys.argv = [str(path), *arguments]
    runpy.run_path(str(path), run_name="__main__")
