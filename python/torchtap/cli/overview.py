"""What `torchtap --help` says: the commands, grouped by the job that each does."""

import argparse

_JOBS = {
    "record a program": {
        "run": "run a script or any command, and write its calls to a trace",
    },
    "find what went wrong": {
        "check": "try this first: why a run failed or hangs, and its silent bugs",
        "nan": "the operator that made a NaN or Inf (needs run --values)",
        "diff": "where two runs, ranks or ports diverge (best with run --values)",
        "memory": "what is alive at the peak, and what leaks (needs run --memory)",
    },
    "see what ran": {
        "show": "list the calls, with their lines and modules",
        "stats": "total time and FLOPs, list waste, follow gradient norms",
        "why": "the calls that produced a tensor",
        "report": "write one HTML page with the calls and the answers",
        "export": "write a Perfetto timeline, Parquet tables or a Graphviz graph",
    },
    "run it again": {
        "replay": "recompute any tensor, or test a backend (needs run --replayable)",
        "repro": "write a script that reruns one call with torch alone",
    },
    "bring up a backend": {
        "coverage": "the operators of a trace that a backend lacks",
        "ops": "list torch's operators and their kernels",
        "api": "list the Python functions that a tracer must wrap",
    },
    "set up": {
        "doctor": "check that recording works here",
        "completion": "print a script for the shell's tab completion",
    },
}

COMMANDS = {name: summary for job in _JOBS.values() for name, summary in job.items()}

EPILOG = """\
to start:
  torchtap run --values train.py
  torchtap check train.ttap

`torchtap COMMAND --help` lists a command's options. `run` exits as its program
does, and the others with 1 for a finding and 2 for an error or "cannot tell"."""


def describe_commands() -> str:
    width = max(map(len, COMMANDS))
    lines = ["strace for PyTorch: record every operator call of a program, then ask about it."]
    for job, commands in _JOBS.items():
        lines += ["", f"{job}:"]
        lines += [f"  {name:{width}}  {summary}" for name, summary in commands.items()]
    return "\n".join(lines)


class Formatter(argparse.RawDescriptionHelpFormatter):
    """Leaves out argparse's flat list of commands. Shell completion still needs their summaries."""

    def add_argument(self, action: argparse.Action) -> None:
        if action.nargs != argparse.PARSER:
            super().add_argument(action)
