"""Interception from Python. The engine is src/adapter/intercept, compiled on first use."""
