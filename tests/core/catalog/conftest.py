from pathlib import Path

import pytest
import torch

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


@pytest.fixture
def library():
    """On torch 2.9 a library that is only dropped stays in torch.ops, and breaks torch.compile."""
    with torch.library._scoped_library("temporary", "FRAGMENT") as made:
        yield made


@pytest.fixture(scope="session")
def saved(snapshot):
    return catalog.load(snapshot)
