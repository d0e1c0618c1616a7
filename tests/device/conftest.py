import pytest

from forks import build_device


@pytest.fixture(autouse=True, scope="session")
def _device_is_built():
    build_device()
