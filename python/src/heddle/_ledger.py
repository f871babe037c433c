"""Where each of an executor's futures is: waiting here, on its way, or with the scheduler.

Whoever takes a future out of the ledger settles it, and does so outside the lock.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from heddle._batches import BATCH_BYTES, BATCH_TASKS
from heddle._calls import Call
from heddle._files import Upload


class Ticket(Future[Any]):
    """A future that says that it is cancelled only if its task will never start."""

    def __init__(self, cancel: Callable[[list["Ticket"]], None]) -> None:
        super().__init__()
        self._ask_to_cancel = cancel
        self._index: int | None = None

    def cancel(self) -> bool:
        if not self.done():
            self._ask_to_cancel([self])
        return self.cancelled()

    def _mark_cancelled(self, *, owned: bool) -> None:
        super().cancel()
        if owned:
            # Only this wakes `wait` and `as_completed`.
            self.set_running_or_notify_cancel()


class Ledger:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._unsent: OrderedDict[Ticket, Call] = OrderedDict()
        self._sent: dict[int, Ticket] = {}
        # The scheduler has the tasks below the first index. Up to the second, they are on the way.
        self._accepted = self._next = 0
        self._is_closed = False
        self._broken: str | None = None

    def add(self, ticket: Ticket, call: Call) -> None:
        with self._changed:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._broken:
                raise BrokenExecutor(self._broken)
            self._unsent[ticket] = call
            if len(self._unsent) == 1:
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def next_batch(self) -> tuple[int, list[Call]] | None:
        """Waits for a call, and takes those that have gathered. The last batch is empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._unsent or self._is_closed or self._broken)
            if self._broken:
                return None
            calls: list[Call] = []
            size = 0
            while self._unsent and len(calls) < BATCH_TASKS and size < BATCH_BYTES:
                ticket, call = next(iter(self._unsent.items()))
                # Large arguments go alone, so that no other call waits for them or fails with them.
                is_large = isinstance(call.arguments, Upload)
                if is_large and calls:
                    break
                size += (
                    BATCH_BYTES
                    if is_large
                    else sum(len(it) for it in call if isinstance(it, bytes))
                )
                calls.append(self._unsent.pop(ticket))
                ticket._index, self._sent[self._next] = self._next, ticket
                self._next += 1
            return self._accepted, calls

    def accept_batch(self) -> None:
        with self._changed:
            self._accepted = self._next
            self._changed.notify_all()

    def reject_batch(self) -> list[Ticket]:
        with self._changed:
            tickets = [self._sent.pop(index, None) for index in range(self._accepted, self._next)]
            self._next = self._accepted
            self._changed.notify_all()
        return [ticket for ticket in tickets if ticket]

    def take(self, index: int) -> Ticket | None:
        with self._changed:
            return self._sent.pop(index, None)

    def take_unsent(self, tickets: Iterable[Ticket]) -> list[Ticket]:
        with self._changed:
            return [ticket for ticket in tickets if self._unsent.pop(ticket, None)]

    def take_all(self, why: str) -> list[Ticket]:
        """Nothing can be added afterwards."""
        with self._changed:
            tickets = [*self._sent.values(), *self._unsent]
            self._sent.clear()
            self._unsent.clear()
            self._broken = self._broken or why
            self._changed.notify_all()
        return tickets

    def open(self) -> list[Ticket]:
        with self._changed:
            return [*self._sent.values(), *self._unsent]

    def with_scheduler(self, tickets: list[Ticket], *, wait: bool) -> dict[int, Ticket]:
        """Those that it has accepted and not answered. `wait` is for any that are on their way."""

        def sent() -> dict[int, Ticket]:
            indexed = ((ticket._index, ticket) for ticket in tickets if ticket._index is not None)
            return {index: ticket for index, ticket in indexed if self._sent.get(index) is ticket}

        with self._changed:
            while wait and max(sent(), default=-1) >= self._accepted:
                self._changed.wait()
            return {index: ticket for index, ticket in sent().items() if index < self._accepted}
