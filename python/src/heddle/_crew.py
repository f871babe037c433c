"""A number of containers that all run one program, kept up through the master protocol."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any

from heddle import _options, _requests
from heddle._client import Client
from heddle._errors import Error, Record
from heddle._events import Completed, Event, Granted, Preempting
from heddle._files import Uploads
from heddle._master import Master

# So many in a row that end before they have joined show that the program cannot start.
_MAX_FALSE_STARTS = 3
_BLAMELESS = ("preempted", "node_lost", "disks_failed", "released")
_MAX_QUOTED = 2000


class Crew:
    """No method but `close` waits: one thread makes every call, and tells `hear` what happens.

    It never chooses whom to dismiss, so lowering `size` only withdraws what is yet to be granted.
    """

    def __init__(
        self,
        client: Client,
        command: _options.Command,
        options: _options.Run,
        hear: Callable[[Completed | Preempting | Error], None],
    ) -> None:
        self._uploads: Uploads = {}
        self._spec = _requests.spec(command, options, self._uploads)
        self._shape, self._hear = _only(options, _options.Ask), hear
        self._lock = threading.Lock()
        self._size = self._false_starts = 0
        # Each container that counts towards the size, and whether it has joined.
        self._members: dict[str, bool] = {}
        self.failure: Error | None = None
        """Why no more containers are being started."""
        # The open ask, and how many grants it is still owed.
        self._ask = self._owed = 0
        self._chores = queue.SimpleQueue[Callable[[], None] | None]()
        self.application = client.submit_master(**_only(options, _options.Owner))
        try:
            self._master = Master(self.application)
        except BaseException:
            self.application.kill("its master could not register")
            raise
        for work in (self._listen, self._steer):
            threading.Thread(target=work, name="heddle-crew", daemon=True).start()

    @property
    def size(self) -> int:
        return self._size

    def members(self) -> list[str]:
        """Oldest first."""
        with self._lock:
            return list(self._members)

    def resize(self, size: int) -> None:
        """It also tries again after a `failure`."""
        with self._lock:
            self._size, self._false_starts, self.failure = size, 0, None
        self._chores.put(lambda: None)

    def confirm(self, container: str) -> None:
        """Notes that a container's program has come up."""
        with self._lock:
            if container in self._members:
                self._members[container], self._false_starts = True, 0

    def dismiss(self, containers: Iterable[str], reason: str) -> None:
        with self._lock:
            leaving = [it for it in containers if self._members.pop(it, None) is not None]

        def stop() -> None:
            for container in leaving:
                self._master.stop(container, reason)

        self._chores.put(stop)

    def close(self) -> None:
        """Returns once every container has ended."""
        self._chores.put(None)
        # If it has been killed, there is no verdict to give.
        with contextlib.suppress(Error), self._master:
            self._master.finish(self.failure is None, str(self.failure or "")[:1000])
        with contextlib.suppress(Error):
            self.application.wait()

    def _listen(self) -> None:
        try:
            for event in self._master.events():
                self._chores.put(functools.partial(self._handle, event))
        except Error as error:
            self._fail(error)

    def _steer(self) -> None:
        while chore := self._chores.get():
            try:
                chore()
                self._ask_for_the_rest()
            except Error as error:
                self._fail(error)

    def _ask_for_the_rest(self) -> None:
        with self._lock:
            wanted = 0 if self.failure else max(self._size - len(self._members), 0)
        if wanted == self._owed:
            return
        if self._owed:
            self._master.withdraw(self._ask)
            self._owed = 0
        if wanted:
            self._ask, self._owed = self._master.ask(wanted, **self._shape), wanted

    def _handle(self, event: Event) -> None:
        match event:
            case Granted(container, ask=ask):
                self._owed = max(self._owed - (ask == self._ask), 0)
                self._start(container)
            case Completed(container, record=record):
                self._hear(event)
                self._count_out(container, record)
            case Preempting():
                self._hear(event)

    def _start(self, container: str) -> None:
        with self._lock:
            if is_wanted := not self.failure and len(self._members) < self._size:
                self._members[container] = False
        if not is_wanted:
            return self._master.stop(container, "it is no longer wanted")
        try:
            self._master._launch(container, self._spec, self._uploads)
        except Error:
            self.dismiss([container], "it could not be started")
            raise

    def _count_out(self, container: str, record: Record) -> None:
        with self._lock:
            had_joined = self._members.pop(container, True)
            self._false_starts += not had_joined and record["cause"] not in _BLAMELESS
            if had_joined or self._false_starts < _MAX_FALSE_STARTS:
                return
        how = f"{record['cause']}, status {record['exit_status']}"
        last_words = record["rule"] or ""
        with contextlib.suppress(Error):
            stderr = self.application.output("stderr", container=container)
            last_words += "\n" + stderr[-_MAX_QUOTED:].decode(errors="replace")
        raise Error(
            f"{_MAX_FALSE_STARTS} workers in a row ended before they joined. "
            f"The last was {container} ({how}): {last_words}".strip()
        )

    def _fail(self, error: Error) -> None:
        with self._lock:
            if self.failure or self._master._link.closed.is_set():
                return
            self.failure = error
        self._chores.put(lambda: None)
        self._hear(error)


def _only(options: _options.Run, kind: type) -> Any:
    return {key: value for key, value in options.items() if key in kind.__annotations__}
