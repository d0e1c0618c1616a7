"""The program of tests/golden/vN-replayable.ttap, by `torchtap run --replayable`.

Its arithmetic is exact, so that it replays bit for bit on any processor.
"""

import numpy as np
import torch

table = torch.from_numpy(np.arange(24, dtype="f").reshape(4, 6))
column = table[:, 1].neg()
column.numpy()[0] = 7
torch.manual_seed(0)
print((column * 2 + torch.randperm(4)).tolist())
