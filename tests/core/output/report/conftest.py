import os

import pytest
from browser import Browser, find_chromium


@pytest.fixture(scope="session")
def _chromium():
    found = find_chromium()
    if not found:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(
            "there is no Chromium; run scripts/test, or install it, or set CHROMIUM to its path"
        )
    browser = Browser(*found)
    yield browser
    browser.close()


@pytest.fixture
def browser(_chromium):
    """A test fails if its page throws, breaks its own policy or loads anything."""
    _chromium.problems.clear()
    yield _chromium
    assert _chromium.problems == []
    assert len(_chromium.requests) == 1
