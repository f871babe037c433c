"""The Spark example, with the real Spark."""

import contextlib
import http.client
import json
import re
import shutil
from pathlib import Path

import psutil
import pytest
from conftest import CHECKOUT, run, until

PATIENCE = 400
# After the example's own query, a shuffle whose readers hold still until they are let go.
HELD_SHUFFLE = """
import os, pathlib, time

def hold(rows):
    shared = pathlib.Path({shared!r})
    (shared / os.environ["CONTAINER_ID"]).touch()
    while not (shared / "go").exists():
        time.sleep(0.05)
    return [sum(row.id for row in rows)]

print(sum(spark.range(0, 1000, 1, 4).repartition(2).rdd.mapPartitions(hold).collect()))
"""


@pytest.fixture
def example(cluster, installed, shared, tmp_path):
    """The example's job file, after the steps that it lists."""
    if not (submit := shutil.which("spark-submit")) or not shutil.which("java"):
        pytest.skip("it needs Java, and the `bin` folder of pyspark on PATH")
    archive, folder = cluster.folder / "spark.tar", tmp_path / "example"
    run("tar", "cf", archive, "-C", Path(submit).parents[1], "bin", "jars", "python")
    archive.chmod(0o644)
    shutil.copytree(CHECKOUT / "configs/examples/spark", folder)
    (folder / "libs").symlink_to(*installed.glob("lib/*/site-packages"))
    job = folder / "spark.toml"
    job.write_text(job.read_text().replace("file:///srv/spark.tar", archive.as_uri()))
    with (folder / "query.py").open("a") as query:
        query.write(HELD_SHUFFLE.format(shared=str(shared)))
    yield job
    archive.unlink()


def first_pids(application):
    """By container, for those that have started."""
    live = application._explain(application.id).containers
    return {it.container: it.pid for it in live if it.pid}


def ports(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [it.laddr for it in process.net_connections() if it.status == psutil.CONN_LISTEN]
    return []


def test_the_example_survives_a_worker_killed_during_a_shuffle(client, example, shared):
    run("heddle", "submit", example)
    with client.application("last") as application:

        def while_it_runs(condition):
            found = until(lambda: condition() or application.status().ended, PATIENCE)
            assert not application.status().ended, application.status().reason
            return found

        victim = while_it_runs(lambda: next(shared.iterdir(), None)).name
        before = {name: psutil.Process(pid) for name, pid in first_pids(application).items()}
        for process in before.values():
            for each in (process, *process.children(recursive=True)):
                assert all(port.ip.endswith("127.0.0.1") for port in ports(each))

        # Spark's master has two ports, one with a secret and one with pages that nobody may see.
        spark_master = sorted(before)[1]
        log = application.follow("stderr", container=spark_master)
        seen = b""
        while not (pages := re.search(rb"Bound MasterWebUI.*http://[^:]+:(\d+)\s", seen)):
            seen += next(log)
        log.close()
        assert b"authentication enabled" in seen
        assert len(ports(before[spark_master])) == 2
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(pages[1]))) as browser:
            browser.request("GET", "/json/")
            assert browser.getresponse().status == 403

        before[victim].kill()
        while_it_runs(application.records)
        while_it_runs(lambda: first_pids(application).keys() - before.keys())
        (shared / "go").touch()
        status = application.wait(PATIENCE)

    assert status.succeeded, status.reason
    totals = [f"{digit} 100000 {sum(range(digit, 1_000_000, 10))}" for digit in range(10)]
    assert application.output().decode().splitlines() == [*totals, "499500"]
    causes = {it["container"]: it["cause"] for it in application.records()}
    assert causes.pop(victim) == "external_signal"
    assert len(causes) == 5
    # A reader must be able to run it on a small machine.
    assert (
        sum(it["settings"]["cpus"] for it in application.records() if it["container"] != victim)
        <= 2
    )
    assert set(causes.values()) == {"application_finished", "exited"}
    cache = json.loads(run("heddle", "cache", "list", "--json"))
    (spark,) = (entry for entry in cache if entry["url"].endswith("/spark.tar"))
    assert spark["visibility"] == "public"
