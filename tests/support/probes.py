"""Checks a trace's names against torch's: a program passes each tensor to a marked call."""

import torch

SCOPE = "probe"


def expected_names(model, optimizer=None):
    """Every tensor that should have a name, by that name."""
    tensors = dict(model.named_buffers())
    for name, parameter in model.named_parameters():
        tensors[name] = parameter
        if parameter.grad is not None:
            tensors[f"{name}.grad"] = parameter.grad
        for key, value in (optimizer.state.get(parameter, {}) if optimizer else {}).items():
            if torch.is_tensor(value):
                tensors[f"{name}.{key}"] = value
    return tensors


def probe(tensors):
    """Makes one call with each tensor, and returns their names."""
    with torch.profiler.record_function(SCOPE), torch.no_grad():
        for tensor in tensors.values():
            torch.ops.aten.alias(tensor)
    return list(tensors)


def probed_tensors(trace, level="call", **filters):
    return [call.inputs[0] for call in trace.calls(level, scope=SCOPE, op="alias", **filters)]


def probed_names(trace, **filters):
    return [tensor.name for tensor in probed_tensors(trace, **filters)]
