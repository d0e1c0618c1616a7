"""Loads a small Llama with tied weights, and trains LoRA with Trainer and checkpointing."""

import json
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

from probes import expected_names, probe
from tiny_llama import tiny_llama

torch.manual_seed(0)
tiny_llama(tie_word_embeddings=True).save_pretrained("base")
model = get_peft_model(
    LlamaForCausalLM.from_pretrained("base"),
    LoraConfig(r=2, target_modules=["q_proj", "v_proj"], lora_dropout=0.1, task_type="CAUSAL_LM"),
)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (20, 6))]
truth = {"modules": [name for name, _ in model.named_modules()], "probed": [], "norms": []}


class Probe(TrainerCallback):
    def on_pre_optimizer_step(self, _arguments, state, _control, optimizer, **_):
        if state.global_step == 3:
            truth["probed"] = probe(expected_names(model, optimizer))

    def on_log(self, *_, logs, **__):
        if "grad_norm" in logs:
            truth["norms"].append(float(logs["grad_norm"]))


arguments = TrainingArguments(
    "output",
    max_steps=5,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    gradient_checkpointing=True,
    gradient_checkpointing_kwargs={"use_reentrant": False},
    learning_rate=0.01,
    logging_steps=1,
    save_strategy="no",
    report_to=[],
    use_cpu=sys.argv[1] == "cpu",
    disable_tqdm=True,
)
Trainer(model, arguments, train_dataset=rows, callbacks=[Probe()]).train()
model.save_pretrained("adapter")
truth["trainable"] = [name for name, one in model.named_parameters() if one.requires_grad]
Path("truth.json").write_text(json.dumps(truth))
