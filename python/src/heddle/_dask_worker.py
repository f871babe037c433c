"""A Dask worker that fits its container. It travels with the job, so it needs only Dask."""

import asyncio
import json
import math
import os
from pathlib import Path

from distributed import Security, Worker
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

# Among the container's secrets.
SETTINGS, CERTIFICATE, KEY = "dask.json", "dask.crt", "dask.key"


class _Worker(Worker):
    def start_http_server(self, *_: object, **__: object) -> None:
        """Dask would serve the worker's state to anyone on the node, without TLS."""


async def _serve() -> None:
    secrets = Path(os.environ["HEDDLE_SECRETS"])
    security = Security(
        require_encryption=True,
        tls_ca_file=str(secrets / CERTIFICATE),
        tls_worker_cert=str(secrets / CERTIFICATE),
        tls_worker_key=str(secrets / KEY),
    )
    fitted = {
        "nthreads": math.ceil(float(os.environ["HEDDLE_CPUS"])),
        "memory_limit": int(os.environ["HEDDLE_MEMORY_BYTES"]),
        "death_timeout": 60,
        "protocol": "tls",
    }
    settings = fitted | json.loads((secrets / SETTINGS).read_text())
    if "interface" not in settings:
        # Only on the address that leads to the scheduler. Dask would listen on all.
        settings.setdefault("host", get_ip(get_address_host(settings["scheduler_ip"])))
    async with _Worker(name=os.environ["CONTAINER_ID"], security=security, **settings) as worker:
        await worker.finished()


def main() -> None:
    asyncio.run(_serve())
    # A task that is still running in its thread would keep the container alive.
    os._exit(0)
