"""Finding a scheduler, and proving who one is."""

import contextlib
import os
import random
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import run, until

import heddle
from heddle import _requests, _settings
from heddle._settings import Host


@pytest.fixture
def bare(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("HEDDLE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HEDDLE_HOME", str(tmp_path / "home"))
    return monkeypatch


def test_an_argument_beats_a_variable_and_that_beats_the_files(bare, tmp_path):
    main = '\ufeffserver = "old:1"\r\n\r\nauthority = "ca.pem"\r\ntoken_file = "token"\r\n'
    (tmp_path / "client.toml").write_text(main)
    (tmp_path / "token").write_text("secret\r\n")
    (tmp_path / "client.toml.d").mkdir()
    (tmp_path / "client.toml.d/1.toml").write_text('server = ["a:1", "[::1]:2"]')

    found = _settings.find(None, tmp_path)
    assert found.addresses == [Host("a", 1), Host("::1", 2)]
    assert (found.authority, found.token) == (tmp_path / "ca.pem", "secret")
    assert "secret" not in repr(found)

    bare.setenv("HEDDLE_SERVER", "b:3, unix:///s")
    bare.setenv("HEDDLE_CERTIFICATE", "/mine.pem")
    assert _settings.find(None, tmp_path) == found
    with pytest.raises(heddle.Error, match="on a socket"):
        _settings.find("/s", tmp_path)
    bare.setenv("HEDDLE_CREDENTIAL", str(tmp_path))
    found = _settings.find(None, None)
    assert found.addresses == [Host("b", 3), Path("/s")]
    assert (found.token, found.key) == (None, Path("/mine.pem"))
    assert _settings.find("/run/a:b", None).addresses == [Path("/run/a:b")]

    (tmp_path / "client.toml").write_text("sever = 1")
    with pytest.raises(heddle.Error, match=r"client\.toml: there is no setting `sever`"):
        _settings.find(None, tmp_path)
    with pytest.raises(heddle.Unreachable, match="No such file"):
        heddle.Client(tmp_path / "absent.sock")


def test_any_text_is_an_address_or_a_size_or_else_an_error():
    draw = random.Random(1)
    pieces = ["unix:", ":", "/", "[", "]", "::1", "a", ".", "80", "99999", "é", "M", "iB", " ", "0"]
    accepted = 0
    for _ in range(5000):
        text = "".join(draw.choices(pieces, k=draw.randrange(5)))
        with contextlib.suppress(heddle.Error):
            address = _settings.address(text)
            assert _settings.address(str(address)) == address
            accepted += isinstance(address, Host)
        with contextlib.suppress(ValueError):
            assert _requests.size(text) > 0
    assert accepted
    assert [_requests.size(it) for it in (5, "2k", "1.5 GiB")] == [5, 2048, 3 << 29]


def test_tls_takes_a_token_or_a_certificate_and_finds_the_scheduler_that_answers(
    cluster, bare, shared
):
    with socket.socket() as dead, socket.socket() as spare:
        for port in (dead, spare):
            port.bind(("127.0.0.1", 0))
        nobody, live = (f"127.0.0.1:{port.getsockname()[1]}" for port in (dead, spare))
        spare.close()
        shared.chmod(0o755)
        config, way_in = shared / "scheduler.toml", shared / "scheduler.sock"
        places = ("--config", config, "--state-dir", shared / "state", "--socket", way_in)
        run("heddle", "init", "--no-start", "--listen", live, *places)
        scheduler = subprocess.Popen(["heddle", "scheduler", "--config", config])
        try:
            until(way_in.exists)
            for user, flags in [("nobody", []), ("daemon", ["--certificate"])]:
                admin = ("heddle", "--server", way_in)
                run(*admin, "credential", user, "--output-dir", shared / user, *flags)
                with heddle.Client([nobody, live], credential=shared / user) as client:
                    session = client.session()
                assert user in run(*admin, "status", session.id)

            bare.setenv("HEDDLE_CREDENTIAL", str(shared / "nobody"))
            bare.setenv("HEDDLE_TOKEN", "CAES")
            with heddle.Client() as client:
                with pytest.raises(heddle.Refused) as caught:
                    client.session()
                assert caught.value.code == "UNAUTHENTICATED"

            other = shared / "other.pem"
            make = [
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "ed25519",
                "-nodes",
                "-subj",
                "/CN=other",
                "-keyout",
            ]
            run(*make, shared / "other.key", "-out", other)
            bare.setenv("HEDDLE_AUTHORITY", str(other))
            with pytest.raises(heddle.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
                heddle.Client()
        finally:
            scheduler.terminate()
            scheduler.wait()
