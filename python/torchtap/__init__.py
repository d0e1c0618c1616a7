"""strace for PyTorch: record every operator call of a program, and read it back.

Importing this package imports neither torch nor a compiled module.
"""

from torchtap._calls import Call, Forward, Frame, OpStats, OriginStats, Summary, TensorInfo, Waste
from torchtap._errors import (
    AdapterError,
    Error,
    TraceError,
    TraceExistsError,
    TraceNotFoundError,
    TraceWarning,
)
from torchtap._questions import DiffReport, NanReport, Why
from torchtap._record import log, record, step
from torchtap._trace import Level, Trace, load

__version__ = "0.1.0"

__all__ = [
    "AdapterError",
    "Call",
    "DiffReport",
    "Error",
    "Forward",
    "Frame",
    "Level",
    "NanReport",
    "OpStats",
    "OriginStats",
    "Summary",
    "TensorInfo",
    "Trace",
    "TraceError",
    "TraceExistsError",
    "TraceNotFoundError",
    "TraceWarning",
    "Waste",
    "Why",
    "load",
    "log",
    "record",
    "step",
]
