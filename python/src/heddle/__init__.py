"""Run Python functions, commands and applications on a Heddle cluster."""

import importlib
from typing import TYPE_CHECKING

from heddle import registry
from heddle._errors import Error, Refused, RemoteError, TaskKilled, Unreachable

if TYPE_CHECKING:
    from heddle._application import Application
    from heddle._client import Client
    from heddle._dag import Dag
    from heddle._events import Completed, Granted, NodeChanged, Preempting
    from heddle._executor import Executor
    from heddle._master import Master
    from heddle._status import Status, TaskResult, VertexStatus
else:
    # A worker has no gRPC, so whatever needs it is imported when it is first used.
    _HOMES = {
        "_application": ("Application",),
        "_client": ("Client",),
        "_dag": ("Dag",),
        "_events": ("Completed", "Granted", "NodeChanged", "Preempting"),
        "_executor": ("Executor",),
        "_master": ("Master",),
        "_status": ("Status", "TaskResult", "VertexStatus"),
    }

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"heddle.{module}"), name)
        raise AttributeError(f"module 'heddle' has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "Application",
    "Client",
    "Completed",
    "Dag",
    "Error",
    "Executor",
    "Granted",
    "Master",
    "NodeChanged",
    "Preempting",
    "Refused",
    "RemoteError",
    "Status",
    "TaskKilled",
    "TaskResult",
    "Unreachable",
    "VertexStatus",
    "registry",
]
