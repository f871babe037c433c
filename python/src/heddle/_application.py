"""Something that has been submitted, and what became of it."""

import bisect
import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from heddle._errors import Error, Record
from heddle._leases import Leases
from heddle._link import Link
from heddle._status import Status, TaskResult, status_of
from heddle._unpack import merge, unpack
from heddle.v1 import dag_pb2, files_pb2, tasks_pb2, types_pb2
from heddle.v1 import scheduler_pb2 as pb

_FINAL = {
    tasks_pb2.TASK_OUTCOME_SUCCEEDED: "succeeded",
    tasks_pb2.TASK_OUTCOME_FAILED: "failed",
    tasks_pb2.TASK_OUTCOME_CANCELLED: "cancelled",
}
_BEYOND_ALL_OUTPUT = types_pb2.OutputPosition(stdout=1 << 62, stderr=1 << 62)


class Application:
    """One container, a job of tasks, a session, or a master with its containers.

    A `Client` makes these. Leaving a `with` block kills one that has not ended.
    """

    def __init__(self, link: Link, leases: Leases, id: str) -> None:
        self.id = id
        self._link, self._leases = link, leases

    def __repr__(self) -> str:
        return f"<heddle.Application {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill("its client has finished with it")

    def status(self) -> Status:
        return self._status(self._describe())

    def wait(self, timeout: float | None = None) -> Status:
        """Waits for its end, however it ends. After `timeout` seconds it raises TimeoutError."""
        deadline = None if timeout is None else time.monotonic() + timeout
        request = pb.AttachRequest(target=self.id, position=_BEYOND_ALL_OUTPUT, follow=True)
        answer = pb.AttachResponse
        while not (status := self.status()).ended:
            for event in self._link.stream("Scheduler/Attach", lambda: request, answer, deadline):
                if event.application.ended_micros:
                    return self._status(event.application)
        return status

    def kill(self, reason: str = "") -> Status:
        """Ends it, unless it has ended. `reason` goes into the record."""
        request = pb.KillRequest(target=self.id, reason=reason)
        return self._status(self._link.call("Scheduler/Kill", request, pb.KillResponse).application)

    def follow(self, log: str = "stdout", *, container: str | None = None) -> Iterator[bytes]:
        """Yields a log as it is written, until its container ends.

        `log` is `stdout`, `stderr`, or a file in $LOG_DIRS. `container` chooses among several.
        """
        name = os.fsencode(log)
        return self._read(pb.ReadLogRequest(target=container or self.id, name=name, follow=True))

    def output(self, log: str = "stdout", *, container: str | None = None) -> bytes:
        """Waits for the container's end, and returns all that `follow` yields."""
        return b"".join(self.follow(log, container=container))

    def results(self) -> Iterator[TaskResult]:
        """Yields a job's results as they come, until it ends: one for each task."""
        vertices, seen = self._describe().job.vertices, set[int]()
        for result in self._results():
            end = result.end
            # A task whose partitions were lost ends twice.
            if end.id.index in seen:
                continue
            if vertices:
                seen.add(end.id.index)
            vertex, index = _locate(vertices, end.id.index)
            if result.trimmed:
                raise Error(f"the result of task {end.id.index} has made room for newer ones")
            yield TaskResult(
                vertex=vertex,
                index=index,
                outcome=_FINAL[result.outcome],
                container=result.container,
                cause=result.cause,
                exit_status=result.exit_status,
                stdout=b"".join(self._task_output(result, "stdout")),
                stderr=b"".join(self._task_output(result, "stderr")),
                value=end.value,
                peak_bytes=end.peak_bytes,
                cpu_seconds=end.cpu_micros / 1e6,
            )

    def records(self) -> list[Record]:
        """The audit records of its containers that have ended, oldest first."""
        request = pb.ListRecordsRequest(filter=pb.RecordFilter(application=self.id))
        batches = self._link.stream(
            "Scheduler/ListRecords", lambda: request, pb.ListRecordsResponse
        )
        # A stream that breaks begins again.
        lines = dict.fromkeys(line for batch in batches for line in batch.records)
        return [json.loads(line) for line in lines]

    def fetch(self, folder: str | os.PathLike[str] = ".") -> list[Path]:
        """Waits for its end, puts the files that `outputs` matched in `folder`, and lists them.

        A task with a file of the same name as an earlier task's has its own in `task-INDEX`.
        A DAG's files come all together, and only if it has succeeded.
        """
        if (described := self._describe()).kind != pb.APPLICATION_KIND_JOB:
            self.wait()
            container = self._describe().container.container
            record = self._record(container) if container else None
            state = record["results"]["state"] if record else "none"
            if state in ("none", "discarded"):
                return []
            return unpack(self._archive(container, 0), Path(folder), set(), "")
        vertices, folder = described.job.vertices, Path(folder)
        if not vertices:
            return self._gather(self._results(), vertices, folder)
        # A new folder is put together in its parent, so that one rename delivers it.
        base, name = (folder, "") if os.path.lexists(folder) else (folder.parent, folder.name)
        base.mkdir(parents=True, exist_ok=True)
        if not (status := self.wait()).succeeded:
            raise Error(f"{self.id} did not succeed, so it has no results: {status.reason}")
        last = {result.end.id.index: at for at, result in enumerate(self._results())}
        standing = (it for at, it in enumerate(self._results()) if last[it.end.id.index] == at)
        with tempfile.TemporaryDirectory(prefix=".heddle-", dir=base) as stage:
            paths = self._gather(standing, vertices, Path(stage, name))
            merge(Path(stage), base)
        return [base / path.relative_to(stage) for path in paths]

    def _gather(
        self,
        results: Iterable[tasks_pb2.TaskResult],
        vertices: Sequence[dag_pb2.VertexProgress],
        folder: Path,
    ) -> list[Path]:
        paths: set[Path] = set()
        for result in results:
            end = result.end
            if end.results_deposited:
                pieces = self._archive(result.container, end.number)
            elif end.results:
                pieces = iter([end.results])
            elif result.trimmed:
                raise Error(f"the files of task {end.id.index} have made room for newer ones")
            else:
                continue
            vertex, index = _locate(vertices, end.id.index)
            paths.update(unpack(pieces, folder, paths, f"{vertex or 'task'}-{index}"))
        return sorted(paths)

    def _explain(self, target: str) -> pb.ExplainResponse:
        request = pb.ExplainRequest(target=target)
        return self._link.call("Scheduler/Explain", request, pb.ExplainResponse)

    def _describe(self) -> pb.Application:
        known = self._explain(self.id)
        if not known.HasField("application"):
            raise Error(f"the scheduler keeps only the records of {self.id}")
        return known.application

    def _record(self, container: str) -> Record | None:
        return next(map(json.loads, self._explain(container).records), None)

    def _status(self, it: pb.Application) -> Status:
        if it.ended_micros:
            self._leases.drop(self.id)
        return status_of(it)

    def _results(self) -> Iterator[tasks_pb2.TaskResult]:
        request = tasks_pb2.WatchTasksRequest(target=self.id, follow=True)
        has_ended, answer = False, pb.WatchTasksResponse
        while not has_ended:
            for batch in self._link.stream("Scheduler/WatchTasks", lambda: request, answer):
                request.skip += len(batch.results)
                has_ended = batch.application.ended_micros > 0
                yield from (result for result in batch.results if result.outcome in _FINAL)
        self._leases.drop(self.id)

    def _task_output(self, result: tasks_pb2.TaskResult, log: str) -> Iterator[bytes]:
        output: tasks_pb2.TaskOutput = getattr(result.end, log)
        if len(output.data) == output.length:
            return iter([output.data])
        request = pb.ReadLogRequest(target=result.container, name=log.encode())
        request.offset, request.limit = output.offset, output.length
        return self._read(request)

    def _read(self, request: pb.ReadLogRequest) -> Iterator[bytes]:
        end = request.offset + request.limit if request.limit else None
        for chunk in self._link.stream("Scheduler/ReadLog", lambda: request, files_pb2.Chunk):
            yield chunk.data
            request.offset += len(chunk.data)
            if end is not None:
                if request.offset >= end:
                    return
                request.limit = end - request.offset

    def _archive(self, container: str, task: int) -> Iterator[bytes]:
        request = pb.FetchResultsRequest(target=container, task=task)
        for piece in self._link.stream(
            "Scheduler/FetchResults", lambda: request, pb.FetchResultsResponse
        ):
            request.offset += len(piece.data)
            yield piece.data


def _locate(vertices: Sequence[dag_pb2.VertexProgress], index: int) -> tuple[str | None, int]:
    """A task's vertex, and its index within that."""
    if not vertices:
        return None, index
    vertex = vertices[bisect.bisect(vertices, index, key=lambda it: it.first_index + it.tasks)]
    return vertex.name, index - vertex.first_index
