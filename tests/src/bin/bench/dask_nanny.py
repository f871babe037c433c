"""Prints, for each trial, the bytes that a Dask worker held when its nanny ended it.

The arguments are the worker's limit in MiB, the most to allocate, and the number of trials.
"""

import mmap
import os
import sys
import time
from pathlib import Path

import dask
import distributed
import psutil

MIB = 1 << 20


def allocate(bound_mib: int, meter: Path) -> None:
    """Touches each page once, a MiB at a time, and keeps its size in a file."""
    noted = os.open(meter, os.O_WRONLY)
    before = psutil.Process().memory_info().rss
    memory = mmap.mmap(-1, bound_mib * MIB, flags=mmap.MAP_PRIVATE)
    ones = b"\1" * (MIB // mmap.PAGESIZE)
    for start in range(0, len(memory), MIB):
        memory[start : start + MIB : mmap.PAGESIZE] = ones
        os.pwrite(noted, (before + start + MIB).to_bytes(8), 0)
    time.sleep(60)


def main(limit_mib: int, bound_mib: int, trials: int) -> None:
    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    meter, sizes = Path("meter").absolute(), []
    shape = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": limit_mib * MIB}
    with distributed.Client(
        **shape, host="127.0.0.1", silence_logs="CRITICAL"
    ) as client:
        for _ in range(trials):
            meter.write_bytes(b"")
            error = client.submit(allocate, bound_mib, meter, pure=False).exception()
            if not isinstance(error, distributed.KilledWorker):
                sys.exit(f"the nanny did not end the worker: {error!r}")
            sizes.append(int.from_bytes(meter.read_bytes()))
    print(*sizes)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
