"""Calls to the scheduler that outlast a broken connection, a restart and a failover."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from heddle import _settings
from heddle._dial import dial
from heddle._errors import Error, Refused, Unreachable
from heddle._local import LocalCluster

# How long to keep calling a scheduler that has never answered us, and one that has.
_PATIENCE_AT_FIRST = 10.0
_PATIENCE_MIDWAY = 600.0
_PAUSES = (0.05, 1.0)
_BREAKS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNKNOWN)

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)
_Metadata = tuple[tuple[str, str], ...]


class Link:
    """Every call must be safe to repeat. A method is named as in `Scheduler/Submit`."""

    def __init__(self, destination: _settings.Destination, local: LocalCluster | None) -> None:
        self.destination, self.local = destination, local
        self.closed = threading.Event()
        token = destination.token
        self._metadata: _Metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._turn = 0
        self._answered = False

    @classmethod
    def open(
        cls, server: _settings.Servers | None, credential: str | os.PathLike[str] | None
    ) -> "Link":
        """Fails at once if none of the addresses answers."""
        if destination := _settings.find(server, credential):
            link = cls(destination, None)
        else:
            local = LocalCluster()
            link = cls(_settings.Destination([local.socket]), local)
        link._connect()
        return link

    def twin(self) -> "Link":
        """One to the same cluster, which can be closed by itself."""
        return Link(self.destination, self.local)

    def close(self) -> None:
        """Calls that are under way fail."""
        self.closed.set()
        with self._lock:
            channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def default_user(self) -> str:
        """Empty stands for the caller, but no work runs as root. Over TLS the credential says."""
        if os.geteuid() != 0 or not isinstance(self._address(), Path):
            return ""
        sudoer = os.environ.get("SUDO_USER", "")
        return "nobody" if sudoer in ("", "root") else sudoer

    def call(
        self,
        method: str,
        request: Message | Callable[[], Message],
        answer: type[_M],
        deadline: float | None = None,
    ) -> _M:
        """A request that is a function is made anew for each try."""

        def once(channel: grpc.Channel) -> Iterator[_M]:
            rpc = channel.unary_unary(f"/heddle.v1.{method}", _serialize, answer.FromString)
            sent = request if isinstance(request, Message) else request()
            yield rpc(sent, _left(deadline), self._metadata)

        (response,) = self._persist(once, deadline)
        return response

    def send(self, method: str, requests: Callable[[], Iterator[Message]]) -> None:
        def once(channel: grpc.Channel) -> Iterator[object]:
            rpc = channel.stream_unary(f"/heddle.v1.{method}", _serialize, bytes)
            yield rpc(requests(), None, self._metadata)

        list(self._persist(once, None))

    def stream(
        self,
        method: str,
        request: Callable[[], Message],
        answer: type[_M],
        deadline: float | None = None,
    ) -> Generator[_M, None, None]:
        """After a break, `request` is asked where to resume."""

        def once(channel: grpc.Channel) -> Iterator[_M]:
            rpc = channel.unary_stream(f"/heddle.v1.{method}", _serialize, answer.FromString)
            answers = rpc(request(), _left(deadline), self._metadata)
            try:
                yield from answers
            finally:
                answers.cancel()

        return self._persist(once, deadline)

    def _persist(
        self, once: Callable[[grpc.Channel], Iterator[_T]], deadline: float | None
    ) -> Generator[_T, None, None]:
        broken_since = None
        while True:
            channel = None
            try:
                channel = self._connect()
                for answer in once(channel):
                    self._answered, broken_since = True, None
                    yield answer
                return
            except Unreachable as error:
                trouble = error
            except grpc.RpcError as error:
                trouble = self._judge(error, channel)
            except ValueError:
                # That is how gRPC refuses a channel that has just been closed.
                self._check_open()
                raise
            self._check_open()
            now = time.monotonic()
            broken_since = broken_since or now
            if deadline is not None and now >= deadline:
                raise TimeoutError(str(trouble))
            if now - broken_since > (_PATIENCE_MIDWAY if self._answered else _PATIENCE_AT_FIRST):
                raise trouble
            self.closed.wait(min(_PAUSES[0] + (now - broken_since) / 10, _PAUSES[1]))
            if self.local and not self.closed.is_set():
                self.local.revive()

    def _judge(self, error: grpc.RpcError, channel: grpc.Channel | None) -> Unreachable:
        """Raises unless it is the connection that failed."""
        code, words = error.code(), error.details() or error.code().name
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            raise TimeoutError from None
        if code not in _BREAKS and not (code == grpc.StatusCode.INTERNAL and "RST_STREAM" in words):
            self._answered = True
            raise Refused(words, code.name) from None
        with self._lock:
            trouble = Unreachable(f"lost the scheduler at {self._address()}: {words}")
            # Of several calls that break together, only the first moves on.
            if self._channel is channel:
                self._channel = None
                self._turn += 1
        return trouble

    def _connect(self) -> grpc.Channel:
        with self._lock:
            self._check_open()
            reasons: list[str] = []
            while self._channel is None:
                try:
                    self._channel = dial(self._address(), self.destination)
                except OSError as error:
                    reasons.append(f"{self._address()}: {error.strerror or error}")
                    self._turn += 1
                    if len(reasons) == len(self.destination.addresses):
                        raise Unreachable(f"no scheduler answers at {'; '.join(reasons)}") from None
            return self._channel

    def _check_open(self) -> None:
        if self.closed.is_set():
            raise Error("the connection to the scheduler has been closed") from None

    def _address(self) -> _settings.Address:
        addresses = self.destination.addresses
        return addresses[self._turn % len(addresses)]


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.0)
