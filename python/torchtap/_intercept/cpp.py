"""What C++ builds need to know about this installation."""

import os


def cmake_prefix_path() -> str:
    """The folder to add to CMAKE_PREFIX_PATH for `find_package(torchtap)`."""
    from torchtap._adapter.sources import source_root

    return os.fspath(source_root().parent)


def extension_flags() -> tuple[list[str], list[str]]:
    """Compiler and linker flags for a Python extension that uses torchtap's C++ API.

    The extension then shares one stack of modes with `torchtap.intercept`.
    """
    from torchtap._adapter import cache, compiler, sources, torch_install

    install = torch_install.find_torch()
    library = cache.ensure_adapter(sources.INTERCEPTOR, install)
    include = os.path.join(cmake_prefix_path(), "include")
    return (
        ["-std=c++20", f"-I{include}", "-isystem", os.fspath(install.include_dir())],
        [os.fspath(library), *compiler.link_flags(install)],
    )
