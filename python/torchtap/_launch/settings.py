"""The settings that `torchtap run` passes to the program, in one environment variable."""

import dataclasses
import json
from collections.abc import Sequence

from torchtap._adapter.options import Options

VARIABLE = "TORCHTAP_RUN"


@dataclasses.dataclass(frozen=True)
class Settings:
    first_pid: int
    """The launcher's pid, which the program keeps. It is also the prefix of the encoded text, so
    that sitecustomize can read it without importing json."""
    watcher_pid: int
    """0 if there is no watcher."""
    launcher_mark: str
    launcher_python: str
    start_directory: str
    trace: str
    """As the user gave it, so perhaps relative to `start_directory`."""
    options: Options
    upcast: Sequence[str] = ()
    check_precision: bool = False

    def encode(self) -> str:
        return f"{self.first_pid}:{json.dumps(dataclasses.asdict(self))}"

    @staticmethod
    def decode(text: str) -> "Settings":
        fields = json.loads(text.partition(":")[2])
        options = fields.pop("options")
        for name in ("capture", "steps"):
            options[name] = tuple(options[name])
        return Settings(**fields, options=Options(**options))
