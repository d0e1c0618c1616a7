"""`pytest --torchtap`: records each test, and keeps the traces of those that fail."""

import contextlib
import hashlib
import re
import shlex
import shutil
from collections.abc import Generator
from pathlib import Path

import pluggy
import pytest

import torchtap
from torchtap._adapter.options import parse_max_size
from torchtap._adapter.recorder import load_recorder
from torchtap._questions.nan import find_nan
from torchtap._reading.listing import check_trace, read_lines

_LAST_CALLS = 10
_MAX_NAME_LENGTH = 120
_PROPERTY = "torchtap_trace"


def _name_for(nodeid: str) -> str:
    """The digest separates tests whose ids differ only in characters that the name drops."""
    digest = hashlib.sha256(nodeid.encode(errors="backslashreplace")).hexdigest()[:8]
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", nodeid)[-_MAX_NAME_LENGTH:].strip("-.")
    return f"{readable}-{digest}.ttap"


def _describe(path: Path) -> str:
    warnings: list[str] = []
    # pytest prints an assertion's tensors, at dozens of calls each.
    options = {"skipped_file": [b"_pytest/*"]}
    pieces = read_lines(path, "columns", "op", {"tail": _LAST_CALLS}, warnings.append, options)
    last = "".join(pieces)
    parts = [f"The last calls:\n{last}" if last else "The test made no operator call.\n"]
    if check_trace(path)["values"]:
        report = find_nan(path, False, None, lambda _: None)
        if report.found:
            parts.append(str(report))
    parts += [f"warning: {message}\n" for message in warnings]
    return "\n".join([*parts, f"All calls: torchtap show {shlex.quote(str(path))}"])


class FailureRecorder:
    def __init__(self, config: pytest.Config) -> None:
        self._folder = config.invocation_params.dir / config.getoption("torchtap_dir")
        try:
            self._max_size = parse_max_size(config.getoption("torchtap_max_size"))
            load_recorder()
            self._folder.mkdir(parents=True, exist_ok=True)
        except (ValueError, torchtap.Error) as error:
            raise pytest.UsageError(f"--torchtap: {error}") from error
        except OSError as error:
            raise pytest.UsageError(
                f"--torchtap: {error}; choose another --torchtap-dir"
            ) from error
        self._recorded: Path | None = None
        self._failed = False
        self._kept: list[str] = []

    # The trace is written directly to its final path, so a test that crashes leaves its trace too.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, None]:
        path = self._folder / _name_for(item.nodeid)
        self._failed = False
        with torchtap.record(path, values=True, max_size=self._max_size, force=True):
            yield
        self._recorded = path

    # Outermost, to see the outcome after xfail has changed it.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self,
    ) -> Generator[None, "pluggy.Result[pytest.TestReport]", None]:
        report = (yield).get_result()
        self._failed |= report.failed  # A subtest reports while its test is still recorded.
        path, self._recorded = self._recorded, None
        if path is None:
            return
        if not self._failed:
            shutil.rmtree(path, ignore_errors=True)
            return
        try:
            report.sections.append(("torchtap", _describe(path)))
            report.user_properties.append((_PROPERTY, str(path)))
        except torchtap.Error as error:  # The test may have removed it.
            report.sections.append(("torchtap", str(error)))

    # Under pytest-xdist, this runs in the process that prints.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._kept += [str(value) for name, value in report.user_properties if name == _PROPERTY]

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._kept:
            terminalreporter.section("traces of the failed tests")
            for path in self._kept:
                terminalreporter.line(path)

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        if not hasattr(config, "workerinput"):
            with contextlib.suppress(OSError):
                self._folder.rmdir()  # Only if it is empty.
