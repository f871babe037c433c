"""A worker for `heddle map --worker`. It needs only the standard library.

from heddle import worker

worker.serve(lambda task: str(int(task.item) ** 2))
"""

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from heddle import _frames, registry
from heddle._errors import Error

__all__ = ["MAX_VALUE", "Failure", "Task", "progress", "serve"]

MAX_VALUE = 2 << 20
"""The most bytes that a task can return."""


class Task(NamedTuple):
    """What a worker is asked to do."""

    item: bytes
    job: str
    vertex: str
    position: int
    """Its index in its vertex, from 0."""
    attempt: int
    """Which try this is, from 1."""
    files: list[str]
    """The paths of the files that were added for it or its job."""
    secrets: list[str]
    """The paths of its job's secrets."""
    tasks: int
    """In a DAG, how many tasks its vertex has. Otherwise 0."""
    inputs: str
    """The folder with one for each vertex that sends it data. Empty if none does."""
    outputs: str
    """The folder with one for each vertex that it sends data to. Empty if there is none."""
    partitions: dict[str, int]
    """How many files each scatter-gather edge takes, by its consumers' vertex."""


class Failure(Exception):
    """Fails a task with a value, and with no traceback."""

    def __init__(self, value: bytes | str = b"") -> None:
        super().__init__(value)
        self.value = value


_Handler = Callable[[Task], bytes | str | None]

# Where to report, while a task is in hand. Any of the task's threads may.
_answers: BinaryIO | None = None
_lock = threading.Lock()


def progress(fraction: float | None = None) -> None:
    """Says that the task in hand is alive, and perhaps how far it has come, from 0 to 1.

    In a DAG, a task that says nothing for its vertex's `silence` fails.
    """
    if fraction is not None and not 0 <= fraction <= 1:
        raise ValueError(f"{fraction!r} is not between 0 and 1")
    fields = () if fraction is None else (b"fraction", b"%.6f" % fraction)
    with _lock:
        if _answers is not None:
            _frames.write(_answers, b"progress", *fields)


def _report_to(answers: BinaryIO | None) -> None:
    global _answers
    with _lock:
        _answers = answers


def serve(handle: _Handler) -> None:
    """Calls `handle` for task after task, and returns when the worker should exit.

    What `handle` returns is the task's value. If it raises, the task fails and the container ends.
    """
    if os.environ.pop("HEDDLE_WORKER", None) != "1":
        raise Error("this program is a worker: start it with `heddle map --worker`")
    with open(3, "rb") as tasks, open(4, "wb") as answers:
        for pipe in (tasks, answers):
            os.set_inheritable(pipe.fileno(), False)
        _converse(handle, tasks, answers)


def _converse(handle: _Handler, tasks: BinaryIO, answers: BinaryIO) -> None:
    pid = os.getpid()
    _flush()
    _frames.write(answers, b"ready", b"version", b"1")
    while (frame := _frames.read(tasks)) and frame[0] == b"task":
        before = (registry._puts, len(sys.modules))
        _report_to(answers)
        ok, value = _attempt(handle, _begin(frame[1]))
        _flush()
        if os.getpid() != pid:
            # The task forked, and its child must not answer too.
            os._exit(0 if ok else 1)
        _report_to(None)
        # An import is kept on purpose as well.
        cached = before != (registry._puts, len(sys.modules))
        _frames.write(
            answers, b"done", b"ok", b"%d" % ok, b"value", value, b"cached", b"%d" % cached
        )


def _begin(pairs: list[tuple[bytes, bytes]]) -> Task:
    fields = dict(pairs)
    registry._expire(fields[b"changed"].decode())
    edges = (value.decode().partition("=") for name, value in pairs if name == b"partitions")
    return Task(
        item=fields[b"item"],
        job=fields[b"job"].decode(),
        vertex=fields[b"vertex"].decode(),
        position=int(fields[b"index"]),
        attempt=int(fields[b"attempt"]),
        files=[os.fsdecode(path) for name, path in pairs if name == b"file"],
        secrets=[os.fsdecode(path) for name, path in pairs if name == b"secret"],
        tasks=int(fields.get(b"count", 0)),
        inputs=os.fsdecode(fields.get(b"inputs", b"")),
        outputs=os.fsdecode(fields.get(b"outputs", b"")),
        partitions={vertex: int(count) for vertex, _, count in edges},
    )


def _attempt(handle: _Handler, task: Task) -> tuple[bool, bytes]:
    try:
        try:
            return True, _encode(handle(task))
        except Failure as failure:
            return False, _encode(failure.value)
    except Exception:
        traceback.print_exc()
        return False, b""


def _encode(value: object) -> bytes:
    if value is None:
        return b""
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    if not isinstance(value, bytes):
        raise TypeError(f"a task returns bytes, str or None, and not {type(value).__name__}")
    if len(value) > MAX_VALUE:
        raise Error(f"the task returned {len(value):,} bytes, and the limit is 2 MiB")
    return value


def _flush() -> None:
    # The task may have replaced or closed them.
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
