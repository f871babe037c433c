"""What can go wrong."""

from typing import Any

Record = dict[str, Any]
"""An audit record, as docs/reference/audit.md describes it."""


class Error(Exception):
    """The base of all of Heddle's own errors."""


class Unreachable(Error):
    """No scheduler answered in time."""


class Refused(Error):
    """The scheduler said no. `code` is the name of its gRPC status, such as `NOT_FOUND`."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class TaskKilled(Error):
    """A task neither returned nor raised.

    `record` is its container's audit record, or None if the task had no container.
    """

    def __init__(self, message: str, record: Record | None = None) -> None:
        super().__init__(message)
        self.record = record


class RemoteError(Error):
    """The traceback of a task's exception, as text.

    It is that exception's `__cause__`, or stands in for one that could not be pickled.
    """
