"""What the tests of the exports share."""

import os

from torchtap.cli import main

HOSTILE = "a\"]; b -> c \\N\\\n&amp; <b>'); DROP TABLE calls; -- \x1b[31m名\U0001f600\\"
NOT_UTF8 = os.fsdecode(b"caf\xe9.py")


def export(output, *arguments):
    """The format is the suffix of `output`. It runs in this process, which has pyarrow imported."""
    words = ["export", *arguments, "--format", output.suffix[1:], "-o", output]
    assert main(list(map(os.fspath, words))) == 0
    return output
