"""Trains with Lightning, which calls the methods of the model and never the model itself."""

import json
import sys
from pathlib import Path

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

from probes import expected_names, probe


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3))
        self.decoder = nn.Sequential(nn.Linear(3, 6))

    def training_step(self, batch):
        return (self.decoder(self.encoder(batch)) - batch).square().mean()

    def validation_step(self, batch):
        self.log("error", self.decoder(self.encoder(batch)).sub(batch).abs().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def on_before_optimizer_step(self, optimizer):
        if self.global_step == 3:
            Path("truth.json").write_text(json.dumps(probe(expected_names(self, optimizer))))


torch.manual_seed(0)
trainer = lightning.Trainer(
    accelerator=sys.argv[1],
    devices=1,
    max_epochs=1,
    num_sanity_val_steps=1,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Autoencoder(), DataLoader(torch.randn(20, 6), 4), DataLoader(torch.randn(4, 6), 4))
