import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_compiler(own_torch_state):
    torch.compiler.reset()
    yield
    torch.compiler.reset()
