"""Loading an adapter into this process."""

import ctypes
import os

from torchtap._adapter.cache import ensure_adapter
from torchtap._adapter.sources import Adapter
from torchtap._adapter.torch_install import TorchInstall, find_torch, require_loaded
from torchtap._errors import AdapterError


def import_torch() -> TorchInstall:
    """Imports torch, whose libraries must be in memory before an adapter is loaded."""
    install = find_torch()
    import torch.version

    require_loaded(install, torch.version.__version__, torch.version.git_version)
    return install


def load_adapter(adapter: Adapter, torch: TorchInstall) -> ctypes.PyDLL:
    """Builds the adapter if this is its first use. Calls through the result hold the GIL."""
    path = ensure_adapter(adapter, torch)
    try:
        return ctypes.PyDLL(os.fspath(path))
    except OSError as error:
        raise AdapterError(
            f"cannot load the {adapter.name}: {error}; delete {path.parent} to rebuild it, with "
            "CXX set to a compiler of this environment"
        ) from None
