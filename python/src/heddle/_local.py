"""The local cluster, which the `heddle` program runs."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

from heddle._errors import Unreachable


class LocalCluster:
    """Making one starts the cluster, unless it is running."""

    def __init__(self) -> None:
        self._home = _start(None)
        self.socket = self._home / "run/scheduler.sock"

    def revive(self) -> None:
        """Restarts whatever has died, unless the cluster was stopped on purpose."""
        try:
            # A stop that is under way holds the lock, and ends by removing the shape.
            with (self._home / "run/change.lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                (self._home / "shape.json").stat()
        except FileNotFoundError:
            raise Unreachable("the local cluster was stopped") from None
        _start(self._home)


def _start(home: Path | None) -> Path:
    try:
        done = subprocess.run(
            ["heddle", "local", "start", "--json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"HEDDLE_HOME": str(home)} if home else None,
            check=False,
        )
    except OSError as error:
        raise Unreachable(
            "no cluster is known here, and a local one needs the `heddle` program on PATH "
            f"({error.strerror}): install it, or name a scheduler in HEDDLE_SERVER"
        ) from None
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip()
        raise Unreachable(f"cannot start the local cluster: {said}")
    return Path(json.loads(done.stdout)["home"])
