"""The worker of an `Executor`. It travels with the job, and so does cloudpickle."""

import os
import pickle
import sys
import traceback
from typing import Any

import cloudpickle

from heddle import _frames, worker
from heddle._errors import Error

# An item's two fields. One that is empty is in the task's file of this name.
PARTS = (".heddle-function", ".heddle-arguments")
# Begins the value of a task that raised, as no pickle does.
RAISED = b"!"
_MAX_TRACEBACK = 64 << 10


def main() -> None:
    # Neither the files nor the imports of a task depend on where the last one went.
    home = os.getcwd()
    sys.path[:] = [entry or home for entry in sys.path]

    def handle(task: worker.Task) -> bytes:
        try:
            os.chdir(home)
            return _call(task.item)
        except BaseException as error:
            raise worker.Failure(_describe(error)) from None

    worker.serve(handle)


def _call(item: bytes) -> bytes:
    function, (args, kwargs) = map(_load, _frames.split(item), PARTS)
    value: bytes = cloudpickle.dumps(function(*args, **kwargs))
    if len(value) > worker.MAX_VALUE:
        raise Error(
            f"the result is {len(value):,} bytes when pickled, and the limit is 2 MiB: "
            "write it to shared storage, and return where it is"
        )
    return value


def _load(data: bytes, name: str) -> Any:
    try:
        if data:
            return pickle.loads(data)
        with open(name, "rb") as file:
            return pickle.load(file)
    except ModuleNotFoundError as error:
        error.add_note(
            f"{sys.executable} on the node lacks it: name its source in the Executor's `files`, "
            "or choose another `python`"
        )
        raise


def _describe(error: BaseException) -> bytes:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    shown = text.encode(errors="backslashreplace")
    if len(shown) > _MAX_TRACEBACK:
        shown = shown[: _MAX_TRACEBACK // 2] + b"\n[...]\n" + shown[-_MAX_TRACEBACK // 2 :]
    try:
        pickled = cloudpickle.dumps(error)
    except Exception:
        pickled = b""
    fits = len(pickled) <= worker.MAX_VALUE - 2 * _MAX_TRACEBACK
    return RAISED + _frames.join(shown, pickled if fits else b"")
