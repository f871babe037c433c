"""Containers and jobs, with their files, output and records."""

import io
import os
import random
import subprocess
import sys
import tarfile

import pytest
import zstandard
from conftest import run

import heddle
from heddle._unpack import unpack


def test_a_container_gets_its_files_and_gives_back_output_results_and_a_record(client, tmp_path):
    (tmp_path / "tree/deep").mkdir(parents=True)
    (tmp_path / "tree/deep/leaf").write_text("leaf ")

    script = "cat tree/deep/leaf note; echo $WORD >&2"
    script += "; mkdir out; cp note out; ln -s note out/link; exit 3"
    files = {"tree": tmp_path / "tree", "note": b"noted"}
    options = {"env": {"WORD": "é"}, "mem": "64M", "cpus": 0.5, "outputs": ["out"], "name": "demo"}
    job = client.run(["sh", "-c", script], files=files, **options)

    assert (job.output(), job.output("stderr").decode()) == (b"leaf noted", "é\n")
    status = job.wait()
    assert (status.state, status.succeeded, status.exit_status) == ("failed", False, 3)
    assert {path.name for path in job.fetch(tmp_path / "got")} == {"note", "link"}
    assert (tmp_path / "got/out/link").read_text() == "noted"
    (record,) = client.application("last").records()
    assert (record["user"], record["job"]["name"]) == ("nobody", "demo")
    assert record["memory"]["limit_bytes"] == 64 << 20


def test_a_map_stages_each_item_and_brings_back_each_result(client, tmp_path):
    contents = {f"-in {size}": random.Random(size).randbytes(size) for size in (0, 9, 300_000)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    command = ["sh", "-c", 'cat "$0" | tee same', "{}"]
    job = client.map(
        command, [tmp_path / name for name in contents], files=["{}"], outputs=["same"]
    )

    printed = {result.index: result.stdout for result in job.results()}
    assert printed == dict(enumerate(contents.values()))
    assert sorted(path.read_bytes() for path in job.fetch(tmp_path / "got")) == sorted(
        contents.values()
    )
    assert (job.wait().succeeded, job.status().progress) == (True, 1)

    flaky = ["sh", "-c", 'test "$HEDDLE_ATTEMPT" -ge {}']
    outcomes = {it.index: it.outcome for it in client.map(flaky, range(1, 4), retries=1).results()}
    assert outcomes == {0: "succeeded", 1: "succeeded", 2: "failed"}


def test_work_lasts_as_long_as_its_client_unless_it_is_detached(client):
    with heddle.Client() as other:
        leased, detached = (other.run(["sleep", "100"], detach=it) for it in (False, True))
        script = "import heddle; print(heddle.Client().run(['sleep', '100']).id)"
        orphan = client.application(run(sys.executable, "-c", script).strip())
        assert orphan.wait().state == "killed"
        assert orphan.records()[0]["cause"] == "application_finished"
        with pytest.raises(TimeoutError):
            leased.wait(timeout=0.05)
    assert client.application(leased.id).status().state == "killed"
    assert client.application(detached.id).status().state == "running"
    assert client.application(detached.id).kill().state == "killed"


def test_mistakes_are_named(client):
    for kind, said, command, options in [
        (TypeError, "no option 'memory'", ["true"], {"memory": "1G"}),
        (TypeError, "list of words", "true", {}),
        (TypeError, "files is a list", ["true"], {"files": "a"}),
        (ValueError, "not a size", ["true"], {"mem": "lots"}),
        (FileNotFoundError, "absent", ["true"], {"files": ["/absent"]}),
        (heddle.Refused, "nowhere", ["true"], {"queue": "nowhere"}),
    ]:
        with pytest.raises(kind, match=said):
            client.run(command, **options)


@pytest.mark.parametrize("names", [["../out"], ["{}/out"], ["link", "link/out"], ["link", "link"]])
def test_a_result_never_lands_outside_its_folder(tmp_path, names):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in names[:-1]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
            archive.addfile(link)
        archive.addfile(tarfile.TarInfo(names[-1].format(tmp_path)))
    with pytest.raises((heddle.Error, FileExistsError)):
        unpack([zstandard.compress(packed.getvalue())], tmp_path / "got", set(), "")
    assert list(tmp_path.rglob("*")) == [tmp_path / "got"]


def test_the_wheel_starts_a_local_cluster_and_finishes_its_futures_at_exit(cluster, installed):
    assert list(installed.glob("lib/*/site-packages/heddle/py.typed"))
    script = "import heddle; heddle.Executor().submit(lambda: print(6 * 7))"
    variables = os.environ | {"HEDDLE_HOME": str(cluster.folder / "fresh")}
    try:
        command = [installed / "bin/python", "-c", script]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
        assert (done.stdout, done.stderr, done.returncode) == ("42\n", "", 0)
    finally:
        run("heddle", "local", "stop", env=variables)
