"""How canaries are declared and run."""

import ctypes
import fnmatch
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchtap._adapter.names import TorchNames, read_table
from torchtap._errors import AdapterError


def announce(stage: str) -> None:
    """If the process crashes, the error names the last stage that was announced."""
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
"""Returns whether torch has a name, which may have a `*` at either end."""
AnswerCanary = Callable[[Subject], tuple[object, object]]
"""Returns the adapter's answer and the expected answer."""


def is_among(name: str, shown: Iterable[str]) -> bool:
    return bool(fnmatch.filter(shown, name))


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


@dataclass
class Suite:
    names: dict[str, tuple[str, NameCanary]] = field(default_factory=dict)
    """For each role in torch_names.h: a description for error messages, and the canary."""
    answers: dict[str, AnswerCanary] = field(default_factory=dict)

    def name(self, role: str, meaning: str, canary: NameCanary) -> None:
        self.names[role] = (meaning, canary)

    def shown(self, role: str, meaning: str, shown: Callable[[Subject], Iterable[str]]) -> None:
        """Adds a canary that passes if the name is among the strings that `shown` returns."""
        self.name(role, meaning, lambda subject, name: is_among(name, shown(subject)))

    def answer(self, topic: str) -> Callable[[AnswerCanary], AnswerCanary]:
        return lambda canary: self.answers.setdefault(topic, canary)

    def failures(self, subject: Subject, names: TorchNames) -> Iterator[str]:
        """Missing names come first, because they point most directly at what torch changed."""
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
    """The test cannot run in this environment. That is no evidence of a change in torch."""


class ProgramFailed(Exception):
    """A test program raised. All canaries that read its calls then report this one message."""


def _guarded(topic: str, check: Callable[[], str | None]) -> str | None:
    try:
        return check()
    except NoVerdict:
        raise
    except ProgramFailed as error:
        return str(error)
    except Exception as error:
        return f"checking {topic} raised {describe(error)}"


def _check_name(subject: Subject, name: str, meaning: str, canary: NameCanary) -> str | None:
    missing = f"torch no longer has {name!r} as {meaning}"
    return _guarded(meaning, lambda: None if canary(subject, name) else missing)


def _check_answer(subject: Subject, topic: str, canary: AnswerCanary) -> str | None:
    def check() -> str | None:
        found, expected = canary(subject)
        return None if found == expected else f"{topic} came out as {found!r}, not {expected!r}"

    return _guarded(topic, check)
