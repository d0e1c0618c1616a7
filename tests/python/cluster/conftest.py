import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from commands import TORCHTAP
from torchtap._adapter.compiler import find_compiler


@pytest.fixture(autouse=True)
def _outside_any_job(monkeypatch):
    """The tests themselves may run under a scheduler."""
    for name in os.environ:
        if name.startswith(("SLURM_", "PMI", "OMPI_", "TORCHELASTIC_", "MASTER_", "RANK")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """Returns a function that turns settings of shim.cpp into a simulated node's environment."""
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).with_name("shim.cpp")
    build = [*find_compiler(), "-std=c++20", "-shared", "-fPIC", source, "-o", library, "-ldl"]
    subprocess.run(build, check=True)

    def variables(**settings):
        settings = {"mount": os.getcwd(), **settings}
        shim = {f"SHIM_{name.upper()}": str(value) for name, value in settings.items()}
        return {"LD_PRELOAD": str(library), **shim}

    return variables


@pytest.fixture
def start():
    """Starts `torchtap run`. Its program ends when its stdin is closed, or else with the test."""
    started = []

    def start_run(*arguments, env=None):
        process = subprocess.Popen(
            [TORCHTAP, "run", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start_run
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
