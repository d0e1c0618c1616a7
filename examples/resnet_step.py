"""One training step of a ResNet-18 with random weights, recorded from inside the program.

`torchtap.record` leaves the model's construction out of the trace. This needs
`pip install ".[examples]"`.

    python examples/resnet_step.py
    torchtap show resnet_step.ttap --op '*convolution*'
"""

import torch
from transformers import ResNetConfig, ResNetForImageClassification

import torchtap

torch.manual_seed(0)
config = ResNetConfig(
    layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=10
)
model = ResNetForImageClassification(config).train()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
images, labels = torch.randn(4, 3, 64, 64), torch.randint(10, (4,))

with torchtap.record("resnet_step.ttap", force=True) as trace:
    loss = model(images, labels=labels).loss
    loss.backward()
    optimizer.step()

print(f"loss {loss.item():.4f}; {len(trace)} calls, most of the time in:")
for row in trace.stats()[:5]:
    print(f"{row.self_ns / 1e6:8.1f} ms  {row.calls:4} calls  {row.op}")
