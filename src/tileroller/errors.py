"""The error types."""


class Error(Exception):
    """Something that the caller gave cannot be used. The message says what, and what to change."""


class Overlap(Error):
    """A result shares memory with another array of the call. Nothing has run."""


class EmulatorError(Error):
    """The emulator met assembly that it cannot read, or whose result hardware leaves undefined."""


class GraphError(Error):
    """A kernel graph breaks one of its constraints, usually because a pass rewrote it wrongly."""


class PathError(GraphError):
    """A way into LDS or out of it cannot follow the graph's addresses. Through registers, lanes can follow any."""


class Unfit(Error):
    """A schedule does not suit the problem or the target. Another one may."""
