"""Runs a model on the CPU under the recorder, and for real on the backend of `few_kernels`."""

import collections
import functools
from typing import NamedTuple

import torch
import transformers

import few_kernels
import torchtap
from torchtap import catalog

take_reached = few_kernels.take_reached


def llama(full_size=False):
    # The full size is that of SmolLM2-135M.
    width, inner, heads, layers = (576, 1536, 9, 30) if full_size else (48, 64, 6, 2)
    config = transformers.LlamaConfig(
        vocab_size=49152 if full_size else 100,
        hidden_size=width,
        intermediate_size=inner,
        num_attention_heads=heads,
        num_key_value_heads=3,
        num_hidden_layers=layers,
    )
    tokens = torch.randint(100, (2, 16))
    return transformers.LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens}


def bert(full_size=False):
    small = {"vocab_size": 100, "hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2}
    model = transformers.BertForMaskedLM(transformers.BertConfig(**({} if full_size else small)))
    tokens, mask = torch.randint(100, (2, 16)), torch.ones(2, 16, dtype=torch.long)
    mask[0, 12:] = 0
    return model, {"input_ids": tokens, "labels": tokens, "attention_mask": mask}


def resnet(full_size=False):
    small = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}
    config = transformers.ResNetConfig(num_labels=10, **({} if full_size else small))
    side = 224 if full_size else 32
    batch = {"pixel_values": torch.rand(2, 3, side, side), "labels": torch.tensor([1, 7])}
    return transformers.ResNetForImageClassification(config), batch


MODELS = {"Llama": llama, "BERT": bert, "ResNet": resnet}


@functools.cache
def seven_kernels():
    """The catalog while the backend has nothing else. Then it gets its fallback."""
    ops = catalog.load()
    few_kernels.add_fallback()
    few_kernels.add_convolution()
    return ops


def full_name(gap):
    return gap.op if gap.overload == "default" else f"{gap.op}.{gap.overload}"


class Comparison(NamedTuple):
    answer: catalog.Coverage
    predicted: collections.Counter
    reached: collections.Counter


def record_step(model, batch):
    with torchtap.record() as trace:
        model(**batch).loss.backward()
    model.zero_grad()
    return trace


def step_on_backend(model, batch):
    """Returns the calls that had no kernel."""
    model.to("few")
    batch = {name: tensor.to("few") for name, tensor in batch.items()}
    take_reached()
    model(**batch).loss.backward()
    return take_reached()


def compare(model, batch):
    answer = catalog.coverage(record_step(model, batch), "few", catalog=seven_kernels())
    predicted = collections.Counter({full_name(gap): gap.calls for gap in answer.missing})
    return Comparison(answer, predicted, step_on_backend(model, batch))
