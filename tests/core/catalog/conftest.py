from pathlib import Path

import pytest

from commands import cli
from torchtap import catalog

LIBRARY = Path(__file__).with_name("catalog_library.py")


@pytest.fixture(scope="session")
def snapshot(tmp_path_factory):
    """Of the installed torch with `catalog_library`, saved by the command."""
    path = tmp_path_factory.mktemp("catalog") / "torch.snapshot"
    done = cli("ops", "--import", LIBRARY, "--save", path)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return path


@pytest.fixture(scope="session")
def saved(snapshot):
    return catalog.load(snapshot)
