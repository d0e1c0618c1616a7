"""Running the shell commands of a page in docs/, exactly as they are written there."""

import os
import re
import shutil

from commands import ROOT, TORCHTAP, run

# These commands exit 1 when they find something.
MAY_FIND = (
    "torchtap check",
    "torchtap nan",
    "torchtap diff",
    "torchtap memory",
    "torchtap coverage",
)


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def follow(page, folder, *, starting_with="", status=0, **variables):
    """Runs the page's `sh` blocks in `folder`, in one shell, and returns what they print.

    `starting_with`, a string or several, chooses blocks by their first words. Each line must exit
    with `status`.
    """
    (folder / "examples").symlink_to(ROOT / "examples")
    shutil.copy(ROOT / "examples/quickstart.py", folder / "train.py")
    blocks = [block for block in code_blocks(page, "sh") if block.startswith(starting_with)]
    assert blocks, f"{page} has no sh block that starts with {starting_with!r}"
    script = ""
    for line in "".join(blocks).splitlines():
        allowed = f"{status} | 1" if line.startswith(MAY_FIND) else status
        script += f'{line}\ncase $? in {allowed}) ;; *) echo "status $?" >&2; exit 1 ;; esac\n'
    path = os.pathsep.join((str(TORCHTAP.parent), str(folder), os.environ["PATH"]))
    done = run("sh", "-xc", script, cwd=folder, env={"PATH": path, **variables})
    assert done.returncode == 0, done.stderr
    return done.stdout
