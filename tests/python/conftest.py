import pytest

from adapters import tiny_sources


@pytest.fixture
def tiny(folder, monkeypatch):
    return tiny_sources(folder, monkeypatch)
