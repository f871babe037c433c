"""Prints the seconds that HyperQueue takes for so many `/bin/true` tasks on two CPUs.

A second argument names the standalone program, to use in place of the Python package.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


class UnfinishedError(Exception):
    """Breaks off a wait, which by itself looks only once a second."""


def give_up(states: dict[int, dict[str, int]]) -> None:
    if any(state["finished"] < state["total"] for state in states.values()):
        raise UnfinishedError


@contextlib.contextmanager
def embedded(home: str) -> Iterator[Callable[[int], float]]:
    cluster = LocalCluster(server_dir=home)
    cluster.start_worker(WorkerConfig(cores=2))
    client = cluster.client()

    def seconds(tasks: int) -> float:
        job = Job()
        for _ in range(tasks):
            job.program(["/bin/true"], stdout=None, stderr=None)
        started = time.perf_counter()
        submitted = client.submit(job)
        while True:
            with contextlib.suppress(UnfinishedError):
                if client.connection.wait_for_jobs([submitted.id], give_up):
                    sys.exit("some tasks failed")
                return time.perf_counter() - started
            time.sleep(0.02)

    with cluster:
        yield seconds


@contextlib.contextmanager
def standalone(home: str, program: str) -> Iterator[Callable[[int], float]]:
    hq = [program, "--server-dir", home]
    server = subprocess.Popen([*hq, "server", "start", "--host", "127.0.0.1"])
    while subprocess.run([*hq, "server", "info"], capture_output=True).returncode:
        if server.poll() is not None:
            sys.exit("the server did not start")
        time.sleep(0.05)
    worker = subprocess.Popen([*hq, "worker", "start", "--cpus", "2"])

    def seconds(tasks: int) -> float:
        options = ["--wait", f"--array=1-{tasks}", "--stdout=none", "--stderr=none"]
        started = time.perf_counter()
        subprocess.run([*hq, "submit", *options, "/bin/true"], check=True)
        return time.perf_counter() - started

    try:
        yield seconds
    finally:
        for daemon in (worker, server):
            daemon.kill()
            daemon.wait()


def main(tasks: int, program: str | None = None) -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        standalone(home, program) if program else embedded(home) as seconds,
    ):
        seconds(20)
        took = seconds(tasks)
    print(took)


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
