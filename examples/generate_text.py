"""Greedy generation with the pretrained distilgpt2, a 350 MB download from Hugging Face.

The program does not import torchtap. It needs `pip install ".[examples]"`.

    torchtap run examples/generate_text.py "The capital of France is"
    torchtap stats generate_text.ttap
    torchtap show generate_text.ttap --op '*attention*'
"""

import argparse

from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"

parser = argparse.ArgumentParser(description="Continues a text with distilgpt2.")
parser.add_argument("prompt", nargs="?", default="The capital of France is")
parser.add_argument("--tokens", type=int, default=12, help="how many tokens to add")
arguments = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL)
tokens = model.generate(
    **tokenizer(arguments.prompt, return_tensors="pt"),
    min_new_tokens=arguments.tokens,
    max_new_tokens=arguments.tokens,
    do_sample=False,
    pad_token_id=tokenizer.eos_token_id,
)
print(tokenizer.decode(tokens[0]))
