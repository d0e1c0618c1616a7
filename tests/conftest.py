import pytest

from torchtap._adapter.recorder import load_recorder


@pytest.fixture(autouse=True, scope="session")
def _recorder_is_built():
    """Otherwise the first test to record would find the build's progress on stderr."""
    load_recorder()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
