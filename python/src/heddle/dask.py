"""Dask with its workers in containers: docs/use/engines.md."""

import asyncio
import atexit
import contextlib
import json
import logging
import os
import socket
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

import dask.config
from dask.utils import parse_timedelta
from distributed import Adaptive, Scheduler, Security
from distributed.core import Status, rpc
from distributed.deploy.cluster import Cluster
from distributed.utils import NoOpAwaitable, get_ip
from tornado.ioloop import IOLoop

from heddle import _calls, _dask_worker, _options, _requests
from heddle._client import Client
from heddle._crew import Crew
from heddle._errors import Error
from heddle._events import Completed, Preempting

__all__ = ["HeddleCluster"]

_WORKER = "heddle_dask_worker"
_log = logging.getLogger(__name__)


class _Unlisted(Scheduler):
    def start_http_server(self, *_: object, **__: object) -> None:
        """Even with no dashboard, Dask would serve its state to anyone, without TLS."""


class _Adaptive(Adaptive):
    cluster: "HeddleCluster"

    async def scale_down(self, workers: Any) -> None:
        """Dask's own retires them first, and they would be taken for lost and be replaced."""
        await self.cluster.scale_down(workers)


class HeddleCluster(Cluster):
    """Dask's scheduler in this process, and each of its workers in a container.

    A worker's name is its container's id. `host` is where the nodes reach this machine, `python`
    is as for `heddle.Executor`, and `worker_options` go to `distributed.Worker`. docs/use/python.md
    lists the `options`, of which `mem` and `cpus` are each worker's.
    """

    loop: IOLoop

    def __init__(
        self,
        n_workers: int = 0,
        *,
        client: Client | None = None,
        python: str | os.PathLike[str] | None = None,
        host: str | None = None,
        dashboard_address: str | None = None,
        worker_options: Mapping[str, object] | None = None,
        asynchronous: bool = False,
        **options: Unpack[_options.Run],
    ) -> None:
        _options.check(options, _options.Run)
        self._client, self._python, self._host = client, python, host
        self._dashboard_address, self._worker_options = dashboard_address, worker_options or {}
        self._options, self._first_size = options, _count(n_workers)
        self._owned, self._changing = contextlib.ExitStack(), asyncio.Lock()
        self._names_by_address: dict[str, str] = {}
        self.security = Security.temporary()
        super().__init__(asynchronous, loop=IOLoop.current() if asynchronous else None)
        if not asynchronous:
            self._loop_runner.start()
            try:
                self.sync(self._start)
            except BaseException:
                self._loop_runner.stop()
                raise

    def __await__(self) -> Generator[Any, None, Self]:
        if self.status == Status.created:
            yield from self._start().__await__()
        return self

    def scale(self, n: int) -> Any:
        """Returns at once. Workers that have to go first hand their results to those that stay."""
        self._crew.resize(_count(n))
        self.loop.add_callback(self._shrink)
        return NoOpAwaitable() if self.asynchronous else None

    async def scale_down(self, workers: Iterable[str]) -> None:
        leaving = set(workers)
        self._crew.resize(len(self.plan - leaving))
        await self._shrink(leaving)

    def adapt(self, Adaptive: type[Adaptive] = _Adaptive, **options: Any) -> Adaptive:
        """Follows the load. It takes `minimum`, `maximum` and the rest of what `Adaptive` does."""
        return super().adapt(Adaptive, **options)

    def close(self, timeout: float | None = None) -> Any:
        """Returns once every container has ended."""
        closing = super().close(timeout)
        if not self.asynchronous:
            self._loop_runner.stop()
        return closing

    @property
    def plan(self) -> set[str]:
        members = self._crew.members()
        return {*members, *(f"waiting-{n}" for n in range(self._crew.size - len(members)))}

    @property
    def requested(self) -> set[str]:
        return self.plan

    async def _start(self) -> None:
        self.status = Status.starting
        try:
            client = self._client or self._owned.enter_context(await asyncio.to_thread(Client))
            self.scheduler = (Scheduler if self._dashboard_address else _Unlisted)(
                host=self._host or _own_address(client),
                port=0,
                protocol="tls",
                security=self.security,
                dashboard_address=self._dashboard_address,
            )
            await self.scheduler
            self._crew = await asyncio.to_thread(self._hire, client)
            self._owned.callback(self._crew.close)
            self.application = self._crew.application
            """For `heddle why`, the logs and the records."""
            atexit.register(self._owned.close)
            secured = self.security.get_connection_args("client")
            self.scheduler_comm = rpc(self.scheduler.address, connection_args=secured)
            await super()._start()
        except BaseException:
            await self._close()
            raise
        self._crew.resize(self._first_size)

    def _hire(self, client: Client) -> Crew:
        settings = {**self._worker_options, "scheduler_ip": self.scheduler.address}
        options: _options.Run = {"name": "dask", "mem": "1G", "cpus": 1, **self._options}
        options["files"] = {
            **dict(_requests.named(options.get("files", ()))),
            f"{_WORKER}.py": Path(_dask_worker.__file__),
        }
        options["secrets"] = {
            **options.get("secrets", {}),
            _dask_worker.SETTINGS: json.dumps(settings).encode(),
            _dask_worker.CERTIFICATE: self.security.tls_worker_cert.encode(),
            _dask_worker.KEY: self.security.tls_worker_key.encode(),
        }
        # With `cwd`, the files are not where the command starts.
        run = f"import os, sys; sys.path.insert(0, os.environ['HOME']); import {_WORKER} as it"
        command = _calls.command(self._python, f"{run}; it.main()")
        return Crew(client, command, options, lambda it: self.loop.add_callback(self._hear, it))

    async def _close(self) -> None:
        if self.status in (Status.closing, Status.closed):
            return
        await super()._close()
        atexit.unregister(self._owned.close)
        # First, or the workers would leave by themselves and be replaced.
        await asyncio.to_thread(self._owned.close)
        if scheduler := getattr(self, "scheduler", None):
            await scheduler.close()

    async def _shrink(self, chosen: Iterable[str] = ()) -> None:
        """Those that have yet to join go before those that hold the least."""
        async with self._changing:
            if self.status != Status.running:
                return
            members, joined = self._crew.members(), self._joined()
            leaving = [name for name in members if name in chosen]
            staying = [name for name in reversed(members) if name not in chosen]
            staying.sort(key=lambda it: joined[it].nbytes if it in joined else -1)
            leaving += staying[: max(len(staying) - self._crew.size, 0)]
            self._crew.dismiss(set(leaving) - joined.keys(), "Dask scaled down")
            await self._retire(leaving)
            self._crew.dismiss(leaving, "Dask scaled down")

    async def _retire(self, names: Iterable[str]) -> None:
        joined = self._joined()
        if addresses := [joined[name].address for name in names if name in joined]:
            await self.scheduler.retire_workers(addresses, close_workers=True)

    def _joined(self) -> dict[Any, Any]:
        return {worker.name: worker for worker in self.scheduler.workers.values()}

    async def _hear(self, news: Completed | Preempting | Error) -> None:
        if self.status != Status.running:
            return
        match news:
            case Preempting(container):
                await self._retire([container])
            # A lost node closes no connection, and Dask would wait minutes for it.
            case Completed(container, record=record) if worker := self._joined().get(container):
                why = f"heddle-{record['cause']}"
                await self.scheduler.remove_worker(worker.address, stimulus_id=why)
            case Error():
                _log.error("%s starts no more workers: %s", self.application.id, news)

    def _update_worker_status(self, op: str, msg: Any) -> None:
        if op == "add":
            for address, worker in msg["workers"].items():
                self._names_by_address[address] = worker["name"]
                self._crew.confirm(worker["name"])
            super()._update_worker_status(op, msg)
        elif op == "remove":
            # Dask's own fails, and hears no more, if `wait_for_workers` has seen it go already.
            self.scheduler_info["workers"].pop(msg, None)
            # One that hangs must be replaced. One that is dying has time to leave its true cause.
            name = self._names_by_address.pop(msg)
            patience = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
            self.loop.call_later(patience, self._crew.dismiss, [name], "Dask has lost it")

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        waiting = asyncio.ensure_future(super()._wait_for_workers(n_workers, timeout))
        while not (await asyncio.wait([waiting], timeout=0.1))[0]:
            if failure := self._crew.failure:
                waiting.cancel()
                raise failure
        waiting.result()


def _count(n: int) -> int:
    if not isinstance(n, int) or n < 0:
        raise ValueError(f"{n!r} is not a number of workers")
    return n


def _own_address(client: Client) -> str:
    """Where the nodes are most likely to reach this machine."""
    link = client._link
    scheduler = link.destination.addresses[0]
    if isinstance(scheduler, Path):
        return "127.0.0.1" if link.local else socket.gethostname()
    return str(get_ip(scheduler.name))
