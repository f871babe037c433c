"""Seeded damage to what the package decodes. Its frames are in test_worker.py."""

import contextlib
import io
import random
import tarfile

import pytest
import zstandard

import heddle
from heddle import _settings
from heddle._unpack import unpack

AWKWARD = [b"\0", b"\n", b"\xff\xff\xff\xff", b"9" * 30, b"-", b"../", b"/", b"[" * 2000, b"nan"]


def damaged(seed, times):
    """Bytes are overwritten, so that what follows them keeps its place."""
    draw = random.Random(1)
    places = [at for at, byte in enumerate(seed) if byte]
    for _ in range(times):
        data = bytearray(seed)
        for at in draw.choices(places, k=draw.randrange(1, 4)):
            new = draw.choice([draw.choice(AWKWARD), draw.randbytes(1)])
            data[at : at + len(new)] = new
        yield data


def test_damaged_results_are_an_error_or_stay_in_their_folder(tmp_path):
    seed = io.BytesIO()
    with tarfile.open(fileobj=seed, mode="w") as archive:
        link, file = tarfile.TarInfo("a/b"), tarfile.TarInfo("a/c/d")
        link.type, link.linkname, file.mtime = tarfile.SYMTYPE, "../..", 1234.5
        archive.addfile(link)
        archive.addfile(file, io.BytesIO())

    taken = 0
    for number, data in enumerate(damaged(seed.getvalue(), 300)):
        for at in range(0, 2048, 512):
            if data[at + 257 :].startswith(b"ustar"):
                checksum = tarfile.calc_chksums(data[at : at + 512])[0]
                data[at + 148 : at + 156] = b"%06o\0 " % checksum
        folder = tmp_path / str(number) / "a" / "results"
        with contextlib.suppress(heddle.Error):
            files = unpack([zstandard.compress(data)], folder, set(), "")
            assert all(it.parent.resolve().is_relative_to(folder) for it in files)
            taken += 1
        assert [*folder.parent.parent.glob("*"), *folder.parent.glob("*")] == [
            folder.parent,
            folder,
        ]
    assert 0 < taken < 300


@pytest.mark.parametrize("fields", [{"name": "a"}, {"type": tarfile.SYMTYPE}, {"mtime": 1e30}])
def test_an_entry_that_cannot_be_made_is_damage(tmp_path, fields):
    packed, entry = io.BytesIO(), tarfile.TarInfo("b")
    for name, value in fields.items():
        setattr(entry, name, value)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a"))
        archive.addfile(entry)
    with pytest.raises(heddle.Error, match="damaged"):
        unpack([zstandard.compress(packed.getvalue())], tmp_path, set(), "")


def test_damaged_settings_are_an_error_or_name_addresses_that_read_back(tmp_path):
    seed = b'server = ["head:8030", "[::1]:1"]\nauthority = "a.pem"\ntoken_file = "token"\n'
    (tmp_path / "token").write_text("a.b")
    taken = 0
    for data in damaged(seed, 1000):
        (tmp_path / "client.toml").write_bytes(data)
        with contextlib.suppress(heddle.Error):
            for address in _settings.find(None, tmp_path).addresses:
                assert _settings.address(str(address)) == address
            taken += 1
    assert 0 < taken < 1000
