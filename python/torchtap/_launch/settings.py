"""What `torchtap run` tells the processes of a program, through one environment variable."""

from dataclasses import dataclass

VARIABLE = "TORCHTAP_RUN"


@dataclass(frozen=True)
class Settings:
    first_pid: int
    """The process that `torchtap run` became. sitecustomize reads this field by itself."""
    watcher_pid: int
    """0 if there is no watcher."""
    inner: bool
    start_directory: str
    trace: str
    """As the user gave it, so perhaps relative to `start_directory`."""

    def encode(self) -> str:
        numbers = (self.first_pid, self.watcher_pid, int(self.inner), len(self.start_directory))
        return ":".join(map(str, numbers)) + f":{self.start_directory}{self.trace}"

    @staticmethod
    def decode(text: str) -> "Settings":
        *numbers, paths = text.split(":", 4)
        first_pid, watcher_pid, inner, split = map(int, numbers)
        return Settings(first_pid, watcher_pid, bool(inner), paths[:split], paths[split:])
