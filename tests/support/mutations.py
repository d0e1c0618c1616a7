"""Plants a fault in a random call of a real model, and checks which call `nan` and `diff` name.

The truth does not come from torchtap's answers: the call is counted as it is intercepted, and the
program's outputs are compared with those of a clean run.
"""

import ctypes
import math
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import torch
import transformers as hf

import torchtap

TOKENS = 200


def _tokens():
    return torch.randint(3, TOKENS, (2, 12))


def _gpt2():
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
    tokens = _tokens()
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=TOKENS, **sizes))
    return model, {"input_ids": tokens, "labels": tokens}


ENCODER = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
}


def _llama():
    tokens = _tokens()
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=TOKENS, **ENCODER))
    return model, {"input_ids": tokens, "labels": tokens}


def _bert():
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=TOKENS, **ENCODER))
    padding = torch.arange(12) < torch.tensor([[12], [9]])
    return model, {"input_ids": _tokens(), "attention_mask": padding, "labels": torch.arange(2)}


def _t5():
    sizes = {"num_layers": 2, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_heads": 4}
    config = hf.T5Config(vocab_size=TOKENS, decoder_start_token_id=0, **sizes)
    return hf.T5ForConditionalGeneration(config), {"input_ids": _tokens(), "labels": _tokens()}


def _images():
    return {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.arange(2)}


def _vit():
    return hf.ViTForImageClassification(
        hf.ViTConfig(image_size=32, patch_size=8, **ENCODER)
    ), _images()


def _resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 2])
    return hf.ResNetForImageClassification(config), _images()


MODELS = {"gpt2": _gpt2, "llama": _llama, "bert": _bert, "t5": _t5, "vit": _vit, "resnet": _resnet}


def program_of(make, trains):
    """Returns a function that sets the model up afresh, and returns the program to record."""

    def set_up():
        torch.manual_seed(0)
        model, batch = make()
        model.train(trains)
        optimizer = torch.optim.AdamW(model.parameters())

        def program():
            outputs = []
            for _ in range(2 if trains else 1):
                with torch.set_grad_enabled(trains):
                    result = model(**batch)
                outputs += [result.logits, result.loss]
                if trains:
                    optimizer.zero_grad()
                    result.loss.backward()
                    optimizer.step()
            return outputs + list(model.state_dict().values())

        return program

    return set_up


class Planter:
    """Changes one element of the result of the `target`th call that computes floats."""

    def __init__(self, target=None, change=None, place=0.0):
        self.target, self.change, self.place = target, change, place
        self.calls = 0
        self.by_op = Counter()
        self.planted = None  # The operator, and how many calls of it came before.

    def __call__(self, op, args, kwargs):
        result = op(*args, **kwargs)
        name = op._schema.name
        self.by_op[name] += 1
        tensor = result[0] if isinstance(result, tuple | list) and result else result
        if self._computes(op, tensor):
            if self.calls == self.target:
                self._plant(tensor)
                self.planted = name, self.by_op[name] - 1
            self.calls += 1
        return result

    @staticmethod
    def _computes(op, tensor):
        """An optimizer's scalar counter is left alone, since a NaN there makes Python raise."""
        if not isinstance(tensor, torch.Tensor) or tensor.dtype != torch.float32:
            return False
        name = op._schema.name
        keeps = op.is_view or "empty" in name or name.endswith(("_unsafe_view", "squeeze_"))
        return not keeps and tensor.numel() > (name == "aten::add_")

    def _plant(self, tensor):
        """Through the pointer, so that the fault is the call's own and adds no call."""
        rest, offset = int(self.place * tensor.numel()), 0
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
            rest, index = divmod(rest, size)
            offset += index * stride
        element = ctypes.c_float.from_address(tensor.data_ptr() + 4 * offset)
        element.value = self.change(element.value)


def record(set_up, planter):
    """The outputs are None if the fault makes the program raise, as through an index."""
    program, outputs = set_up(), None
    with torchtap.record(values=True) as trace, torchtap.intercept(planter), suppress(IndexError):
        outputs = program()
    return trace, outputs


def _nudge(value):
    return 1.01 * value + 0.01 if math.isfinite(value) else 0.0


@dataclass
class Tally:
    """`reached` counts the faults that have changed an output, and `named` those found."""

    planted: int = 0
    reached: int = 0
    named: int = 0
    clean: int = 0
    false_alarms: int = 0


def _blamed(question, clean, trace):
    report = trace.nan() if question == "nan" else clean.diff(trace)
    return report.origin if question == "nan" else report.first


def _reaches(question, expected, outputs):
    if outputs is None:
        return True
    if question == "nan":
        return any(output.isnan().any() for output in outputs)
    return not all(map(torch.equal, expected, outputs))


def mutate(set_up, question, faults, seed, tally):
    """Adds to `tally`, and returns a description of each miss."""
    counter = Planter()
    clean, expected = record(set_up, counter)
    tally.clean += 1
    tally.false_alarms += _blamed(question, clean, record(set_up, Planter())[0]) is not None
    chance, misses = random.Random(seed), []
    for _ in range(faults):
        change = (lambda _: math.nan) if question == "nan" else _nudge
        planter = Planter(chance.randrange(counter.calls), change, chance.random())
        trace, outputs = record(set_up, planter)
        tally.planted += 1
        if not _reaches(question, expected, outputs):
            continue
        tally.reached += 1
        op, earlier = planter.planted
        truth = list(trace.calls(op=op))[earlier]
        blamed = _blamed(question, clean, trace)
        if blamed is not None and blamed.index == truth.index:
            tally.named += 1
        else:
            misses.append(
                f"planted in {truth.index} {truth.text}, "
                f"named {blamed and (blamed.index, blamed.text)}"
            )
    return misses
