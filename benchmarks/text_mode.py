"""A Python TorchDispatchMode that logs the text form: a peer here, and the tests' reference."""

import functools

import torch
from torch.utils._dtype_abbrs import dtype_abbrs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary


class TextMode(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.lines = []
        self._numbers = WeakIdKeyDictionary()
        self._count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # Where autograd is off a composite arrives whole. Level `op` is always decomposed.
        if self._is_composite(func):
            with self:
                return func._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        shown = [self._show(value) for value in args]
        shown += [
            f"{key}={value if isinstance(value, torch.device) else self._show(value)}"
            for key, value in kwargs.items()
        ]
        result = func(*args, **kwargs)
        left = f"{self._show(result, typed=True)} = " if func._schema.returns else ""
        self.lines.append(f"{left}{func}({', '.join(shown)})")
        return result

    @staticmethod
    @functools.cache
    def _is_composite(func):
        table = torch._C._dispatch_dump_table(func.name()).splitlines()
        return any(row.startswith("CPU:") and row.endswith("[math kernel]") for row in table)

    def _show(self, value, typed=False):
        if isinstance(value, torch.Tensor):
            if value not in self._numbers:
                self._numbers[value] = self._count
                self._count += 1
            kind = f": {dtype_abbrs[value.dtype]}{list(value.shape)}" if typed else ""
            return f"${self._numbers[value]}{kind}"
        if isinstance(value, list | tuple):
            items = ", ".join(self._show(item, typed) for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        return "<Generator>" if isinstance(value, torch.Generator) else repr(value)
