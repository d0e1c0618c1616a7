"""Builds and tests all adapters for this environment's torch, and copies them into a folder, in the
layout in which a wheel carries them. scripts/wheel calls it."""

import shutil
import sys
from pathlib import Path

from torchtap._adapter import cache, locations
from torchtap._adapter.sources import ADAPTERS
from torchtap._adapter.torch_install import find_torch


def copy_as_prebuilt(adapter, torch, folder):
    library = cache.ensure_adapter(adapter, torch)
    in_package = locations.Locations(adapter, torch).prebuilt
    copy = folder / in_package.relative_to(locations.prebuilt_root())
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(library, copy)
    shutil.copy(locations.checksum_path(library), locations.checksum_path(copy))


if __name__ == "__main__":
    for each in ADAPTERS:
        copy_as_prebuilt(each, find_torch(), Path(sys.argv[1]))
