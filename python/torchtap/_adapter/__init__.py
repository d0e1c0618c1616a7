"""Finding the user's torch, compiling the adapter against it, and loading the result.

Only the standard library is used here, so that any supported Python that `torchtap run` starts can
record, whichever one torchtap was installed for.
"""
