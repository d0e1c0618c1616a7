"""torchtap's exceptions and warnings. Each message names the cause and the remedy."""


class Error(Exception):
    """The base of torchtap's errors."""


class TraceError(Error):
    """A trace cannot be read or created."""


class TraceNotFoundError(TraceError, FileNotFoundError):
    """There is nothing at the path of a trace."""


class TraceExistsError(TraceError, FileExistsError):
    """The path of a new trace is taken by something that must not be replaced."""


class CannotTellError(TraceError):
    """The traces hold too little for an answer, as when two runs have little in common."""


class AdapterError(Error):
    """An adapter cannot be built or loaded for the installed torch."""


class InterceptWarning(UserWarning):
    """A handler or override misses calls that it was probably meant to see."""


class TraceWarning(UserWarning):
    """A trace or log is incomplete or damaged. The intact part is still returned."""
