"""strace for PyTorch: record every operator call of a program, and read it back.

Importing this package imports neither torch nor a compiled module.
"""

from torchtap._errors import (
    AdapterError,
    Error,
    InterceptWarning,
    TraceError,
    TraceExistsError,
    TraceNotFoundError,
    TraceWarning,
)
from torchtap._intercept.api import Origin, intercept, origin, override
from torchtap._intercept.cpp import cmake_prefix_path, extension_flags
from torchtap._questions.check import CheckReport, Finding, SkippedRule
from torchtap._questions.diff import DiffReport
from torchtap._questions.match import MatchReport
from torchtap._questions.memory import DeviceMemory, Growth, MemoryReport
from torchtap._questions.nan import NanReport
from torchtap._questions.norms import ParameterStats
from torchtap._questions.replay import FaultyOperator, ReplayReport
from torchtap._questions.stats import OpStats, OriginStats, Waste
from torchtap._questions.why import Why
from torchtap._reading.calls import (
    Call,
    CallError,
    Collective,
    Forward,
    Frame,
    FusedOp,
    Summary,
    TensorInfo,
)
from torchtap._reading.events import Event, ProcessException
from torchtap._reading.listing import Level
from torchtap._record import log, record, step
from torchtap._trace import Trace, load

__version__ = "0.1.0"

__all__ = [
    "AdapterError",
    "Call",
    "CallError",
    "CheckReport",
    "Collective",
    "DeviceMemory",
    "DiffReport",
    "Error",
    "Event",
    "FaultyOperator",
    "Finding",
    "Forward",
    "Frame",
    "FusedOp",
    "Growth",
    "InterceptWarning",
    "Level",
    "MatchReport",
    "MemoryReport",
    "NanReport",
    "OpStats",
    "Origin",
    "OriginStats",
    "ParameterStats",
    "ProcessException",
    "ReplayReport",
    "SkippedRule",
    "Summary",
    "TensorInfo",
    "Trace",
    "TraceError",
    "TraceExistsError",
    "TraceNotFoundError",
    "TraceWarning",
    "Waste",
    "Why",
    "cmake_prefix_path",
    "extension_flags",
    "intercept",
    "load",
    "log",
    "origin",
    "override",
    "record",
    "step",
]
