"""Trains with Trainer and with Lightning, once for each silent bug and once without any.

Each run goes into FRAMEWORK.BUG.ttap. A comment marks the line to blame: with the bug's name, or
with `in-model` or `in-library` if the call is made below that line.
"""

import functools
import random
import sys

import lightning
import torch
import torch.nn.functional as F
from lightning.pytorch.plugins.precision import MixedPrecision
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import Trainer, TrainerCallback, TrainingArguments

from jobs import record_job
from tiny_llama import tiny_llama

library = torch.library.Library("planted", "DEF")
library.define("total(Tensor x) -> Tensor")
library.impl("total", lambda x: sum(random.sample(list(x), len(x))), "CPU")


def rounded_in_any_order(x):
    for _ in range(4):
        torch.ops.planted.total(x.detach().flatten(0, -2).float() * 1.1)  # nondeterministic


def rotate_in_bfloat16(forward, x, position_ids):
    return forward(x, (position_ids + 500).bfloat16())  # lossy-cast


class PlantedTrainer(Trainer):
    bug = None

    def compute_loss(self, model, inputs, return_outputs=False, **_):
        outputs = model(input_ids=inputs["input_ids"])  # in-model
        logits, labels = outputs.logits[:, :-1], inputs["labels"][:, 1:]
        if self.bug == "double-activation":
            logits = logits.softmax(-1)  # double-activation
        losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        weights = torch.linspace(0.5, 1.5, len(losses))
        if self.bug == "loss-broadcast":
            weights = weights[:, None]
        loss = (losses * weights).mean()  # loss-broadcast
        if self.bug == "saved-tensor-overwritten":
            weights.data.sqrt_()  # saved-tensor-overwritten
        if self.bug == "nondeterministic":
            rounded_in_any_order(logits)
        return (loss, outputs) if return_outputs else loss


class Reseed(TrainerCallback):
    def on_step_begin(self, *_, **__):
        torch.manual_seed(0)


def train_with_trainer(bug):
    torch.manual_seed(0)
    model = tiny_llama()
    first_layer, rotary = model.model.layers[0], model.model.rotary_emb
    if bug == "update-lost":
        model = model.bfloat16()
    else:
        lora = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], lora_dropout=0.1)
        model = get_peft_model(model, lora)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained[:4]) if bug == "parameter-not-updated" else None
    if bug == "stale-gradient":
        model.zero_grad = lambda: None
    if bug == "graph-cut":
        first_layer.self_attn.v_proj.register_forward_hook(lambda *io: io[2].detach())  # graph-cut
    if bug == "lossy-cast":
        rotary.forward = functools.partial(rotate_in_bfloat16, rotary.forward)
    if bug == "wrong-mode":
        first_layer.mlp.forward = lambda x: F.dropout(x, 0.1)  # wrong-mode
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (20, 6))]
    arguments = TrainingArguments(
        "output",
        max_steps=4,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        gradient_checkpointing_kwargs={
            "use_reentrant": False,
            "preserve_rng_state": bug != "recompute-mismatch",
        },
        learning_rate=2e-6 if bug == "update-lost" else 0.01,
        eval_strategy="steps",
        eval_steps=2,
        save_strategy="no",
        remove_unused_columns=False,
        label_names=["labels"],
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = PlantedTrainer(
        model,
        arguments,
        train_dataset=rows,
        eval_dataset=rows[:4],
        optimizers=(optimizer, None),
        callbacks=[Reseed()] if bug == "repeated-random" else [],
    )
    trainer.bug = bug
    trainer.train()  # in-library


class Regressor(lightning.LightningModule):
    def __init__(self, bug):
        super().__init__()
        self.bug = bug
        self.encoder = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Dropout(0.2))
        self.value = nn.Linear(16, 1)
        self.kind = nn.Linear(16, 3)

    def loss(self, batch):
        x, values, kinds, times = batch
        if self.bug == "lossy-cast":
            times = times.bfloat16()  # lossy-cast
        hidden = self.encoder(x + times[:, None].sin().to(x.dtype)).tanh()  # in-model
        if self.bug == "saved-tensor-overwritten":
            hidden.data.clamp_(-0.5, 0.5)  # saved-tensor-overwritten
        if self.bug == "nondeterministic":
            rounded_in_any_order(hidden)
        predicted, logits = self.value(hidden), self.kind(hidden)  # in-model
        if self.bug != "loss-broadcast":
            predicted = predicted.squeeze(1)
        if self.bug == "double-activation":
            logits = logits.softmax(1)  # double-activation
        error = F.mse_loss(predicted, values)  # loss-broadcast
        if self.bug == "graph-cut":
            error = error.item()  # graph-cut
        return F.cross_entropy(logits, kinds) + 0.5 * error

    def training_step(self, batch):
        if self.bug == "repeated-random":
            torch.manual_seed(0)
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("loss", self.loss(batch), prog_bar=True)

    def on_validation_epoch_end(self):
        print(float(self.trainer.callback_metrics["loss"]))

    def on_validation_model_eval(self):
        self.train(self.bug == "wrong-mode")

    def on_after_backward(self):
        if self.bug == "clip-before-unscale" or (self.bug == "replica-drift" and self.global_rank):
            nn.utils.clip_grad_norm_(self.parameters(), 0.1)  # clip-before-unscale

    def optimizer_zero_grad(self, _epoch, _batch, optimizer):
        if self.bug != "stale-gradient":
            optimizer.zero_grad()

    def configure_optimizers(self):
        trained = self.encoder if self.bug == "parameter-not-updated" else self
        return torch.optim.Adam(trained.parameters(), 1e-5 if self.bug == "update-lost" else 0.01)


def train_with_lightning(bug):
    torch.manual_seed(0)
    options = {}
    if bug in ("clip-before-unscale", "none-scaled"):
        scaler = torch.amp.GradScaler("cpu", init_scale=256)
        options = {"plugins": [MixedPrecision("16-mixed", "cpu", scaler)], "gradient_clip_val": 1}
    if bug in ("replica-drift", "none-parallel"):
        options = {"devices": 2, "strategy": "ddp_fork"}
    if bug == "update-lost":
        options = {"precision": "bf16-true"}
    rows = TensorDataset(
        torch.randn(48, 6), torch.randn(48), torch.randint(3, (48,)), torch.randint(1000, (48,))
    )
    trainer = lightning.Trainer(
        **{"devices": 1, **options},
        accelerator="cpu",
        max_epochs=2,
        accumulate_grad_batches=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    loaders = DataLoader(rows, 6, shuffle=True), DataLoader(rows, 24)
    trainer.fit(Regressor(bug), *loaders)  # in-library


if __name__ == "__main__":
    torch.set_num_threads(1)
    for run in sys.argv[1:]:
        framework, bug = run.split(".")
        train = train_with_trainer if framework == "trainer" else train_with_lightning
        if record_job(f"{run}.ttap", train, bug, memory=True) != 0:
            sys.exit(f"{run} failed")
