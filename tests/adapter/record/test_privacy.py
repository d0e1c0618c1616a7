"""What a trace must not hold."""

import os
import secrets

from commands import cli


def words_of(text):
    """`text` as a trace stores it, zigzag varints of eight bytes each, at each alignment."""
    data = text.encode()
    for start in range(8):
        word = int.from_bytes(data[start : start + 8], "little") << 1
        yield bytes(word >> shift & 0x7F | 0x80 for shift in range(0, 56, 7))


def test_a_trace_stores_no_environment_variable_and_no_argument(folder):
    name, value, argument, scope = (secrets.token_hex(16) for _ in range(4))
    code = f"""if True:
        import os, torch
        with torch.profiler.record_function("{scope}"):
            torch.nn.Linear(2, 2)(torch.rand(2)).log().sum().backward()
        if os.fork() == 0:
            torch.ones(1)
            os._exit(0)
        os.wait()
    """
    options = ("--values", "--stacks", "--inner", "--capture", "*", "--max-size", "50MB")
    variables = {f"TOKEN_{name}": value, "TORCH_TOKEN": value, "TORCHTAP_TOKEN": value}
    done = cli("run", "-o", "out.ttap", *options, "-c", code, argument, env=variables)
    assert done.returncode == 0, done.stderr
    files = list((folder / "out.ttap").iterdir())
    assert {".seg", ".capture"} <= {file.suffix for file in files}
    content = b"".join(os.fsencode(file.name) + file.read_bytes() for file in files)

    def is_stored(text):
        return any(form in content for form in (text.encode(), *words_of(text)))

    assert is_stored(scope)  # This proves that the search can find text.
    assert not any(map(is_stored, (name, value, argument)))
