import pytest

from torchtap._intercept.library import load_interceptor


@pytest.fixture(autouse=True, scope="session")
def _interceptor_is_built():
    """Otherwise the first test to intercept would find the build's progress on stderr."""
    load_interceptor()
