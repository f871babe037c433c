"""The caller's side of `_runner`: how it is started, and what is sent to it and comes back."""

import importlib.resources
import io
import os
import pickle
import sys
import tarfile
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import cloudpickle

from heddle import _frames, _runner
from heddle._errors import RemoteError
from heddle._files import Upload, Uploads
from heddle.v1 import files_pb2, tasks_pb2

# Larger parts are uploaded. A function is then sent once, however many tasks call it.
_MAX_INLINE = (16 << 10, 1 << 20)
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, ModuleType)

_RUNTIME = ".heddle-runtime"
_SHIPPED = ("__init__", "_errors", "_frames", "_runner", "registry", "worker")
_VERSION = "{}.{}".format(*sys.version_info)
NO_PYTHON = f"the node has no Python {_VERSION} that this user can run"
_RUN = f"""import os, sys; sys.path.insert(0, os.path.abspath("{_RUNTIME}"))
from heddle._runner import main; main()"""
_LAUNCH = f"""
for python; do
    "$python" -Sc 'import sys; sys.exit(sys.hexversion >> 16 != {sys.hexversion >> 16})' \\
        2>/dev/null || continue
    exec "$python" -c "$0"
done
echo "{NO_PYTHON}, and pickled code needs the caller's version. Tried: $*" >&2
exit 127
"""


def command(python: str | os.PathLike[str] | None, code: str = _RUN) -> list[str]:
    """Only the node can tell which interpreter its tenant can run."""
    names = [f"python{_VERSION}", "python3"]
    usual = [sys.executable, *names, *(f"/usr/bin/{name}" for name in names)]
    return ["/bin/sh", "-c", _LAUNCH, code, *([os.fspath(python)] if python else usual)]


def runtime(uploads: Uploads) -> files_pb2.LocalResource:
    """An archive of the worker, which has the same bytes every time."""
    own, theirs = map(importlib.resources.files, ("heddle", "cloudpickle"))
    sources = {f"heddle/{name}.py": own / f"{name}.py" for name in _SHIPPED}
    sources |= {f"cloudpickle/{it.name}": it for it in theirs.iterdir() if it.name.endswith(".py")}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in sorted(sources):
            data, entry = sources[name].read_bytes(), tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return files_pb2.LocalResource(
        name=_RUNTIME.encode(),
        url=Upload.of_bytes(packed.getvalue()).add_to(uploads, "runtime.tar"),
        type=files_pb2.RESOURCE_TYPE_ARCHIVE,
        visibility=files_pb2.VISIBILITY_PRIVATE,
    )


class Call(NamedTuple):
    """A function and its arguments, pickled."""

    function: bytes | Upload
    arguments: bytes | Upload

    def task(self, uploads: Uploads) -> tasks_pb2.Task:
        task = tasks_pb2.Task(
            item=_frames.join(*(b"" if isinstance(it, Upload) else it for it in self))
        )
        for part, name in zip(self, _runner.PARTS, strict=True):
            if isinstance(part, Upload):
                task.local_resources.add(name=name.encode(), url=part.add_to(uploads, name))
        return task


def _pickle(value: object, most: int) -> bytes | Upload:
    data: bytes = cloudpickle.dumps(value)
    return data if len(data) <= most else Upload.of_bytes(data)


def pickle_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> bytes | Upload:
    return _pickle((args, kwargs), _MAX_INLINE[1])


class Functions:
    """Pickles a function again only if something that it refers to may have changed."""

    def __init__(self) -> None:
        self._known = weakref.WeakKeyDictionary[FunctionType, tuple[list[object], bytes | Upload]]()

    def pickle(self, function: Callable[..., object]) -> bytes | Upload:
        if not isinstance(function, FunctionType) or (state := _state(function)) is None:
            return _pickle(function, _MAX_INLINE[0])
        known = self._known.get(function)
        if known is None or list(map(id, known[0])) != list(map(id, state)):
            known = self._known[function] = (state, _pickle(function, _MAX_INLINE[0]))
        return known[1]


def _state(function: FunctionType) -> list[object] | None:
    """All that its pickle depends on, unless some of that can change in place."""
    if function.__dict__ or function.__kwdefaults__:
        return None
    scope = function.__globals__
    state = [scope[name] for name in _names(function.__code__) if name in scope]
    state += function.__defaults__ or ()
    try:
        state += [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:
        return None
    by_value = cloudpickle.list_registry_pickle_by_value()
    for value in state:
        if type(value) not in _IMMUTABLE or (by_value and type(value) is ModuleType):
            return None
    return [function.__code__, *state]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def raised(value: bytes) -> BaseException | None:
    """The exception in a failed task's value, if it has one."""
    if not value.startswith(_runner.RAISED):
        return None
    text, pickled = _frames.split(value.removeprefix(_runner.RAISED))
    remote = RemoteError(f"in the task:\n{text.decode(errors='replace').rstrip()}")
    try:
        error: BaseException = pickle.loads(pickled)
        error.__cause__ = remote
    except Exception:
        return remote
    return error
