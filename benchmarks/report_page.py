"""The page of a million calls: its size, the cost of making it, and how quickly it answers.

The traces have values. One repeats its steps, one has no steps, and one never repeats. A response
is timed from sending a key to Chromium until the next frame is painted, and the slowest is given.
It needs the Chromium of scripts/test. Exits 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from scale import MB, TORCHTAP, Report, measure

sys.path.append(str(Path(__file__).parents[1] / "tests/core/output/report"))
from browser import Browser, find_chromium

MAX_PAGE_MB = 20
MAX_MEMORY_MB = 400
MAX_OPENING_S = 2
MAX_RESPONSE_MS = 200

START = """
import random, sys, torch, torchtap, workloads

torch.set_num_threads(1)
calls = int(sys.argv[1])
"""
PROGRAMS = {
    "training": """
step = workloads.mlp_step()
for _ in range(calls // 470 + 1):
    step()
""",
    "generation": """
step = workloads.llama_generate()
for _ in range(calls // 2800):
    step()
""",
    "irregular": """
random.seed(0)
functions = [torch.sin, torch.cos, torch.tanh, torch.neg, torch.abs, torch.erf, torch.atan]
x = torch.randn(8)
for _ in range(calls // 1000):
    for function in random.choices(functions, k=500):
        x = function(x) + random.random()
    torchtap.step()
""",
}
# Each view, moving in it, following the graph, and typing a search.
KEYS = (
    *("ArrowDown", "2", "PageDown", "End", "ArrowLeft", "ArrowRight", "Home", "/", *"add -mul"),
    *("Enter", "Escape", "3", "ArrowRight", "PageDown", "4", "t", "1"),
)


def seconds_of(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def check_page(report, browser, trace):
    page = trace.with_suffix(".html")
    calls = json.loads(measure(*TORCHTAP, "stats", "--json", trace).output)["calls"]
    making = measure(*TORCHTAP, "report", trace, "-o", page)
    name = trace.stem
    report.under(f"{name}, {calls:,} calls: page", page.stat().st_size / MB, MAX_PAGE_MB, "MB")
    report.under(f"{name}: made in {making.seconds:.1f} s", making.peak_mb, MAX_MEMORY_MB, "MB")
    report.under(f"{name}: opening", seconds_of(browser.open, page), MAX_OPENING_S, "s")
    slowest, key = max((seconds_of(browser.press, key), key) for key in KEYS)
    report.under(f"{name}: slowest key, `{key}`", 1000 * slowest, MAX_RESPONSE_MS, "ms")
    if browser.problems:
        sys.exit(f"the page failed: {browser.problems}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="in each trace")
    parser.add_argument("--traces", type=Path, help="a folder in which to keep and reuse them")
    arguments = parser.parse_args()
    chromium = find_chromium()
    if not chromium:
        parser.error("there is no Chromium; run scripts/test, or set CHROMIUM to its path")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.traces or scratch).absolute()
        folder.mkdir(exist_ok=True)
        traces = [folder / f"{name}.ttap" for name in PROGRAMS]
        for trace in traces:
            if not trace.exists():
                program = ("-c", START + PROGRAMS[trace.stem], str(arguments.calls))
                measure(*TORCHTAP, "run", "--values", "-o", trace, *program)
        report = Report()
        browser = Browser(*chromium)
        try:
            for trace in traces:
                check_page(report, browser, trace)
        finally:
            browser.close()
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
