"""The way in: it finds the scheduler, and submits work."""

import contextlib
import math
import os
from collections.abc import Iterable
from typing import Self, Unpack

from heddle import _files, _options, _requests
from heddle._application import Application
from heddle._batches import GRAPH_ROOM, Batches
from heddle._dag import Dag
from heddle._errors import Error, Refused
from heddle._files import Uploads
from heddle._leases import Leases
from heddle._link import Link
from heddle._options import Command, Word
from heddle._settings import Servers
from heddle.v1 import scheduler_pb2 as pb
from heddle.v1 import tasks_pb2


class Client:
    """A connection to a cluster, which threads may share. docs/reference/python.md lists the
    `options`.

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
        return self._submit(_requests.request(command, options, uploads), uploads, detach)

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
        feed = _requests.Feed(items, _requests.take_staged(options), options)
        uploads: Uploads = {}
        request = _requests.request(command, options, uploads)
        request.job.CopyFrom(_requests.job(options, slots, worker))
        if max_failures is not None:
            request.job.max_failures = max_failures
        return self._feed(self._submit(request, uploads, detach), [feed], math.inf)

    def submit_dag(
        self, dag: Dag, *, resume: str | None = None, detach: bool = False
    ) -> Application:
        """Submits a graph, as `heddle submit` does.

        `resume` is the id of an ended run of the same graph, whose successes are kept.
        """
        uploads: Uploads = {}
        request, feeds = dag._plan(uploads)
        request.job.resume = self.application(resume).id if resume else ""
        return self._feed(self._submit(request, uploads, detach), feeds, GRAPH_ROOM)

    def session(self, **options: Unpack[_options.Session]) -> Application:
        """Starts a session, which keeps containers warm for the jobs that name its id or name.

        It outlives its client, until it is killed or has had no job for `idle_timeout` seconds.
        """
        _options.check(options, _options.Session)
        request = _requests.owned(options)
        request.session.CopyFrom(_requests.session(options))
        return self._submit(request, {}, detach=True)

    def submit_master(
        self,
        command: Command | None = None,
        *,
        attempts: int | None = None,
        keep_containers: bool = False,
        detach: bool = False,
        **options: Unpack[_options.Run],
    ) -> Application:
        """Submits an application with its own master, as `heddle submit` does.

        With no command the master is unmanaged: give the application to `heddle.Master`.
        """
        _options.check(options, _options.Owner if command is None else _options.Run)
        uploads: Uploads = {}
        request = _requests.request(command or (), options, uploads)
        request.master.CopyFrom(
            pb.MasterOptions(
                unmanaged=command is None, max_attempts=attempts, keep_containers=keep_containers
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

    def _feed(self, job: Application, feeds: list[_requests.Feed], room: float) -> Application:
        try:
            batches = Batches(job.id, self._add, room)
            for feed in feeds:
                batches.take(feed)
            batches.close()
        except BaseException as error:
            # A job that has ended under us says why itself.
            if isinstance(error, Refused) and job._describe().diagnostics:
                return job
            with contextlib.suppress(Error):
                job.kill("its client could not send all of its tasks")
            raise
        return job
