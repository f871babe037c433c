"""`heddle.Master`, managed and unmanaged."""

import shutil

import pytest
from conftest import CHECKOUT, run

import heddle


def test_the_example_runs_through_heddle_submit(client, installed, tmp_path):
    for name in ("master.py", "master.toml"):
        shutil.copy(CHECKOUT / "configs/examples" / name, tmp_path)
    (tmp_path / "libs").symlink_to(*installed.glob("lib/*/site-packages"))
    lines = run("heddle", "submit", tmp_path / "master.toml", "--wait").splitlines()

    application = client.application("last")
    counts = [application.output(container=line.split()[-1]) for line in lines]
    assert sum(map(int, counts)) == 4203
    status = application.status()
    assert (status.state, status.succeeded, status.progress) == ("finished", True, 1)


def test_an_unmanaged_master_keeps_its_containers_and_asks_through_a_restart(cluster, client):
    application = client.submit_master(name="outside")
    with heddle.Master(application) as master:
        events = master.events(timeout=30)
        assert (master.attempt, master.inherited) == (1, [])
        with pytest.raises(heddle.Refused):
            master.ask(mem="1T")

        # The node has room for two of the three.
        ask = master.ask(3, mem="64M", cpus=2)
        sleeper, unstarted = next(events), next(events)
        assert (sleeper.ask, sleeper.mem, sleeper.cpus) == (ask, 64 << 20, 2)
        master.start(sleeper.container, ["sleep", "100"])

        cluster.kill_scheduler()
        master.start(unstarted.container, ["cat", "note"], files={"note": b"noted"})
        seen = {type(event): event for event in take(events, 2)}
        assert seen[heddle.Completed].succeeded
        assert application.output(container=unstarted.container) == b"noted"

        master.withdraw(master.ask(5, mem="64M", cpus=2))
        for container in (sleeper.container, seen[heddle.Granted].container):
            master.stop(container, "enough")
        assert {event.record["cause"] for event in take(events, 2)} == {
            "master_request",
            "released",
        }
        with pytest.raises(TimeoutError):
            take(master.events(timeout=0.2), 1)
        master.finish(False, "on purpose")
        assert list(events) == []

    status = application.wait()
    assert (status.state, status.succeeded, status.reason) == ("finished", False, "on purpose")
    assert len(application.records()) == 3


def test_a_master_hears_that_its_application_was_killed(client):
    application = client.submit_master()
    with pytest.raises(heddle.Error, match="attempt is over"), heddle.Master(application) as master:
        application.kill()
        list(master.events(timeout=30))


def take(events, count):
    wanted = (event for event in events if not isinstance(event, heddle.NodeChanged))
    return [next(wanted) for _ in range(count)]
