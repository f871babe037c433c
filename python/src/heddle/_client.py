"""The way in: it finds the scheduler, and submits work."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self, Unpack

from heddle import _files, _options
from heddle._application import Application
from heddle._errors import Error, Refused
from heddle._files import Uploads
from heddle._leases import Leases
from heddle._link import Link
from heddle._options import Command, Word
from heddle._settings import Servers
from heddle.v1 import scheduler_pb2 as pb
from heddle.v1 import tasks_pb2

BATCH_TASKS = 4096
BATCH_BYTES = 1 << 20
# A task's own file travels with it up to this size.
_MAX_INLINE = 128 << 10
_ITEM = "{}"


class Client:
    """A connection to a cluster, which threads may share. docs/python.md lists the `options`.

    With no arguments it finds the scheduler as the `heddle` program does, and failing that starts
    the local cluster. Work that is not detached ends when its client is closed or dies.
    """

    def __init__(
        self, server: Servers | None = None, *, credential: str | os.PathLike[str] | None = None
    ) -> None:
        self._link = Link.open(server, credential)
        self._leases = Leases(self._link)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kills what it submitted, unless that was detached or has ended."""
        self._leases.give_up()
        self._link.close()

    def run(
        self, command: Command, *, detach: bool = False, **options: Unpack[_options.Run]
    ) -> Application:
        """Submits one container, as `heddle run` does."""
        _options.check(options, _options.Run)
        uploads: Uploads = {}
        return self._submit(_options.request(command, options, uploads), uploads, detach)

    def map(
        self,
        command: Command,
        items: Iterable[Word | int],
        *,
        slots: int | None = None,
        worker: bool = False,
        max_failures: int | None = None,
        detach: bool = False,
        **options: Unpack[_options.Map],
    ) -> Application:
        """Submits a task for each item, as `heddle map` does, and returns once all are sent.

        The item replaces each `{}` in the command. With `"{}"` among the `files`, it is a path or
        URL, and that file is staged for its task alone.
        """
        _options.check(options, _options.Map)
        if isinstance(items, str | bytes):
            raise TypeError(f"items is a list: write [{items!r}]")
        files = list(_options.named(options.get("files", ())))
        staged = [name for name, source in files if source == _ITEM]
        shared = {name: source for name, source in files if source != _ITEM}
        if len(shared) + len(staged) < len(files):
            raise ValueError("two files have one name: name them, as in {'name': source}")
        options["files"] = shared
        uploads: Uploads = {}
        request = _options.request(command, options, uploads)
        request.job.CopyFrom(_options.job(options, slots, worker))
        if max_failures is not None:
            request.job.max_failures = max_failures
        job = self._submit(request, uploads, detach)
        try:
            self._feed(job, items, staged, options)
        except BaseException as error:
            # A job that has ended under us says why itself.
            if isinstance(error, Refused) and job._describe().diagnostics:
                return job
            with contextlib.suppress(Error):
                job.kill("its client could not send all of its tasks")
            raise
        return job

    def session(
        self,
        *,
        min_held: int = 0,
        idle_timeout: float | None = None,
        **options: Unpack[_options.Owner],
    ) -> Application:
        """Starts a session, which keeps containers warm for the jobs that name its id or name.

        It outlives its client, until it is killed or has had no job for `idle_timeout` seconds.
        """
        _options.check(options, _options.Owner)
        request, timeout = _options.owned(options), _options.micros(idle_timeout)
        request.session.CopyFrom(
            tasks_pb2.SessionOptions(min_held=min_held, timeout_micros=timeout)
        )
        return self._submit(request, {}, detach=True)

    def submit(
        self,
        master: Command | None = None,
        *,
        attempts: int | None = None,
        keep_containers: bool = False,
        detach: bool = False,
        **options: Unpack[_options.Run],
    ) -> Application:
        """Submits an application with its own master, as `heddle submit` does.

        With no command the master is unmanaged: give the application to `heddle.Master`.
        """
        _options.check(options, _options.Owner if master is None else _options.Run)
        uploads: Uploads = {}
        request = _options.request(master or (), options, uploads)
        request.master.CopyFrom(
            pb.MasterOptions(
                unmanaged=master is None, max_attempts=attempts, keep_containers=keep_containers
            )
        )
        return self._submit(request, uploads, detach)

    def application(self, id: str) -> Application:
        """One that was submitted earlier, by its id or as `last`."""
        found = Application(self._link, self._leases, id)
        found.id = found._explain(id).application.id or id
        return found

    def _submit(self, request: pb.SubmitRequest, uploads: Uploads, detach: bool) -> Application:
        link = self._link
        request.user, request.leased = request.user or link.default_user(), not detach
        answer = _files.provide(
            link, uploads, lambda: link.call("Scheduler/Submit", request, pb.SubmitResponse)
        )
        if answer.lease_micros:
            self._leases.hold(answer.application, answer.lease_micros / 1e6)
        return Application(link, self._leases, answer.application)

    def _add(self, request: tasks_pb2.AddTasksRequest, uploads: Uploads) -> None:
        link, answer = self._link, tasks_pb2.AddTasksResponse
        _files.provide(link, uploads, lambda: link.call("Scheduler/AddTasks", request, answer))

    def _feed(
        self,
        job: Application,
        items: Iterable[Word | int],
        staged: list[str],
        options: _options.Map,
    ) -> None:
        request, size = tasks_pb2.AddTasksRequest(target=job.id), 0
        uploads: Uploads = {}
        if isinstance(items, range) and items and not staged:
            request.range.start, request.range.step = items.start, items.step
            request.range.count, items = len(items), ()
        for item in items:
            word = str(item).encode() if isinstance(item, int) else os.fsencode(item)
            task = request.tasks.add(item=word)
            for name in staged:
                _stage(task, name, options, uploads)
            # What has to be uploaded first goes soon, so that its task need not wait for others'.
            size += task.ByteSize() + len(task.local_resources) * BATCH_BYTES // 4
            if len(request.tasks) == BATCH_TASKS or size >= BATCH_BYTES:
                self._add(request, uploads)
                first = request.first_index + len(request.tasks)
                request = tasks_pb2.AddTasksRequest(target=job.id, first_index=first)
                uploads, size = {}, 0
        request.close = True
        self._add(request, uploads)


def _stage(task: tasks_pb2.Task, name: str, options: _options.Map, uploads: Uploads) -> None:
    source = os.fsdecode(task.item)
    name, path = _files.own_name(source) if name == _ITEM else name, Path(source)
    task.argument = os.fsencode(name)
    if not _files.is_url(source) and path.is_file() and path.stat().st_size <= _MAX_INLINE:
        executable = bool(path.stat().st_mode & 0o111)
        task.files.add(name=task.argument, data=path.read_bytes(), executable=executable)
    else:
        resource = _files.resource(name, source, False, uploads)
        resource.visibility = _options.visibility(options)
        task.local_resources.append(resource)
