"""The cost of `--replayable` and of `replay`, and their answers on pretrained models.

cost    fine-tunes distilgpt2 with dropout and checkpointing: bare, with --values, with
        --replayable and as a replay, in turn. Each is a whole process, loading included.
models  replays the programs of real_models.py.
ports   matches transformers' GPT-2 with examples/gpt2_port.py.

Exits 1 if an answer is wrong or a target is missed. Downloads the models.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from real_models import CLEAN, START, ask
from scale import TORCHTAP, Report, measure

PORT = Path(__file__).parents[1] / "examples" / "gpt2_port.py"
STEPS, BATCH, LENGTH = 20, 1, 64
FINE_TUNE = f"""{START}
model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for step in range({STEPS}):
    tokens = torch.tensor([[hash((step, row, at)) % 50000 for at in range({LENGTH})]
                           for row in range({BATCH})])
    optimizer.zero_grad()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
print(sum(parameter.nbytes for parameter in model.parameters()) + {STEPS} * tokens.nbytes)
"""


def record(trace, option, *program):
    return measure(*TORCHTAP, "run", option, "--force", "-o", trace, *program)


def size_of(trace):
    return sum(file.stat().st_size for file in trace.iterdir())


def reproduces(name, trace):
    answer = ask("replay", trace)
    print(
        f"{name}: {answer['ran']:,} calls ran, {answer['checked']:,} results match, "
        f"{answer['unchecked']} unchecked; {size_of(trace) / 1e6:.0f} MB"
    )


def cost(scratch, report, rounds):
    values, replayable = scratch / "values.ttap", scratch / "replayable.ttap"
    runs = [
        (
            measure(sys.executable, "-c", FINE_TUNE),
            record(values, "--values", "-c", FINE_TUNE),
            record(replayable, "--replayable", "-c", FINE_TUNE),
            measure(*TORCHTAP, "replay", replayable),
        )
        for _ in range(rounds)
    ]
    for name, usages in zip(
        ("bare", "--values", "--replayable", "replay"), zip(*runs, strict=True), strict=True
    ):
        seconds = ", ".join(f"{usage.seconds:.1f}" for usage in usages)
        print(f"{name}: {seconds} s; {max(usage.peak_mb for usage in usages):.0f} MB")
    print(runs[-1][-1].output.splitlines()[0])

    def median(field, over, under):
        return statistics.median(
            getattr(run[over], field) / getattr(run[under], field) for run in runs
        )

    floor = int(runs[0][0].output) + size_of(values)
    for title, ratio, limit in (
        ("size, over weights, batches and --values", size_of(replayable) / floor, 1.1),
        ("recording, over --values", median("seconds", 2, 1), 1.1),
        ("replay's time, over the bare run's", median("seconds", 3, 0), 1.5),
        ("replay's memory, over the bare run's", median("peak_mb", 3, 0), 1.5),
    ):
        report.add(title, f"{ratio:.2f}", f"at most {limit}", ratio <= limit)


def models(scratch):
    for name, program in CLEAN.items():
        record(scratch / "a.ttap", "--replayable", "-c", START + program)
        reproduces(name, scratch / "a.ttap")


def ports(scratch, report):
    a, b = scratch / "a.ttap", scratch / "b.ttap"
    record(a, "--replayable", PORT, "reference")
    for options in ("", "--chunk 1", "--dtype bfloat16", "--dtype bfloat16 --chunk 4"):
        for fault in ("", " --transpose 3"):
            record(b, "--replayable", PORT, "port", *(options + fault).split())
            answer = ask("diff", a, b, "--match", "values", status=int(bool(fault)))
            counts, first = answer["in_b"], answer["first"]
            verdict = f"{first['module']}, {answer['region_calls']} calls" if first else "identical"
            print(
                f"port {options}{fault}: {verdict}; {counts['matched']} of {counts['values']} "
                f"match, within {counts['largest_error']:.1e}"
            )
            report.missed |= bool(first) and first["module"] != "blocks.3.out"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("cost", "models", "ports"))
    parser.add_argument("--rounds", type=int, default=5, help="of cost")
    arguments = parser.parse_args()
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "cost":
            cost(Path(folder), report, arguments.rounds)
        elif arguments.part == "models":
            models(Path(folder))
        else:
            ports(Path(folder), report)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
