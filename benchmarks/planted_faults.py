"""How often `nan` and `diff` name the call in which a fault was planted.

Each model runs once for inference and once for two training steps. Exits 1 if fewer than 99 of 100
faults that reach an output are named, or if a clean run raises an alarm.
"""

import argparse
import sys
from pathlib import Path

import torch
import transformers as hf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from mutations import MODELS, Tally, mutate, program_of

LEAST_SHARE = 0.99


def _text(kind, name):
    def make():
        tokens = torch.randint(3, 1000, (1, 8))
        return kind.from_pretrained(name), {"input_ids": tokens, "labels": tokens}

    return make


def _resnet():
    batch = {"pixel_values": torch.randn(2, 3, 64, 64), "labels": torch.arange(2)}
    return hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), batch


PRETRAINED = {
    "distilgpt2": _text(hf.AutoModelForCausalLM, "distilbert/distilgpt2"),
    "flan-t5-small": _text(hf.AutoModelForSeq2SeqLM, "google/flan-t5-small"),
    "resnet-50": _resnet,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50, help="for each model, mode and question")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pretrained", action="store_true", help="download models; inference only")
    arguments = parser.parse_args()
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    models, modes = (PRETRAINED, [False]) if arguments.pretrained else (MODELS, [False, True])
    missed = False
    for question in ("nan", "diff"):
        tally = Tally()
        for name, make in models.items():
            for trains in modes:
                seed = f"{arguments.seed} {name} {trains} {question}"
                for miss in mutate(
                    program_of(make, trains), question, arguments.faults, seed, tally
                ):
                    print(f"{question}, {name}{' training' * trains}: {miss}")
        print(f"{question}: {tally}")
        missed |= tally.named < LEAST_SHARE * tally.reached or tally.false_alarms > 0
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
