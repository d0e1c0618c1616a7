"""The answers of `why`, `nan` and `diff` as text for people."""
