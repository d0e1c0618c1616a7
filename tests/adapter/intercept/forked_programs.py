"""Usage: forked_programs.py LIBRARY PROGRAM...

Runs each program bare and under the pass-through mode, into NAME.bare and NAME.mode. Each run is a
fork of this process, so torch is imported once.
"""

import contextlib
import gc
import os
import runpy
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401

import native_mode


def run(program, output, context):
    if (child := os.fork()) != 0:
        return os.waitpid(child, 0)[1]
    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT), 1)
    sys.argv = [str(program)]
    with context:
        runpy.run_path(str(program), run_name="__main__")
    print("calls that the mode saw:", library.pass_through_calls() > 0)
    sys.exit()


if __name__ == "__main__":
    library = native_mode.load(sys.argv[1])
    gc.freeze()  # Or each fork would spend a second on collecting torch's objects as it exits.
    for program in map(Path, sys.argv[2:]):
        bare = run(program, f"{program.stem}.bare", contextlib.nullcontext())
        mode = run(program, f"{program.stem}.mode", native_mode.pass_through(library))
        if bare or mode:
            sys.exit(f"{program.name} failed")
