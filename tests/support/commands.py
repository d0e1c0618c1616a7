"""Running the installed command, and Python, as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

TORCHTAP = Path(sys.executable).with_name("torchtap")
ROOT = Path(__file__).parents[2]
# For the environment of a program that imports from this folder.
WITH_SUPPORT = {
    "PYTHONPATH": os.pathsep.join(
        filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    )
}


def run(*command, env=None, **options):
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run(
        [os.fspath(word) for word in command],
        stderr=subprocess.PIPE,
        env={**os.environ, **(env or {})},
        encoding="utf-8",
        timeout=300,
        **options,
    )


def cli(*arguments, **options):
    return run(TORCHTAP, *arguments, **options)


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def record_code(code, *options):
    """Runs `code` after `import torch`, into out.ttap."""
    return cli("run", "-o", "out.ttap", *options, "-c", f"import torch\n{textwrap.dedent(code)}")


def show_json(*arguments):
    done = cli("show", *arguments, "--json")
    assert done.returncode == 0, done.stderr

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in done.stdout.split("\n")[:-1]]


def here():
    """The caller's line."""
    return sys._getframe(1).f_lineno


def only(trace, op=None, **filters):
    (call,) = trace.calls(op=op, **filters)
    return call


def assert_error(done, *phrases):
    """Exit status 2, and one line on stderr that holds each phrase."""
    assert done.returncode == 2, done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith("torchtap: error: ")
    for phrase in phrases:
        assert phrase in line
