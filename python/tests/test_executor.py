"""`heddle.Executor` on a real cluster."""

import hashlib
import os
import random
import sys
import threading
import time
from concurrent import futures

import pytest
from conftest import until

import heddle


@pytest.fixture
def pool(client):
    with heddle.Executor(2, client=client, mem="128M") as pool:
        yield pool


def hold(folder):
    (folder / "started").touch()
    while not (folder / "gate").exists():
        time.sleep(0.01)


def test_lambdas_and_closures_run_in_warm_containers_and_see_their_state_when_sent(pool):
    assert isinstance(pool, futures.Executor)
    offset, box = 1, [0]

    def shifted(number):
        return number + offset

    def boxed():
        box.append(0)
        return len(box)

    sent = [pool.submit(shifted, number=1), pool.submit(boxed), pool.submit(boxed)]
    offset = 10
    box.append(0)
    sent += [pool.submit(shifted, 1), pool.submit(boxed)]
    assert not futures.wait(sent).not_done
    assert [future.result() for future in sent] == [2, 2, 2, 11, 3]
    assert set(futures.as_completed(sent)) == set(sent)

    ran = list(pool.map(lambda a, b: (a * b, os.environ["CONTAINER_ID"]), range(1000), [2] * 2000))
    assert [product for product, _ in ran] == list(range(0, 2000, 2))
    assert len({container for _, container in ran}) <= 2
    assert len({pool.submit(os.getenv, "CONTAINER_ID").result() for _ in range(20)}) <= 2
    assert pool.submit(os.getenv, "USER").result() == "nobody"

    pool.shutdown()
    assert pool.application.status().succeeded
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


def test_exceptions_come_back_with_their_tracebacks(pool):
    class Own(Exception):
        pass

    class Needy(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    def fail(make):
        raise make()

    own, unpicklable, unloadable, leaving, large, odd = (
        pool.submit(fail, lambda: Own("mine")),
        pool.submit(fail, lambda: ValueError("locked", threading.Lock())),
        pool.submit(fail, lambda: Needy("this", "that")),
        pool.submit(sys.exit, 3),
        pool.submit(bytes, 3 << 20),
        pool.submit(lambda: threading.Lock()),
    )
    with pytest.raises(Own, match="mine") as caught:
        own.result()
    assert "in fail" in str(caught.value.__cause__)
    for future, said in [(unpicklable, "ValueError: .'locked'"), (unloadable, "this and that")]:
        with pytest.raises(heddle.RemoteError, match=f"(?s)in fail.*{said}"):
            future.result()
    assert leaving.exception().code == 3
    with pytest.raises(heddle.Error, match="the limit is 2 MiB"):
        large.result()
    with pytest.raises(TypeError, match="cannot pickle"):
        odd.result()
    assert pool.submit(abs, -1).result() == 1


def test_large_arguments_functions_and_output_get_through(pool, capsys):
    def digest(data):
        return hashlib.sha256(data).digest()

    blobs = [random.Random(size).randbytes(size) for size in (10, 900_000, 5_000_000, 5_000_001)]
    assert list(pool.map(digest, blobs)) == list(map(digest, blobs))
    table = blobs[1]
    assert bytes(pool.map(lambda at: table[at], range(40))) == table[:40]

    pool.submit(lambda: print("héllo") or print("oops", file=sys.stderr)).result()
    pool.submit(lambda: print("é" * 200_000)).result()
    assert capsys.readouterr() == ("héllo\n" + "é" * 200_000 + "\n", "oops\n")


def test_a_task_that_is_killed_raises_with_its_record_and_spares_the_rest(pool):
    hog, leaver = pool.submit(lambda: len(b"x" * (400 << 20))), pool.submit(os._exit, 7)
    rest = pool.map(abs, range(50))
    with pytest.raises(heddle.TaskKilled, match="memory_limit") as caught:
        hog.result()
    record = caught.value.record
    assert (record["exit_status"], record["memory"]["limit_bytes"]) == (-104, 128 << 20)
    assert record["tasks"]["interrupted"]["index"] == 0
    assert leaver.exception().record["exit_status"] == 7
    assert list(rest) == list(range(50))


def test_exactly_the_tasks_that_say_that_they_were_cancelled_never_run(client, shared):
    with heddle.Executor(1, client=client) as pool:
        blocker = pool.submit(hold, shared)
        until((shared / "started").exists)
        sent = {str(n): pool.submit(os.mkdir, f"{shared}/{n}") for n in range(200)}
        assert not blocker.cancel()
        assert sent["199"].cancel() and sent["199"].cancel()
        assert futures.wait([sent["199"]], timeout=0).done
        with pytest.raises(TimeoutError):
            next(pool.map(os.mkdir, [f"{shared}/mapped"], timeout=0.01))

        (shared / "gate").touch()
        told = {name: sent[name].cancel() for name in map(str, range(0, 100, 7))}
        pool.shutdown(cancel_futures=True)

    assert not futures.wait(sent.values(), timeout=0).not_done
    assert all(sent[name].cancelled() for name, said in told.items() if said)
    ran = {name for name, future in sent.items() if not future.cancelled()}
    assert set(os.listdir(shared)) == ran | {"started", "gate"}
    assert all(sent[name].result() is None for name in ran)


def test_killing_the_job_fails_every_future(client, shared):
    with heddle.Executor(1, client=client) as pool:
        running, waiting = pool.submit(hold, shared), pool.submit(int)
        until((shared / "started").exists)
        pool.application.kill("enough")
        assert running.exception().record["cause"] == "user_request"
        assert isinstance(waiting.exception(), heddle.TaskKilled)
        with pytest.raises(futures.BrokenExecutor, match="killed"):
            pool.submit(int)


def test_an_interrupt_kills_the_job_and_does_not_wait_for_it(client, shared):
    with pytest.raises(KeyboardInterrupt), heddle.Executor(client=client) as pool:
        stuck = pool.submit(hold, shared)
        raise KeyboardInterrupt
    assert isinstance(stuck.exception(timeout=0), heddle.TaskKilled)
    assert pool.application.status().state == "killed"


def test_a_node_with_no_such_python_says_so_once(client):
    with heddle.Executor(1, client=client, python="/bin/false") as pool:
        sent = [pool.submit(int) for _ in range(100)]
    for future in sent:
        assert f"no Python 3.{sys.version_info.minor} " in str(future.exception())
    assert len(pool.application.records()) < 20


def test_every_result_arrives_though_the_scheduler_is_killed_midway(cluster, pool):
    def slow(number):
        time.sleep(0.002)
        return number

    before = [pool.submit(slow, number) for number in range(600)]
    before[100].result()
    cluster.kill_scheduler()
    assert not before[-1].done()
    after = pool.map(slow, range(600, 700))
    assert [future.result() for future in before] + list(after) == list(range(700))


def test_a_session_keeps_its_own_scope_from_job_to_job(client):
    scopes = ("vertex", "dag", "session")

    def look():
        return [heddle.registry.get(scope) for scope in scopes]

    with client.session(min_held=1) as session:
        with heddle.Executor(1, client=client, session=session.id) as pool:
            pool.submit(lambda: [heddle.registry.put(it, it, it) for it in scopes]).result()
            assert pool.submit(look).result() == list(scopes)
        with heddle.Executor(1, client=client, session=session.id) as pool:
            assert pool.submit(look).result() == [None, None, "session"]
    assert session.status().ended
