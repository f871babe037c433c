"""Files on their way in. Those from here reach the scheduler by content, if it lacks them."""

import contextlib
import hashlib
import io
import os
import re
import tarfile
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Protocol, TypeVar
from urllib.parse import quote, unquote, urlsplit

from heddle._errors import Error
from heddle._link import Link
from heddle.v1 import files_pb2, scheduler_pb2

Source = str | os.PathLike[str] | bytes
"""A path here, a URL for the node to fetch, or the content itself."""

_PIECE = 256 << 10
# An upload may expire, or be pushed out by the next, before the call that names it.
_ROUNDS = 3
# Every entry's time, so that equal trees make equal archives: 2000-01-01, as the CLI has it.
_MODIFIED = 946_684_800


class Upload:
    def __init__(self, reopen: Callable[[], IO[bytes]]) -> None:
        self._reopen = reopen
        digest, self.size = hashlib.sha256(), 0
        for piece in self._pieces():
            digest.update(piece)
            self.size += len(piece)
        self.sha256 = digest.hexdigest()

    @classmethod
    def of_bytes(cls, data: bytes) -> "Upload":
        return cls(lambda: io.BytesIO(data))

    @classmethod
    def of_file(cls, path: Path) -> "Upload":
        return cls(lambda: path.open("rb"))

    @classmethod
    def of_directory(cls, path: Path) -> "Upload":
        with contextlib.ExitStack() as stack:
            packed = stack.enter_context(tempfile.TemporaryFile())
            with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for entry in sorted(path.iterdir()):
                    archive.add(entry, entry.name, filter=_plain)
            packed.flush()
            upload = cls.of_file(Path(f"/proc/self/fd/{packed.fileno()}"))
            weakref.finalize(upload, stack.pop_all().close)
        return upload

    def add_to(self, uploads: "Uploads", name: str) -> str:
        """Returns its URL. The node knows an archive's format by `name`."""
        uploads[self.sha256] = self
        return f"upload:///{self.sha256}/{quote(os.fsencode(name), safe='')}"

    def send(self, link: Link) -> None:
        def requests() -> Iterator[scheduler_pb2.UploadRequest]:
            header = scheduler_pb2.UploadHeader(sha256=self.sha256, size_bytes=self.size)
            yield scheduler_pb2.UploadRequest(header=header)
            # The scheduler refuses what is cut short or has changed.
            with contextlib.suppress(OSError):
                for piece in self._pieces():
                    yield scheduler_pb2.UploadRequest(chunk=files_pb2.Chunk(data=piece))

        link.send("Scheduler/Upload", requests)

    def _pieces(self) -> Iterator[bytes]:
        with self._reopen() as file:
            while piece := file.read(_PIECE):
                yield piece


Uploads = dict[str, Upload]


def _plain(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode, entry.mtime = entry.mode & 0o777, _MODIFIED
    return None if entry.isdev() else entry


def is_url(source: Source) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+]*://", source) is not None


def own_name(source: Source) -> str:
    if isinstance(source, bytes):
        raise TypeError("content needs a name: give it in a dict, as in {'name': content}")
    if is_url(source):
        name = unquote(urlsplit(str(source)).path.rstrip("/").rpartition("/")[2])
    else:
        name = os.path.basename(os.path.abspath(source))
    if not name:
        raise ValueError(f"{source} ends in no name: give it one, as in {{'name': source}}")
    return name


def resource(name: str, source: Source, unpack: bool, uploads: Uploads) -> files_pb2.LocalResource:
    if isinstance(source, bytes):
        url = Upload.of_bytes(source).add_to(uploads, name)
    elif is_url(source):
        url = str(source)
    elif (path := Path(source).absolute()).is_dir():
        url, unpack = Upload.of_directory(path).add_to(uploads, "directory.tar"), True
    elif path.exists() and not path.is_file():
        raise ValueError(f"{source} is neither a file nor a directory")
    else:
        url = Upload.of_file(path).add_to(uploads, path.name)
    kind = files_pb2.RESOURCE_TYPE_ARCHIVE if unpack else files_pb2.RESOURCE_TYPE_FILE
    return files_pb2.LocalResource(name=os.fsencode(name), url=url, type=kind)


class _Answer(Protocol):
    @property
    def missing_uploads(self) -> Sequence[str]: ...


_A = TypeVar("_A", bound=_Answer)


def provide(link: Link, uploads: Uploads, call: Callable[[], _A]) -> _A:
    """Makes a call that names uploads. It comes first, since the scheduler often has them all."""
    for rounds_left in reversed(range(_ROUNDS)):
        answer = call()
        if not answer.missing_uploads:
            return answer
        for sha256 in set(answer.missing_uploads) if rounds_left else ():
            if sha256 not in uploads:
                raise Error(f"you have no upload {sha256}")
            uploads[sha256].send(link)
    raise Error("the scheduler does not keep all of these uploads at once: its quota is too small")
