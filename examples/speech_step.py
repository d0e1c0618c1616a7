"""One training step of a tiny speech model. Not every backend implements its CTC loss.

torchtap run examples/speech_step.py
torchtap coverage speech_step.ttap --backend mps
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv1d(8, 16, 3), nn.ReLU(), nn.Conv1d(16, 10, 3), nn.LogSoftmax(dim=1))
frames, letters = torch.randn(2, 8, 24), torch.randint(1, 10, (2, 5))

scores = model(frames).permute(2, 0, 1)
loss = nn.functional.ctc_loss(scores, letters, input_lengths=(20, 20), target_lengths=(5, 5))
loss.backward()
print(f"loss {loss.item():.4f}")
