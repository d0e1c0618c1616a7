"""strace for PyTorch."""
