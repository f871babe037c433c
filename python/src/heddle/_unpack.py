"""Unpacks an archive of results, which nobody vouches for."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from heddle._errors import Error

# What the system makes of a name that is taken, an empty link, a NUL, or a time out of range.
_IMPOSSIBLE_ENTRY = (FileExistsError, FileNotFoundError, ValueError, OverflowError)


def unpack(pieces: Iterable[bytes], folder: Path, taken: set[Path], apart: str) -> list[Path]:
    """Moves the files into place once all have come, or to `folder/apart` if any is `taken`."""
    try:
        import zstandard
    except ImportError:
        raise Error("results are compressed with zstd: pip install 'heddle[results]'") from None
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryFile(dir=folder) as packed,
        tempfile.TemporaryDirectory(prefix=".heddle-", dir=folder) as stage,
    ):
        packed.writelines(pieces)
        packed.seek(0)
        try:
            plain = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
            with tarfile.open(fileobj=plain, mode="r|") as archive:
                names = {_write(archive, entry, Path(stage)): entry.isdir() for entry in archive}
        except (tarfile.TarError, zstandard.ZstdError, *_IMPOSSIBLE_ENTRY) as error:
            raise Error(f"the archive of results is damaged: {error}") from None
        files = [name for name, is_folder in names.items() if not is_folder]
        prefix = apart if any(folder / name in taken for name in files) else ""
        for name, is_folder in names.items():
            place = _reach(folder, prefix / name)
            if is_folder:
                _make_folder(place)
            else:
                os.replace(stage / name, place)
        return [folder / prefix / name for name in files]


def merge(stage: Path, folder: Path) -> None:
    """Moves nothing until it has seen that nothing is in the way."""
    for source, place in list(_moves(stage, folder)):
        os.replace(source, place)


def _moves(stage: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    for source in stage.iterdir():
        place = folder / source.name
        are_folders = [path.is_dir() and not path.is_symlink() for path in (source, place)]
        if all(are_folders):
            yield from _moves(source, place)
        elif any(are_folders) and os.path.lexists(place):
            raise Error(f"{place} is in the way")
        else:
            yield source, place


def _write(archive: tarfile.TarFile, entry: tarfile.TarInfo, stage: Path) -> PurePosixPath:
    name = PurePosixPath(entry.name)
    if name.is_absolute() or ".." in name.parts or not name.parts:
        raise Error(f"the result {entry.name!r} would land outside the folder")
    place = _reach(stage, name)
    if entry.isdir():
        _make_folder(place)
    elif entry.issym():
        place.symlink_to(entry.linkname)
    elif entry.isreg() and (content := archive.extractfile(entry)):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(place, flags, entry.mode & 0o777), "wb") as file:
            shutil.copyfileobj(content, file)
        os.utime(place, (entry.mtime, entry.mtime))
    else:
        raise Error(f"the result {entry.name!r} is not a file, a folder or a symbolic link")
    return name


def _reach(place: Path, name: PurePosixPath) -> Path:
    for part in name.parts[:-1]:
        place /= part
        _make_folder(place)
    return place / name.name


def _make_folder(place: Path) -> None:
    if place.is_symlink():
        raise Error(f"a result would be written through the link {place.name!r}")
    place.mkdir(exist_ok=True)
