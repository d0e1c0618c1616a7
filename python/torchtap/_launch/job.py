"""Which job a launcher belongs to, so that all launchers of one job write one trace.

A launcher is one `torchtap run` command. It may belong to several jobs, such as a SLURM step and a
torchrun rendezvous within that step. This module finds them in the environment and the command
line. src/format/directory/creation.h has the rules for joining a trace.
"""

import argparse
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchtap._lazy import core

_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_LOOPBACK = ("localhost", "127.", "[::1]", "::1")


class _Membership(NamedTuple):
    job: tuple[str, ...]
    member: tuple[str, ...]
    """Which launcher of the job this is. Empty if that is not known."""
    late: core.Late
    """Whether it may still join once all other launchers of the job have ended."""


def _variables(*names: str) -> tuple[str, ...]:
    """The values of these environment variables, or an empty tuple unless all are set."""
    values = tuple(os.environ.get(name, "") for name in names)
    return values if all(values) else ()


def _rendezvous(run_id: str, address: str) -> tuple[str, ...]:
    """A loopback address names a different rendezvous on each host, so the host is added."""
    return ("rendezvous", run_id, address, os.uname().nodename * address.startswith(_LOOPBACK))


def _of_scheduler() -> Iterator[_Membership]:
    if step := _variables("SLURM_JOB_ID", "SLURM_STEP_ID"):
        # A requeued job keeps its id. mpirun and torchrun start several launchers in one task.
        job = ("slurm", *step, *_variables("SLURM_RESTART_COUNT"))
        inner = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "TORCHELASTIC_RESTART_COUNT")
        member = tuple(os.environ.get(name, "") for name in ("SLURM_PROCID", *inner))
        yield _Membership(job, member if any(member) else (), core.Late.joins)
    if namespace := _variables("PMIX_NAMESPACE"):  # Open MPI's mpirun
        yield _Membership(("pmix", *namespace), _variables("PMIX_RANK"), core.Late.joins)


def _of_worker() -> Iterator[_Membership]:
    """For a launcher that torchrun, or a scheduler with the same variables, has started."""
    if not (member := _variables("RANK")):
        return
    run_id = os.environ.get("TORCHELASTIC_RUN_ID", "none")
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    late = core.Late.refused if restarts == "0" else core.Late.joins
    if run_id != "none":  # Unlike the address, the id survives a restart of the workers.
        yield _Membership(("run", run_id), (*member, restarts), late)
    elif address := _variables("MASTER_ADDR", "MASTER_PORT"):
        yield _Membership(_rendezvous(run_id, ":".join(address)), (*member, restarts), late)


def _torchrun_options(command: Sequence[str]) -> list[str] | None:
    """The words after torchrun in a command, up to the script that it starts."""
    names = [Path(word).name.removeprefix("-m") for word in command]
    start = next((index for index, name in enumerate(names) if name in _TORCHRUN), None)
    if start is None:
        return None
    words = list(command[start + 1 :])
    # The script is the first word that is neither an option nor an option's value.
    flags = ("--standalone", "--no-python", "--run-path", "--module", "-m", "--use-env")
    for index, word in enumerate(words):
        before = words[index - 1].replace("_", "-") if index > 0 else ""
        is_value = before.startswith("-") and "=" not in before and before not in flags
        if not word.startswith("-") and not is_value:
            return words[:index]
    return words


def _of_torchrun(command: Sequence[str]) -> Iterator[_Membership]:
    """For a launcher that starts torchrun on one node of several."""
    if (words := _torchrun_options(command)) is None:
        return
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    for name, default in {
        "nnodes": "1",
        "node_rank": "",
        "rdzv_backend": "static",
        "rdzv_endpoint": "",
        "rdzv_id": "none",
        "master_addr": "127.0.0.1",
        "master_port": "29500",
    }.items():
        aliases = dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}"))
        parser.add_argument(*aliases, default=os.environ.get(f"PET_{name.upper()}", default))
    try:
        given = parser.parse_known_args(words)[0]
    except argparse.ArgumentError:
        return  # torchrun will say what is wrong.
    if "--standalone" in words or given.nnodes in ("1", "1:1"):
        return
    address = given.rdzv_endpoint or f"{given.master_addr}:{given.master_port}"
    # Only a static rendezvous uses --node-rank.
    member = ("node", given.node_rank or "0") if given.rdzv_backend == "static" else ()
    yield _Membership(_rendezvous(given.rdzv_id, address), member, core.Late.refused)


def _digest(words: tuple[str, ...]) -> str:
    """Hashed, because a trace must not reveal environment variables or the command line."""
    return hashlib.sha256(repr(words).encode()).hexdigest()[:32] if words else ""


def create_or_join(trace: str, force: bool, name: str | None, command: Sequence[str]) -> str:
    """Registers this process as a launcher of the trace. Returns the path of its mark file."""
    if name is not None:
        memberships = [_Membership(("named", name), (), core.Late.joins_unless_forced)]
    else:
        memberships = [*_of_scheduler(), *_of_worker(), *_of_torchrun(command)]
    jobs = [(_digest(job), _digest(member), late) for job, member, late in memberships]
    mark, joined_ended_run = core.launch_into_trace(os.fsencode(trace), force, jobs)
    if joined_ended_run:
        print(f"torchtap: adding to {trace!r}, which this job started", file=sys.stderr, flush=True)
    return os.fsdecode(mark)
