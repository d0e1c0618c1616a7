"""strace for PyTorch: record every operator call of a program, and read it back.

Importing this package imports neither torch nor a compiled module.
"""

from torchtap._calls import Call, OpStats, TensorInfo
from torchtap._errors import (
    AdapterError,
    Error,
    TraceError,
    TraceExistsError,
    TraceNotFoundError,
    TraceWarning,
)
from torchtap._record import log, record
from torchtap._trace import Level, Trace, load

__version__ = "0.1.0"

__all__ = [
    "AdapterError",
    "Call",
    "Error",
    "Level",
    "OpStats",
    "TensorInfo",
    "Trace",
    "TraceError",
    "TraceExistsError",
    "TraceNotFoundError",
    "TraceWarning",
    "load",
    "log",
    "record",
]
