"""One module for each question: its typed answer, the function that asks it, and its text.

The core computes each answer as a JSON object, whose keys a `TypedDict` here declares.
"""
