"""Several launchers and one trace: who joins, who is refused, and what --force may replace."""

import json
import os
import signal
import socket
import sys

import pytest
import torch

import torchtap
from commands import ROOT, assert_error, cli, python, show_json, write

pytestmark = pytest.mark.usefixtures("folder")

WAIT = "echo started; read line"
SLURM = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0"}
STATIC = "torchrun --nnodes 2 --master-addr head --master_port=1234 --node-rank {} train.py"
DYNAMIC = "torchrun --nnodes=1:4 --rdzv-backend c10d --rdzv-endpoint head:1 --rdzv_id {} train.py"
WORKER = {"MASTER_ADDR": "head", "MASTER_PORT": "1234"}


def launcher(command="", options=(), **variables):
    """The arguments and variables of a launcher. The shell ignores the words of `command`."""
    return ("-o", "job.ttap", *options, "--", "sh", "-c", WAIT, *command.split()), variables


def begin(start, arguments, variables):
    process = start(*arguments, env=variables)
    assert process.stdout.readline() == "started\n", process.stderr.read()
    return process


def run_to_end(arguments, variables, *options):
    return cli("run", *options, *arguments, env=variables, input="\n")


def add_segment(folder):
    """Stands for what the launchers so far have recorded."""
    return write(folder / "job.ttap/1-00000001.0.0.seg", "")


ONE_JOB = {
    "slurm": (launcher(**SLURM, SLURM_PROCID="0"), launcher(**SLURM, SLURM_PROCID="1")),
    "name": (launcher(options=["--job", "my job"]), launcher(options=["--job=my job"])),
    "static rendezvous": (launcher(STATIC.format(0)), launcher(STATIC.format(1))),
    "dynamic rendezvous": (launcher(DYNAMIC.format(5)), launcher(DYNAMIC.format(5))),
    "rendezvous across steps": (
        launcher(STATIC.format(0), **SLURM),
        launcher(STATIC.format(1), SLURM_JOB_ID="77", SLURM_STEP_ID="1"),
    ),
    "rendezvous in variables": tuple(
        launcher("python -m torch.distributed.run train.py", PET_NNODES="2", PET_NODE_RANK=rank)
        for rank in "01"
    ),
    "workers": (launcher(**WORKER, RANK="0"), launcher(**WORKER, RANK="1")),
    "open mpi": tuple(launcher(PMIX_NAMESPACE="prterun-9@1", PMIX_RANK=rank) for rank in "01"),
}
TWO_RUNS = {
    "no job": (launcher(), launcher()),
    "other step": (launcher(**SLURM), launcher(SLURM_JOB_ID="77", SLURM_STEP_ID="1")),
    "requeued": (launcher(**SLURM), launcher(**SLURM, SLURM_RESTART_COUNT="1")),
    "batch script": (launcher(SLURM_JOB_ID="77"), launcher(SLURM_JOB_ID="77")),
    "one interactive shell": (launcher(**SLURM, SLURM_PROCID="0"),) * 2,
    "other name": (
        launcher(options=["--job", "a"], **SLURM),
        launcher(options=["--job", "b"], **SLURM),
    ),
    "same node again": (launcher(STATIC.format(0)),) * 2,
    "other rendezvous": (launcher(DYNAMIC.format(5)), launcher(DYNAMIC.format(6))),
    "one node each": (launcher("torchrun --rdzv-backend c10d train.py --nnodes 2"),) * 2,
}


@pytest.mark.parametrize("force", [[], ["--force"]], ids=["plain", "forced"])
@pytest.mark.parametrize("job", ONE_JOB)
def test_a_launcher_joins_the_trace_that_its_job_is_writing(job, force, start, folder):
    first, second = ONE_JOB[job]
    begin(start, *first)
    segment = add_segment(folder)
    done = run_to_end(*second, *force)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
    assert segment.exists()


@pytest.mark.parametrize("runs", TWO_RUNS)
def test_another_run_neither_joins_nor_replaces_a_trace_that_is_being_written(runs, start, folder):
    first, second = TWO_RUNS[runs]
    process = begin(start, *first)
    segment = add_segment(folder)
    for force in ([], ["--force"]):
        done = run_to_end(*second, *force)
        assert_error(done, f"is being written by process {process.pid}", "--job NAME")
        assert "--force" not in done.stderr
    assert segment.exists()

    process.communicate("\n")
    assert_error(run_to_end(*second), "exists already", "--force")
    assert run_to_end(*second, "--force").returncode == 0
    assert not segment.exists()


@pytest.mark.parametrize(
    ("job", "joins", "joins_if_forced"),
    [("slurm", True, True), ("name", True, False), ("static rendezvous", False, False)],
)
@pytest.mark.parametrize("force", [[], ["--force"]], ids=["plain", "forced"])
def test_a_late_launcher_joins_only_if_no_later_run_can_have_its_job(
    job, joins, joins_if_forced, force, folder
):
    first, second = ONE_JOB[job]
    run_to_end(*first)
    segment = add_segment(folder)
    done = run_to_end(*second, *force)
    assert ("adding to 'job.ttap'" in done.stderr) == (joins_if_forced if force else joins)
    assert done.returncode == (0 if force or joins else 2)
    assert segment.exists() == (joins_if_forced or not force)


def test_a_worker_that_torchrun_restarts_adds_to_its_trace(folder):
    for restarts in "01":
        variables = {"TORCHELASTIC_RUN_ID": "5", "TORCHELASTIC_RESTART_COUNT": restarts}
        assert run_to_end(*launcher(**variables, RANK="0")).returncode == 0


def test_when_launchers_start_together_only_one_replaces_the_old_trace(start, folder):
    run_to_end(*launcher())
    old = add_segment(folder)
    program = ("--", "sh", "-c", "touch job.ttap/$SLURM_PROCID.seg")
    processes = [
        start("-o", "job.ttap", "--force", *program, env={**SLURM, "SLURM_PROCID": str(task)})
        for task in range(12)
    ]
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0] * 12
    assert not old.exists()
    names = {path.name for path in (folder / "job.ttap").iterdir()}
    assert names == {"manifest", "job", *(f"{task}.seg" for task in range(12))}
    assert "77" not in (folder / "job.ttap/job").read_text().split()


def test_an_empty_job_name_is_refused():
    assert_error(cli("run", "--job", "", "-c", "pass"), "--job", "the name is empty")


def test_two_real_torchruns_write_one_trace(start):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = write(
        "train.py",
        """\
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(torch.ones(1))
        dist.destroy_process_group()
        """,
    )
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nnodes", "2")
    address = (
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        str(port),
        "--local-addr",
        "127.0.0.1",
    )
    nodes = [
        start(
            *("-o", "job.ttap", "--", *torchrun, *address, "--node-rank", rank, script),
            env={"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in "01"
    ]
    for node in nodes:
        stderr = node.communicate(timeout=200)[1]
        assert node.returncode == 0, stderr
    trace = torchtap.load("job.ttap")
    assert trace.complete
    assert sorted(call.rank for call in trace.calls(op="c10d::allreduce_")) == [0, 1]


def test_force_leaves_alone_a_trace_that_this_process_is_recording():
    with torchtap.record("live.ttap") as trace:
        torch.ones(1)
        with (
            pytest.raises(torchtap.TraceExistsError, match=f"written by process {os.getpid()}"),
            torchtap.record("live.ttap", force=True),
        ):
            pass
        assert_error(cli("run", "--force", "-o", "live.ttap", "-c", ""), "is being written")
        torch.zeros(1)
    assert [call.op for call in trace] == ["aten::ones", "aten::zeros"]
    assert sorted(path.suffix for path in trace.path.iterdir()) == ["", ".seg"]


OUTLIVES = """if True:
    import os, sys, torch
    if os.fork() == 0:
        torch.ones(1)
        print(os.getpid(), flush=True)
        sys.stdin.read()
    os._exit(0)
"""


def test_a_child_that_outlives_its_launcher_keeps_the_trace_until_it_is_killed(start, node):
    process = start("-o", "job.ttap", "-c", OUTLIVES, env=node(host="a", flock="fails"))
    child = int(process.stdout.readline())
    process.wait()
    for host in "ab":
        refused = run_to_end(*launcher(**node(host=host, flock="fails")), "--force")
        assert_error(refused, "is being written by process", "on 'a'")
    os.kill(child, signal.SIGKILL)
    process.communicate()
    assert run_to_end(*launcher(**node(host="b", flock="fails")), "--force").returncode == 0


def watcher_of(process):
    with open(f"/proc/{process.pid}/environ") as file:
        variables = dict(entry.split("=", 1) for entry in file.read().split("\0") if entry)
    return json.loads(variables["TORCHTAP_RUN"].partition(":")[2])["watcher_pid"]


def test_a_launcher_on_another_host_counts_until_its_heartbeat_stops(start, node, folder):
    process = begin(start, *launcher(**node(host="a", flock="local", skew=-3600)))
    segment = add_segment(folder)
    other = launcher(**node(host="b", flock="local"))
    os.kill(watcher_of(process), signal.SIGTERM)  # As a scheduler does before it kills a job.
    assert_error(run_to_end(*other, "--force"), f"written by process {process.pid} on 'a'")

    os.kill(watcher_of(process), signal.SIGKILL)
    process.kill()
    assert run_to_end(*other, "--force").returncode == 0
    assert not segment.exists()


def test_force_cannot_tell_whether_a_recording_on_another_host_has_ended(node):
    code = "import os, torchtap\nwith torchtap.record('job.ttap'): os._exit(0)"
    assert python("-c", code, env=node(host="a")).returncode == 0
    assert_error(
        run_to_end(*launcher(), "--force"), "cannot tell whether process", "on 'a'", "delete"
    )
    assert run_to_end(*launcher(**node(host="a")), "--force").returncode == 0


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({}, None),
        ({"SLURM_PROCID": "3"}, 3),
        ({"SLURM_PROCID": "1", "OMPI_COMM_WORLD_RANK": "4"}, 4),
        ({"SLURM_PROCID": "1", "PMI_RANK": "5"}, 5),
        ({"PMIX_RANK": "6"}, 6),
        ({"SLURM_PROCID": "1", "OMPI_COMM_WORLD_RANK": "1", "RANK": "9"}, 9),
        ({"SLURM_PROCID": "2", "RANK": "-1"}, 2),
        ({"SLURM_PROCID": "2", "RANK": ""}, 2),
    ],
)
def test_the_rank_is_that_of_the_innermost_launcher(variables, rank, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with torchtap.record() as trace:
        torch.ones(1)
    assert [(call.rank, call.host) for call in trace] == [(rank, socket.gethostname())]


def test_the_process_groups_rank_replaces_the_tasks_also_in_a_forked_child():
    code = """if True:
        import contextlib, os, torch, torch.distributed as dist
        group = dist.GroupMember.WORLD = dist.ProcessGroup(dist.HashStore(), 3, 4)
        with contextlib.suppress(RuntimeError):  # It has no backend.
            group.allreduce([torch.ones(1)])
        os.wait() if os.fork() else torch.zeros(1)
    """
    cli("run", "-c", code, env={"SLURM_PROCID": "1"})
    calls = torchtap.load("code.ttap").calls(op=["ones", "zeros"])
    assert [call.rank for call in calls] == [3, 3]


def test_the_traces_of_two_tasks_are_compared_although_their_ranks_differ(monkeypatch):
    def record_task(task, factor):
        monkeypatch.setenv("SLURM_PROCID", task)
        with torchtap.record(values=True) as trace:
            torch.ones(1).mul(factor)
        return trace

    assert record_task("1", 2).diff(record_task("3", 2)).identical
    assert record_task("1", 2).diff(record_task("3", 5)).first.op == "aten::mul"


def test_a_trace_from_before_hosts_were_recorded_has_none():
    assert {call["host"] for call in show_json(ROOT / "tests/golden/v1.ttap")} == {None}
