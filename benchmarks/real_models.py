"""`check`, `nan` and `diff` on pretrained models, from the command line and with loading included.

Each clean program runs twice. `check` and `nan` must find nothing, and `diff` must agree. In
float16, `nan` must name the overflow that T5's clamp hides. Exits 1 if an answer is wrong.
Downloads the models.
"""

import json
import sys
import tempfile
from pathlib import Path

from scale import TORCHTAP, measure

START = "import torch, transformers as hf\ntorch.manual_seed(0)\n"
GPT2 = """
name = "distilbert/distilgpt2"
model = hf.AutoModelForCausalLM.from_pretrained(name)
batch = hf.AutoTokenizer.from_pretrained(name)("The history of printing", return_tensors="pt")
"""
T5 = """
name = "google/flan-t5-small"
model = hf.AutoModelForSeq2SeqLM.from_pretrained(name)
text = "translate English to German: The house is wonderful, and the garden is even better."
batch = hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
"""
CLEAN = {
    "sampling": GPT2
    + "print(model.generate(**batch, max_new_tokens=12, do_sample=True, top_k=40, top_p=0.9))",
    "beam search": T5
    + "print(model.generate(**batch, max_new_tokens=12, num_beams=3, no_repeat_ngram_size=2))",
    "whisper-tiny": """
name = "openai/whisper-tiny"
sound = (torch.arange(16000) * 0.1).sin().numpy()
batch = hf.AutoProcessor.from_pretrained(name)(sound, sampling_rate=16000, return_tensors="pt")
model = hf.WhisperForConditionalGeneration.from_pretrained(name)
print(model.generate(batch.input_features, max_new_tokens=8, return_timestamps=True))
""",
    "resnet-50": """
model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
print(model(torch.randn(2, 3, 224, 224)).logits.argmax(-1))
""",
    "LoRA fine-tune": GPT2
    + """
import peft, tempfile
lora = peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1, fan_in_fan_out=True)
model = peft.get_peft_model(model, lora)
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(50000, (8, 16))]
with tempfile.TemporaryDirectory() as folder:
    options = hf.TrainingArguments(
        folder, per_device_train_batch_size=2, max_steps=4, logging_steps=1, use_cpu=True
    )
    hf.Trainer(model, options, train_dataset=rows).train()
""",
}
HALF = T5 + "print(model.half().generate(**batch, max_new_tokens=4))"


def record(trace, program):
    measure(*TORCHTAP, "run", "--values", "--force", "-o", trace, "-c", START + program)


def ask(*arguments, status=0):
    return json.loads(measure(*TORCHTAP, *arguments, "--json", status=status).output)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        a, b = (Path(scratch, f"{run}.ttap") for run in "ab")
        for name, program in CLEAN.items():
            record(a, program)
            record(b, program)
            check, nan, diff = ask("check", a), ask("nan", a), ask("diff", a, b)
            extra = diff["only_in_a"] + diff["only_in_b"]
            print(
                f"{name}: no finding by {len(check['checked'])} rules; "
                f"no harm in {nan['checked']:,} tensors; "
                f"{diff['matched']:,} calls agree, {extra} are extra"
            )
        record(a, HALF)
        found = ask("nan", a, status=1)
    origin, harm = found["origin"], found["harms"][0]
    print(f"float16: {origin['op']} in {origin['module']}; {harm['kind']} by {harm['call']['op']}")
    return int(not origin["module"].startswith("encoder.block.") or harm["kind"] != "saturated")


if __name__ == "__main__":
    sys.exit(main())
