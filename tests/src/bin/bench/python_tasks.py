"""Prints the no-op tasks a second of `heddle` or `dask`, and a lone task's milliseconds."""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent import futures


def nothing(number: int) -> None:
    pass


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(many: Callable[[int], None], one: Callable[[], object], count: int) -> None:
    many(count // 10)
    rate = count / seconds(lambda: many(count))
    lone = statistics.median(seconds(one) for _ in range(count // 50))
    print(rate, lone * 1e3)


def with_heddle(count: int) -> None:
    import heddle

    def many(count: int) -> None:
        done, _ = futures.wait([pool.submit(nothing, n) for n in range(count)])
        assert not any(future.exception() for future in done)

    with heddle.Executor(2, mem="128M") as pool:
        measure(many, lambda: pool.submit(nothing, 0).result(), count)


def with_dask(count: int) -> None:
    import distributed

    def many(count: int) -> None:
        done, _ = distributed.wait(pool.map(nothing, range(count), pure=False))
        assert all(future.status == "finished" for future in done)

    shape = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": "CRITICAL"}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**shape, **loopback) as pool:
        measure(many, lambda: pool.submit(nothing, 0, pure=False).result(), count)


if __name__ == "__main__":
    {"heddle": with_heddle, "dask": with_dask}[sys.argv[1]](int(sys.argv[2]))
