"""One local cluster for all of the tests, and the package as a user installs it."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cloudpickle
import pytest

import heddle

CHECKOUT = Path(__file__).resolve().parents[2]


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        # Too long for a socket's address.
        self.home = folder / ("home" * 25)

    def kill_scheduler(self):
        daemons = json.loads(run("heddle", "local", "status", "--json"))["daemons"]
        (pid,) = (daemon["pid"] for daemon in daemons if daemon["role"] == "scheduler")
        handle = os.pidfd_open(pid)
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        select.select([handle], [], [])
        os.close(handle)


@pytest.fixture(scope="session")
def cluster():
    if not shutil.which("heddle") or os.geteuid() != 0:
        pytest.skip("it needs root, and the `heddle` program on PATH")
    # Not in /tmp, since a container has its own.
    with (
        tempfile.TemporaryDirectory(prefix="pytest-", dir="/var/cache") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        cluster = Cluster(Path(folder))
        cluster.folder.chmod(0o755)
        for name in [name for name in os.environ if name.startswith(("HEDDLE_", "SUDO_"))]:
            patch.delenv(name)
        patch.setenv("HEDDLE_HOME", str(cluster.home))
        # An empty credential keeps this machine's own client.toml out of it.
        patch.setenv("HEDDLE_CREDENTIAL", folder)
        (cluster.folder / "client.toml").touch()
        settings = cluster.folder / "scheduler.toml"
        settings.write_text('lease = "3s"\n')
        shape = ("--node-mem", "4G", "--node-cpus", "4", "--scheduler-config", settings)
        try:
            run("heddle", "local", "start", *shape)
            yield cluster
        finally:
            run("heddle", "local", "stop")


@pytest.fixture
def client(cluster, request):
    # The nodes cannot import the tests.
    cloudpickle.register_pickle_by_value(request.module)
    with heddle.Client() as client:
        yield client
    cloudpickle.unregister_pickle_by_value(request.module)


@pytest.fixture
def shared(cluster):
    """A folder that tenants can write to."""
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))
    folder.chmod(0o777)
    return folder


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A fresh virtual environment, with the wheel and only what that depends on."""
    folder = tmp_path_factory.mktemp("installed")
    build = ("-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    run(sys.executable, *build, cwd=CHECKOUT / "python")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    pip = (sys.executable, "-m", "pip", "--python", folder / "env/bin/python")
    run(*pip, "install", "--quiet", "--no-compile", *folder.glob("*.whl"))
    return folder / "env"
