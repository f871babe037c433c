"""`heddle.dask`, with the real Dask."""

import asyncio
import importlib.metadata
import operator
import os
import shutil
import signal
import socket
import ssl
import time
from pathlib import Path

import distributed
import psutil
import pytest
from conftest import until
from packaging.requirements import Requirement

import heddle
from heddle.dask import HeddleCluster

PATIENCE = 100


def with_dependencies(name):
    yield name
    for needed in map(Requirement, importlib.metadata.requires(name) or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            yield from with_dependencies(needed.name)


@pytest.fixture(scope="module")
def workers(cluster):
    """Options for small workers, with Dask where a tenant can read it."""
    libs = cluster.folder / "dask"
    for name in set(with_dependencies("distributed")):
        for file in importlib.metadata.files(name):
            if ".." not in file.parts and "tests" not in file.parts and file.locate().exists():
                (libs / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), libs / file)
    return {
        "mem": "256M",
        "cpus": 1,
        "python": "/usr/bin/python3",
        "env": {"PYTHONPATH": str(libs)},
    }


def listening(pid):
    sockets = psutil.Process(pid).net_connections()
    return {tuple(it.laddr) for it in sockets if it.status == psutil.CONN_LISTEN}


def port_of(address):
    host, _, port = address.removeprefix("tls://").partition(":")
    return host, int(port)


def test_it_scales_both_ways_and_replaces_a_worker_that_is_killed(client, workers, shared):
    def hold(n):
        (shared / os.environ["CONTAINER_ID"]).touch()
        while not (shared / "go").exists():
            time.sleep(0.02)
        return n * n

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def joined():
        return {it["name"]: address for address, it in dask.scheduler_info()["workers"].items()}

    ours = listening(os.getpid())
    with HeddleCluster(2, client=client, **workers) as cluster, distributed.Client(cluster) as dask:
        dask.wait_for_workers(2, PATIENCE)
        first = joined()
        sizes = dask.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        assert list(sizes.values()) == [256 << 20] * 2

        # Each process has one port, and that lets in nobody who lacks the key.
        assert listening(os.getpid()) - ours == {port_of(cluster.scheduler_address)}
        for address, ports in dask.run(lambda: listening(os.getpid())).items():
            assert ports == {port_of(address)}
        stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
        for address in (cluster.scheduler_address, *first.values()):
            assert port_of(address)[0] == "127.0.0.1"
            with (
                socket.create_connection(port_of(address), PATIENCE) as plain,
                pytest.raises((ssl.SSLError, ConnectionResetError)),
            ):
                stranger.wrap_socket(plain, suppress_ragged_eofs=False).recv(1)

        squares = dask.map(hold, range(20))
        victim = until(lambda: next(shared.iterdir(), None), PATIENCE).name
        # As when `wait_for_workers` sees it go before the news of that arrives.
        del cluster.scheduler_info["workers"][first[victim]]
        dask.run(die, workers=[first[victim]], on_error="ignore")
        until(lambda: victim not in (now := joined()) and len(now) == 2, PATIENCE)
        dask.wait_for_workers(2, PATIENCE)
        (shared / "go").touch()
        assert dask.submit(sum, squares).result(PATIENCE) == 2470

        # Nothing could compute these again, so they must be handed over.
        kept = [dask.scatter(name, workers=[name]) for name in joined()]
        names = dask.gather(kept)
        cluster.scale(1)
        until(lambda: len(cluster.application.records()) == 2, PATIENCE)
        assert dask.gather(kept) == names
        until(lambda: len(cluster.plan) == 1, PATIENCE)

    status = cluster.application.status()
    assert (status.state, status.succeeded) == ("finished", True)
    records = {it["container"]: it for it in cluster.application.records()}
    assert len(records) == 3
    assert records[victim]["process"]["signal"] == signal.SIGKILL


def test_it_adapts_from_nothing_to_nothing(client, workers):
    async def adapt():
        async with (
            HeddleCluster(client=client, asynchronous=True, **workers) as cluster,
            distributed.Client(cluster, asynchronous=True) as dask,
        ):
            cluster.adapt(maximum=1, interval="50ms")
            product = dask.submit(operator.mul, 6, 7)
            assert await product == 42
            product.release()
            await asyncio.to_thread(until, cluster.application.records, PATIENCE)
            await asyncio.to_thread(until, lambda: not cluster.plan, PATIENCE)

    asyncio.run(asyncio.wait_for(adapt(), PATIENCE))


def test_workers_that_cannot_start_are_explained_and_not_tried_for_ever(client, workers):
    with pytest.raises(FileNotFoundError):
        HeddleCluster(client=client, files=[Path("/no/such/file")])
    with HeddleCluster(1, client=client, mem="1T") as cluster, pytest.raises(heddle.Refused):
        cluster.wait_for_workers(1, PATIENCE)

    lacking = workers | {"files": {"distributed.py": b"raise ImportError('no Dask here')"}}
    with (
        HeddleCluster(1, client=client, **lacking) as cluster,
        pytest.raises(heddle.Error, match="ImportError: no Dask here"),
    ):
        cluster.wait_for_workers(1, PATIENCE)
    assert len(cluster.application.records()) == 3
    assert not cluster.application.status().succeeded
