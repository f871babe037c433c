"""What the scheduler says of an application and its tasks, as plain values."""

from dataclasses import dataclass

from heddle.v1 import dag_pb2, types_pb2
from heddle.v1 import scheduler_pb2 as pb


@dataclass(frozen=True, kw_only=True)
class VertexStatus:
    """How far one vertex of a DAG has come."""

    state: str
    """`waiting`, `running`, `succeeded`, `failed` or `killed`."""
    tasks: int
    running: int
    succeeded: int


@dataclass(frozen=True, kw_only=True)
class Status:
    """How an application stands."""

    state: str
    """`accepted`, `running`, `finished`, `failed` or `killed`."""
    ended: bool
    succeeded: bool
    reason: str
    """What it waits for, or why it ended."""
    exit_status: int | None
    """That of its only container, or of its master, once it has ended."""
    progress: float
    """The share of a job's tasks that are over, or what a master reports: from 0 to 1."""
    vertices: dict[str, VertexStatus]
    """A DAG's, by name."""


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """What became of one task, after any retries."""

    vertex: str | None
    index: int
    """In a DAG, within its vertex."""
    outcome: str
    """`succeeded`, `failed` or `cancelled`."""
    container: str
    cause: str
    """Unless it succeeded, the `cause` in its container's record."""
    exit_status: int
    stdout: bytes
    stderr: bytes
    value: bytes
    """What a worker returned."""
    peak_bytes: int
    cpu_seconds: float


def status_of(it: pb.Application) -> Status:
    over = it.job.succeeded + it.job.failed + it.job.cancelled
    return Status(
        state=pb.ApplicationState.Name(it.state).removeprefix("APPLICATION_STATE_").lower(),
        ended=it.ended_micros > 0,
        succeeded=it.final_status == types_pb2.FINAL_STATUS_SUCCEEDED,
        reason=(it.diagnostics or it.cause) if it.ended_micros else it.waiting_for,
        exit_status=it.exit_status if it.cause else None,
        progress=over / it.job.tasks if it.job.tasks else it.progress,
        vertices={vertex.name: _vertex_status(vertex) for vertex in it.job.vertices},
    )


def _vertex_status(it: dag_pb2.VertexProgress) -> VertexStatus:
    state = dag_pb2.VertexState.Name(it.state).removeprefix("VERTEX_STATE_").lower()
    return VertexStatus(state=state, tasks=it.tasks, running=it.assigned, succeeded=it.succeeded)
