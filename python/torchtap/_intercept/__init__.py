"""Interception from Python. The engine is src/intercept, compiled on its own first use."""
