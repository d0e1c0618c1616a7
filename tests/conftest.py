import os

import pytest
import torch

from torchtap._adapter.recorder import load_recorder

# Otherwise each process that uses Inductor starts another, to try the processor's vector unit.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")


@pytest.fixture(autouse=True, scope="session")
def _recorder_is_built():
    """Otherwise the first test to record would find the build's progress on stderr."""
    load_recorder()


@pytest.fixture
def own_torch_state():
    """For programs that seed, set threads or ask for determinism in the tests' process."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]):
        yield
    torch.set_num_threads(threads)
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
