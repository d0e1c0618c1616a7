"""What the suites of canaries share."""

import ctypes
import fnmatch
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchtap._adapter.names import TorchNames, read_table
from torchtap._errors import AdapterError


def announce(stage: str) -> None:
    """If the process crashes, the last of these says where."""
    print(stage, flush=True)


@dataclass(frozen=True, eq=False)
class Subject:
    """The adapter under test."""

    library: ctypes.CDLL
    libtorch: str
    reader: str
    """A Python that can run `-m torchtap show`."""
    scratch: Path

    @functools.cached_property
    def probed(self) -> dict[str, list[str]]:
        """What src/adapter/compat/probes.cpp observes."""
        announce("probing the dispatcher")
        return read_table(self.library.torchtap_probe_torch)


NameCanary = Callable[[Subject, str], bool]
"""Says whether torch shows a name, which may have a `*` at either end."""
AnswerCanary = Callable[[Subject], tuple[object, object]]
"""Gives the adapter's answer, and the right one."""


def is_among(name: str, shown: Iterable[str]) -> bool:
    return bool(fnmatch.filter(shown, name))


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


@dataclass
class Suite:
    names: dict[str, tuple[str, NameCanary]] = field(default_factory=dict)
    """By role: what such a name is, and its canary."""
    answers: dict[str, AnswerCanary] = field(default_factory=dict)

    def name(self, role: str, meaning: str, canary: NameCanary) -> None:
        self.names[role] = (meaning, canary)

    def shown(self, role: str, meaning: str, shown: Callable[[Subject], Iterable[str]]) -> None:
        """For a name that must be among the texts which `shown` gives."""
        self.name(role, meaning, lambda subject, name: is_among(name, shown(subject)))

    def answer(self, topic: str) -> Callable[[AnswerCanary], AnswerCanary]:
        return lambda canary: self.answers.setdefault(topic, canary)

    def failures(self, subject: Subject, names: TorchNames) -> Iterator[str]:
        """Names come first, since they say best what has changed."""
        checks = [
            functools.partial(_check_name, subject, name, meaning, canary)
            for role, (meaning, canary) in self.names.items()
            for name in names[role]
        ]
        checks += (
            functools.partial(_check_answer, subject, *item) for item in self.answers.items()
        )
        yield from dict.fromkeys(filter(None, (check() for check in checks)))


class NoVerdict(AdapterError):
    """The test cannot be carried out here, which says nothing about torch."""


class ExperimentFailed(Exception):
    """A program that several canaries look at has raised."""


def _guarded(topic: str, check: Callable[[], str | None]) -> str | None:
    try:
        return check()
    except NoVerdict:
        raise
    except ExperimentFailed as error:
        return str(error)
    except Exception as error:
        return f"checking {topic} raised {describe(error)}"


def _check_name(subject: Subject, name: str, meaning: str, canary: NameCanary) -> str | None:
    missing = f"torch no longer has {name!r} as {meaning}"
    return _guarded(meaning, lambda: None if canary(subject, name) else missing)


def _check_answer(subject: Subject, topic: str, canary: AnswerCanary) -> str | None:
    def check() -> str | None:
        found, right = canary(subject)
        return None if found == right else f"{topic} came out as {found!r}, not {right!r}"

    return _guarded(topic, check)
