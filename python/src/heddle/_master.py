"""An application's own master: docs/reference/masters.md."""

import contextlib
import itertools
import json
import os
import queue
import threading
from collections.abc import Iterator
from typing import Self, Unpack

from heddle import _files, _options, _requests, _settings
from heddle._application import Application
from heddle._errors import Error, Refused
from heddle._events import Completed, Event, Granted, NodeChanged, Preempting
from heddle._link import Link
from heddle.v1 import master_pb2 as pb
from heddle.v1 import types_pb2


class Master:
    """Registers as a master, and stays so through restarts of the scheduler.

    With no argument it is the managed master of the container that it runs in. Otherwise it is the
    unmanaged one of `application`. A `with` block that ends normally finishes with success, unless
    `finish` was called. One that raises gives no verdict, so a managed master is tried again.
    """

    attempt: int
    """Which try this is, from 1."""
    inherited: list[str]
    """The containers that were already running when it registered."""

    def __init__(self, application: Application | None = None) -> None:
        if application:
            self._id, self._link = application.id, application._link.twin()
        elif {"HEDDLE_APPLICATION", "HEDDLE_SERVER"} <= os.environ.keys():
            sockets = [_settings.address(os.environ["HEDDLE_SERVER"])]
            self._id = os.environ["HEDDLE_APPLICATION"]
            self._link = Link(_settings.Destination(sockets), None)
        else:
            raise Error(
                "this is no master's container: use `heddle submit`, or name an application"
            )
        # The first guards the state. The second keeps an old count from overtaking a newer one.
        self._lock, self._asking = threading.Lock(), threading.Lock()
        self._asks: dict[int, pb.Ask] = {}
        self._ids = itertools.count(1)
        self._progress: float | None = None
        self._tokens: dict[str, str] = {}
        self._events = queue.SimpleQueue[Event | Exception | None]()
        stream = self._link.stream("Masters/RegisterMaster", self._registration, pb.MasterEvent)
        registered = next(stream, pb.MasterEvent()).registered
        self.attempt = registered.attempt
        self.inherited = [grant.container for grant in registered.containers if not grant.token]
        self._tokens = dict.fromkeys(self.inherited, "")
        self._rejoin(registered)
        threading.Thread(
            target=self._listen, args=[stream], name="heddle-master", daemon=True
        ).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with contextlib.closing(self._link):
            if kind is None and not self._link.closed.is_set():
                self.finish()

    def ask(self, count: int = 1, *, priority: int = 0, **options: Unpack[_options.Ask]) -> int:
        """Asks for `count` more containers, and returns the number that their grants will carry.

        A smaller `priority` is more urgent.
        """
        _options.check(options, _options.Ask)
        ask = pb.Ask(
            id=next(self._ids),
            count=count,
            resources=_requests.resources(options),
            counts=_requests.counts(options),
            priority=priority,
            place=_requests.place(options),
        )
        with self._lock:
            self._asks[ask.id] = ask
        try:
            self._allocate([ask])
        except Refused:
            with self._lock:
                self._asks.pop(ask.id, None)
            raise
        return ask.id

    def withdraw(self, ask: int) -> None:
        """Gives up the rest of an ask. Grants that had already come are still among the events."""
        with self._lock:
            self._asks.pop(ask, None)
        self._allocate([pb.Ask(id=ask)])

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """Yields what happens, until `finish`. `timeout` seconds of silence raise TimeoutError."""
        while not self._link.closed.is_set():
            try:
                event = self._events.get(timeout=timeout)
            except queue.Empty:
                raise TimeoutError(f"nothing has happened to {self._id}") from None
            if event is None or isinstance(event, Exception):
                self._events.put(event)
                if event is not None:
                    raise event
            else:
                yield event

    def start(
        self, container: str, command: _options.Command, **options: Unpack[_options.Program]
    ) -> None:
        """Runs a command in a granted container. If it cannot, `Completed` says why."""
        _options.check(options, _options.Program)
        if self._id.removeprefix("application") + "_" not in container:
            raise ValueError(f"{container!r} is not a container of {self._id}")
        uploads: _files.Uploads = {}
        self._launch(container, _requests.spec(command, options, uploads), uploads)

    def stop(self, container: str, reason: str = "") -> None:
        """Ends a container, or gives back one that was never started."""
        request = pb.StopContainerRequest(container=container, reason=reason)
        self._link.call("Masters/StopContainer", request, pb.StopContainerResponse)

    def progress(self, fraction: float) -> None:
        """Says how far the application has come, from 0 to 1."""
        if not 0 <= fraction <= 1:
            raise ValueError("progress runs from 0 to 1")
        self._progress = fraction
        self._allocate([])

    def finish(self, succeeded: bool = True, diagnostics: str = "") -> None:
        """Gives the verdict. The other containers are ended, and a managed master should exit."""
        status = types_pb2.FINAL_STATUS_SUCCEEDED if succeeded else types_pb2.FINAL_STATUS_FAILED
        request = pb.FinishApplicationRequest(
            application=self._id, status=status, diagnostics=diagnostics
        )
        self._link.call("Masters/FinishApplication", request, pb.FinishApplicationResponse)
        self._link.close()

    def _launch(
        self, container: str, spec: types_pb2.ContainerSpec, uploads: _files.Uploads
    ) -> None:
        if container not in self._tokens:
            return

        def request() -> pb.StartContainerRequest:
            token = self._tokens.get(container)
            return pb.StartContainerRequest(container=container, token=token, spec=spec)

        def call() -> pb.StartContainerResponse:
            return self._link.call("Masters/StartContainer", request, pb.StartContainerResponse)

        try:
            _files.provide(self._link, uploads, call)
        except Refused as refusal:
            if refusal.code != "NOT_FOUND" and container in self._tokens:
                raise

    def _registration(self) -> pb.RegisterMasterRequest:
        return pb.RegisterMasterRequest(application=self._id, containers=list(self._tokens))

    def _allocate(self, asks: list[pb.Ask]) -> None:
        def request() -> pb.AllocateRequest:
            with self._lock:
                now = [self._asks.get(ask.id, pb.Ask(id=ask.id)) for ask in asks]
                return pb.AllocateRequest(application=self._id, asks=now, progress=self._progress)

        try:
            with self._asking:
                self._link.call("Masters/Allocate", request, pb.AllocateResponse)
        except Refused as refusal:
            # The stream is down. It will either ask again when it is back, or report its end.
            if refusal.code != "FAILED_PRECONDITION":
                raise

    def _listen(self, stream: Iterator[pb.MasterEvent]) -> None:
        try:
            for event in stream:
                self._hear(event)
            raise Error(f"{self._id} has ended, or has another master")
        except Exception as error:
            self._events.put(None if self._link.closed.is_set() else error)

    def _hear(self, event: pb.MasterEvent) -> None:
        match event.WhichOneof("kind"):
            case "registered":
                self._rejoin(event.registered)
            case "granted":
                self._take(event.granted)
            case "completed":
                record = json.loads(event.completed)
                if self._tokens.pop(record["container"], None) is not None:
                    succeeded = (record["cause"], record["exit_status"]) == ("exited", 0)
                    self._events.put(Completed(record["container"], succeeded, record))
            case "preempting":
                it = event.preempting
                self._events.put(Preempting(it.container, it.deadline_micros / 1e6, it.reason))
            case "node":
                state = types_pb2.NodeState.Name(event.node.state).removeprefix("NODE_STATE_")
                self._events.put(NodeChanged(event.node.name, state.lower()))

    def _rejoin(self, registered: pb.Registered) -> None:
        """Grants outlive a stream, and asks do not."""
        for grant in registered.containers:
            if grant.token:
                self._take(grant)
        with self._lock:
            asks = list(self._asks.values())
        if asks or self._progress is not None:
            self._allocate(asks)

    def _take(self, grant: pb.Grant) -> None:
        """A grant that nobody wants any more goes straight back."""
        if grant.container in self._tokens:
            self._tokens[grant.container] = grant.token
            return
        with self._lock:
            if ask := self._asks.get(grant.ask):
                ask.count, ask.received = max(ask.count - 1, 0), ask.received + 1
                if not ask.count:
                    del self._asks[grant.ask]
        if not ask:
            self.stop(grant.container, "its master no longer wanted it")
            return
        self._tokens[grant.container] = grant.token
        mem, cpus = grant.resources.memory_bytes, grant.resources.millicpus / 1000
        self._events.put(Granted(grant.container, grant.node, grant.ask, mem, cpus))
