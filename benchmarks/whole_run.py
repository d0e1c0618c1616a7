"""Whole runs of two pretrained models: bare, recorded, and recorded with values.

The three take turns on one torch thread, in an order that rotates. A sample is one recording, from
entering it to leaving it, so it includes the first read of every weight. A figure is the median
over the rounds of each round's ratio. Exits 1 if, in float32, `--values` takes over 1.1 times the
bare time. Downloads the models.

The scan of a large tensor also uses idle cores. `--one-core` leaves it none.
"""

import argparse
import contextlib
import gc
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers as hf

import torchtap

MAX_VALUES_OVER_BARE = 1.1
NEW_TOKENS = 32
TRAINING_STEPS = 3


def generating(dtype):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    chat = [{"role": "user", "content": "Explain how a printing press works."}]
    prompt = hf.AutoTokenizer.from_pretrained(name).apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return lambda: model.generate(**prompt, **lengths, do_sample=False)


def training(dtype):
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=dtype).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    tokens = torch.randint(model.config.vocab_size, (1, 64))

    def run():
        for _ in range(TRAINING_STEPS):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return run


WORKLOADS = {
    "generate": (f"SmolLM2-135M, {NEW_TOKENS} new tokens", generating),
    "train": (f"distilgpt2, {TRAINING_STEPS} AdamW steps of 1 x 64", training),
}
PEERS = {
    "bare": lambda path: contextlib.nullcontext(),
    "plain": torchtap.record,
    "values": lambda path: torchtap.record(path, values=True),
}
RATIOS = (("plain", "bare"), ("values", "plain"), ("values", "bare"))


def sample(peer, run):
    gc.collect()
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        with PEERS[peer](Path(scratch, "run.ttap")):
            run()
        return time.perf_counter() - start


def measure(run, rounds):
    """Returns the seconds of each peer, round by round."""
    sample("values", run)  # Loads the recorder, the weights and the optimizer's state.
    peers = list(PEERS)
    turns = (peers[first % 3 :] + peers[: first % 3] for first in range(rounds))
    return [{peer: sample(peer, run) for peer in order} for order in turns]


def spread(figures):
    return f"{statistics.median(figures):.2f} ({min(figures):.2f} to {max(figures):.2f})"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--dtypes", nargs="+", choices=("float32", "bfloat16"), default=["float32"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=1, help="for torch; the target is for 1")
    parser.add_argument("--one-core", action="store_true", help="keep the process on one core")
    arguments = parser.parse_args()

    if arguments.one_core:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    print(
        f"torch {torch.__version__}, transformers {hf.__version__}, "
        f"threads: {arguments.threads}, cores: {len(os.sched_getaffinity(0))}\n"
    )
    row("median (range)", "dtype", "bare, s", *(" / ".join(pair) for pair in RATIOS))
    row(*["---"] * (3 + len(RATIOS)))
    missed = []
    for workload in arguments.workloads:
        title, build = WORKLOADS[workload]
        for dtype in arguments.dtypes:
            rounds = measure(build(getattr(torch, dtype)), arguments.rounds)
            ratios = {pair: [each[pair[0]] / each[pair[1]] for each in rounds] for pair in RATIOS}
            bare = [each["bare"] for each in rounds]
            row(title, dtype, spread(bare), *map(spread, ratios.values()))
            # A CPU without bfloat16 instructions multiplies so slowly that the scan looks cheap.
            ratio = statistics.median(ratios["values", "bare"])
            if dtype == "float32" and arguments.threads == 1 and ratio > MAX_VALUES_OVER_BARE:
                missed.append(f"{title}: {ratio:.3f} times bare, not {MAX_VALUES_OVER_BARE}")
    for line in missed:
        print("MISSED", line)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
