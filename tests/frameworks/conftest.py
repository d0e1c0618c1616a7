import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import torchtap
from commands import WITH_SUPPORT, cli

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def record_program(tmp_path_factory):
    """Runs a script of this folder under `torchtap run`. Its `truth` is the JSON that it wrote."""

    def record(name, *arguments, options=()):
        folder, script = tmp_path_factory.mktemp("program"), Path(__file__).with_name(name)
        done = cli(
            *("run", "--values", "--memory", *options, "-o", "out.ttap", script, *arguments),
            cwd=folder,
            env=WITH_SUPPORT,
        )
        assert done.returncode == 0, done.stderr
        lines = script.read_text().splitlines()

        def line_of(code):
            (number,) = (number for number, line in enumerate(lines, 1) if code in line)
            return os.fspath(script), number

        truth = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
        trace = torchtap.load(folder / "out.ttap")
        return SimpleNamespace(trace=trace, truth=truth, line_of=line_of)

    return record
