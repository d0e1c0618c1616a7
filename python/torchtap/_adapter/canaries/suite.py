"""How canaries are declared and run."""

import collections
import contextlib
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
    """A Python that can load the compiled core."""
    scratch: Path

    @functools.cached_property
    def probed(self) -> dict[str, list[str]]:
        """What src/adapter/compat/probes.cpp observes."""
        announce("probing the dispatcher")
        return collections.defaultdict(list, read_table(self.library.torchtap_probe_torch))

    def has_symbol(self, symbol: str) -> bool:
        return hasattr(ctypes.CDLL(self.libtorch), symbol)


NameCanary = Callable[[Subject, str], bool]
"""Returns whether torch has a name, which may have a `*` at either end."""
Answer = tuple[object, object]
"""The adapter's answer and the expected answer."""
AnswerCanary = Callable[[Subject], Answer]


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

    def probed(self, role: str, meaning: str, key: str) -> None:
        """Adds a canary that passes if the probes have seen the name under `key`."""
        self.shown(role, meaning, lambda subject: subject.probed[key])

    def answer(self, topic: str) -> Callable[[AnswerCanary], AnswerCanary]:
        return lambda canary: self.answers.setdefault(topic, canary)

    def failures(self, subject: Subject, names: TorchNames) -> Iterator[str]:
        """Missing names come first, because they point most directly at what torch changed."""
        failures: list[str] = []
        for role, (meaning, has_name) in self.names.items():
            for name in names[role]:
                with _errors_as_failures(meaning, failures):
                    if not has_name(subject, name):
                        failures.append(f"torch no longer has {name!r} as {meaning}")
        for topic, canary in self.answers.items():
            with _errors_as_failures(topic, failures):
                found, expected = canary(subject)
                if found != expected:
                    failures.append(f"{topic} came out as {found!r}, not {expected!r}")
        yield from dict.fromkeys(failures)


class NoVerdict(AdapterError):
    """The test cannot run in this environment. That is no evidence of a change in torch."""


class ProgramFailed(Exception):
    """A test program raised. All canaries that read its calls then report this one message."""


@contextlib.contextmanager
def _errors_as_failures(topic: str, failures: list[str]) -> Iterator[None]:
    try:
        yield
    except NoVerdict:
        raise
    except ProgramFailed as error:
        failures.append(str(error))
    except Exception as error:
        failures.append(f"checking {topic} raised {describe(error)}")
