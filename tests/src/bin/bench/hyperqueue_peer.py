"""Prints the seconds that HyperQueue takes for so many `/bin/true` tasks on two CPUs."""

import contextlib
import sys
import tempfile
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


class UnfinishedError(Exception):
    """Breaks off a wait, which by itself looks only once a second."""


def give_up(states: dict[int, dict[str, int]]) -> None:
    if any(state["finished"] < state["total"] for state in states.values()):
        raise UnfinishedError


def main(tasks: int) -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        LocalCluster(server_dir=home) as cluster,
    ):
        cluster.start_worker(WorkerConfig(cores=2))
        client = cluster.client()
        for count in (20, tasks):
            job = Job()
            for _ in range(count):
                job.program(["/bin/true"], stdout=None, stderr=None)
            started = time.perf_counter()
            submitted = client.submit(job)
            while True:
                with contextlib.suppress(UnfinishedError):
                    failed = client.connection.wait_for_jobs([submitted.id], give_up)
                    break
                time.sleep(0.02)
            took = time.perf_counter() - started
            if failed:
                sys.exit("some tasks failed")
    print(took)


if __name__ == "__main__":
    main(int(sys.argv[1]))
