"""Python calls as the tasks of one job."""

import atexit
import concurrent.futures
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar, Unpack

from heddle import _calls, _options, _outcomes, _requests
from heddle._client import Client
from heddle._errors import Error, Unreachable
from heddle._files import Upload, Uploads
from heddle._ledger import Ledger, Ticket
from heddle.v1 import tasks_pb2

_P = ParamSpec("_P")
_T = TypeVar("_T")
_MAX_CANCELLED = 100_000


class Executor(concurrent.futures.Executor):
    """Runs functions in warm containers, at most `max_workers` at once.

    `python` is the interpreter on the nodes. By default it is the first that works there of this
    one and the node's own of the same minor version. docs/reference/python.md lists the
    `options`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        client: Client | None = None,
        python: str | os.PathLike[str] | None = None,
        **options: Unpack[_options.Calls],
    ) -> None:
        _options.check(options, _options.Calls)
        uploads: Uploads = {}
        run: Any = {"name": "python", **options}
        request = _requests.request(_calls.command(python), run, uploads)
        request.spec.local_resources.append(_calls.runtime(uploads))
        request.job.CopyFrom(_requests.job(options, max_workers, worker=True))
        with contextlib.ExitStack() as stack:
            self._client = client or stack.enter_context(Client())
            self.application = self._client._submit(request, uploads, detach=False)
            """Its job, for `heddle why` and the records."""
            self._owned = stack.pop_all()
        self._ledger, self._functions = Ledger(), _calls.Functions()
        self._finished, self._pid = threading.Event(), os.getpid()
        self._receiver = threading.Thread(target=self._receive, name="heddle-results", daemon=True)
        atexit.register(self._at_exit)
        threading.Thread(target=self._send, name="heddle-tasks", daemon=True).start()
        self._receiver.start()

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """Sends a call. It is pickled now, so later changes to its objects do not reach it."""
        return self._submit(self._functions.pickle(fn), args, kwargs)

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[_T]:
        """Sends every call now, and yields the results in order. `chunksize` has no effect."""
        deadline = None if timeout is None else time.monotonic() + timeout
        function = self._functions.pickle(fn)
        tickets = [self._submit(function, args, {}) for args in zip(*iterables, strict=False)]
        tickets.reverse()

        def results() -> Iterator[_T]:
            try:
                while tickets:
                    tickets[-1].exception(deadline and deadline - time.monotonic())
                    yield tickets.pop().result()
            finally:
                self._cancel(tickets)

        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. An interrupt while it waits kills the job."""
        self._ledger.close()
        try:
            if cancel_futures:
                self._cancel(self._ledger.open())
            if wait and threading.current_thread() is not self._receiver:
                self._finished.wait()
        except KeyboardInterrupt:
            self._kill("its client was interrupted")
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self._kill("its client was interrupted")
        self.shutdown()

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.shutdown()

    def _submit(
        self, function: bytes | Upload, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Ticket:
        ticket = Ticket(self._cancel)
        self._ledger.add(ticket, _calls.Call(function, _calls.pickle_arguments(args, kwargs)))
        return ticket

    def _cancel(self, tickets: list[Ticket]) -> None:
        for ticket in self._ledger.take_unsent(tickets):
            ticket._mark_cancelled(owned=True)
        # Cancelling what the scheduler has makes room for a batch that it is holding back.
        asked: dict[int, Ticket] = {}
        for wait in (False, True):
            held = self._ledger.with_scheduler(tickets, wait=wait)
            indexes, asked = sorted(held.keys() - asked.keys(), reverse=True), held
            for start in range(0, len(indexes), _MAX_CANCELLED):
                for index in self._ask_to_cancel(indexes[start : start + _MAX_CANCELLED]):
                    held[index]._mark_cancelled(owned=self._ledger.take(index) is not None)

    def _ask_to_cancel(self, indexes: list[int]) -> Iterable[int]:
        request = tasks_pb2.CancelTasksRequest(target=self.application.id, indexes=indexes)
        with contextlib.suppress(Error):
            answer = tasks_pb2.CancelTasksResponse
            return self._client._link.call("Scheduler/CancelTasks", request, answer).cancelled
        return ()

    def _send(self) -> None:
        """One batch is on its way at a time, and the next gathers meanwhile."""
        try:
            while batch := self._ledger.next_batch():
                self._send_batch(*batch)
                if not batch[1]:
                    return
        except Exception as error:
            self._break(error)

    def _send_batch(self, first: int, calls: list[_calls.Call]) -> None:
        uploads: Uploads = {}
        request = tasks_pb2.AddTasksRequest(
            target=self.application.id,
            first_index=first,
            tasks=[call.task(uploads) for call in calls],
            close=not calls,
        )
        try:
            self._client._add(request, uploads)
        except Unreachable:
            raise
        except Error as error:
            known = self.application._describe()
            # If the job is ending, its end will fail them with a better reason.
            if not (known.diagnostics or known.ended_micros):
                if not calls:
                    raise
                for ticket in self._ledger.reject_batch():
                    ticket.set_exception(error)
        self._ledger.accept_batch()

    def _receive(self) -> None:
        job = self.application
        try:
            for result in job._results():
                if ticket := self._ledger.take(result.end.id.index):
                    _outcomes.settle(job, ticket, result)
            status = job.status()
            why = f"the executor's job {job.id} has ended as {status.state}: {status.reason}"
            _outcomes.abandon(job, self._ledger.take_all(why), why)
        except BaseException as error:
            self._break(error)
        finally:
            self._owned.close()
            atexit.unregister(self._at_exit)
            self._finished.set()

    def _break(self, error: BaseException) -> None:
        for ticket in self._ledger.take_all(str(error) or repr(error)):
            ticket.set_exception(error)
        if isinstance(error, Unreachable):
            self._client._leases.drop(self.application.id)
        else:
            self._kill("its client cannot go on")

    def _kill(self, reason: str) -> None:
        with contextlib.suppress(Error):
            self.application.kill(reason)
