"""What torchtap raises and warns with. Each message names the cause and the remedy."""


class Error(Exception):
    """The base of torchtap's errors."""


class TraceError(Error):
    """A trace cannot be read or created."""


class TraceNotFoundError(TraceError, FileNotFoundError):
    """There is nothing at the path of a trace."""


class TraceExistsError(TraceError, FileExistsError):
    """Something that must not be replaced stands at the path of a new trace."""


class AdapterError(Error):
    """An adapter cannot be built or loaded for the installed torch."""


class InterceptWarning(UserWarning):
    """A handler or override does not see calls that it may be meant for."""


class TraceWarning(UserWarning):
    """A trace or log is incomplete or damaged. What is intact is still given."""
