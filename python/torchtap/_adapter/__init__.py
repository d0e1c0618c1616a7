"""Finding the user's torch, compiling the adapter against it, and loading the result.

This package uses only the standard library. `torchtap run` may start a different Python from the
one that torchtap is installed for, and that Python must be able to record too.
"""
