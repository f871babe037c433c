"""Shows the scheduler that a client is still there."""

import contextlib
import itertools
import threading
import time

from heddle._errors import Error, Refused
from heddle._link import Link
from heddle.v1 import scheduler_pb2 as pb

# Every so many rounds it looks for applications that have ended, and local nodes that have died.
_LOOK_EVERY = 4
_TIME_TO_KILL = 5.0


class Leases:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()
        self._held: set[str] = set()
        self._period = 0.0
        self._is_renewing = False

    def hold(self, application: str, seconds: float) -> None:
        with self._lock:
            self._held.add(application)
            self._period = seconds / 4
            if not self._is_renewing:
                threading.Thread(target=self._keep, name="heddle-leases", daemon=True).start()
                self._is_renewing = True

    def drop(self, application: str) -> None:
        with self._lock:
            self._held.discard(application)

    def give_up(self) -> None:
        """Kills what is still held. If that fails, its lease runs out."""
        with self._lock:
            held, self._held = self._held, set()
        deadline = time.monotonic() + _TIME_TO_KILL
        for application in held:
            request = pb.KillRequest(target=application, reason="its client was closed")
            with contextlib.suppress(Error, TimeoutError):
                self._link.call("Scheduler/Kill", request, pb.KillResponse, deadline)

    def _keep(self) -> None:
        for turn in itertools.count(1):
            is_closed = self._link.closed.wait(self._period)
            with self._lock:
                held = list(self._held)
                if is_closed or not held:
                    self._is_renewing = False
                    return
            looks = turn % _LOOK_EVERY == 0
            for application in held:
                # Whoever waits for the application meets the same trouble, and reports it.
                with contextlib.suppress(Error):
                    self._renew(application, looks)
            if looks and self._link.local:
                with contextlib.suppress(Error):
                    self._link.local.revive()

    def _renew(self, target: str, looks: bool) -> None:
        call = self._link.call
        try:
            call("Scheduler/RenewLease", pb.RenewLeaseRequest(target=target), pb.RenewLeaseResponse)
        except Refused as refusal:
            if refusal.code == "NOT_FOUND":
                self.drop(target)
            return
        if looks:
            known = call("Scheduler/Explain", pb.ExplainRequest(target=target), pb.ExplainResponse)
            if known.application.ended_micros:
                self.drop(target)
