"""torchtap's pytest plugin.

pytest imports this in every run, so it is separate from the package `torchtap`, and imports that
package only when a test or a flag needs it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_torchtap.ops import OpsRecorder


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchtap", "recording PyTorch's operator calls")
    group.addoption(
        "--torchtap", action="store_true", help="record each test, and keep the traces of failures"
    )
    group.addoption(
        "--torchtap-dir",
        metavar="DIR",
        default="failed-traces",
        help="where --torchtap keeps traces (default: failed-traces)",
    )
    group.addoption(
        "--torchtap-max-size",
        metavar="SIZE",
        default="500MB",
        help="keep the newest calls of each test within this size (default: 500MB)",
    )
    group.addoption(
        "--torchtap-update",
        action="store_true",
        help="write the stored traces of assert_same_as, rather than compare with them",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("torchtap"):
        from pytest_torchtap.failures import FailureRecorder

        config.pluginmanager.register(FailureRecorder(config))


@pytest.fixture
def torchtap_ops(request: pytest.FixtureRequest) -> OpsRecorder:
    """`with torchtap_ops() as ops:` records the block's operator calls, to assert on after it."""
    from pytest_torchtap.ops import OpsRecorder

    return OpsRecorder(request.path.parent, update=request.config.getoption("torchtap_update"))
