"""A master that runs Spark's own master, its workers and a driver, each in a container.

It replaces a worker that ends, and finishes as the driver does. spark.toml says how to run it.
"""

import os
import re
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path

import heddle

WORKERS, SPARE_WORKERS = int(os.environ["WORKERS"]), 3
QUERY = Path("query.py").read_bytes()
PASSED_ON = ("SPARK_LOCAL_IP", "JAVA_TOOL_OPTIONS")
# Other tenants can reach every port. Spark's master and workers always open one for their pages,
# so those demand a signature by a key that nobody is given.
SETTINGS = f"""
spark.authenticate                  true
spark.authenticate.secret           {secrets.token_hex(32)}
spark.network.crypto.enabled        true
spark.master.rest.enabled           false
spark.ui.enabled                    false
spark.ui.filters                    org.apache.spark.ui.JWSFilter
spark.org.apache.spark.ui.JWSFilter.param.secretKey {secrets.token_urlsafe(48)}
spark.driver.memory                 512m
spark.executor.memory               512m
"""


@dataclass(frozen=True)
class Role:
    """A worker's container also holds its executor. `$0` is the URL of Spark's master."""

    mem: str
    cpus: float
    command: str


# With two workers, all of it fits on a machine that has two CPUs.
DAEMON = "spark/bin/spark-class org.apache.spark.deploy.{} --port 0 --webui-port 0"
MASTER = Role("384M", 0.25, DAEMON.format("master.Master"))
WORKER = Role(
    "1G",
    0.5,
    DAEMON.format("worker.Worker")
    + ' --cores 1 --memory 512m --work-dir "$LOG_DIRS" "$0"',
)
DRIVER = Role(
    "1G", 0.5, 'spark/bin/spark-submit --master "$0" "$HEDDLE_SECRETS/query.py"'
)


class Standalone:
    def __init__(self, master: heddle.Master, application: heddle.Application) -> None:
        self.master, self.application = master, application
        self.asked: dict[int, Role] = {}
        self.running: dict[str, Role] = {}
        self.url, self.spares = "", SPARE_WORKERS

    def run(self) -> None:
        self.ask(MASTER)
        for event in self.master.events():
            match event:
                case heddle.Granted(container, ask=ask):
                    self.start(container, self.asked[ask])
                case heddle.Completed():
                    self.bury(event)

    def ask(self, role: Role, count: int = 1) -> None:
        # If room is short, workers must not take what the driver needs.
        priority = int(role is WORKER)
        self.asked[
            self.master.ask(count, priority=priority, mem=role.mem, cpus=role.cpus)
        ] = role

    def start(self, container: str, role: Role) -> None:
        self.running[container] = role
        homes = 'SPARK_HOME="$PWD/spark" SPARK_CONF_DIR="$HEDDLE_SECRETS"'
        passed_on = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        self.master.start(
            container,
            ["sh", "-c", f"{homes} exec {role.command}", self.url],
            archives={"spark": os.environ["SPARK_ARCHIVE"]},
            visibility="public",
            # A public file would be every tenant's to read, so the query goes as a secret too.
            secrets={"spark-defaults.conf": SETTINGS.encode(), "query.py": QUERY},
            env={
                "SPARK_DAEMON_MEMORY": "192m",
                "PYSPARK_PYTHON": sys.executable,
                **passed_on,
            },
        )
        if role is MASTER and self.find_url(container):
            self.ask(DRIVER)
            self.ask(WORKER, WORKERS)

    def find_url(self, container: str) -> bool:
        """Spark's master takes any free port, and says which in its log."""
        log = b""
        for piece in self.application.follow("stderr", container=container):
            log += piece
            if found := re.search(
                rb"Starting Spark master at (spark://[^\s\"]+)[\s\"]", log
            ):
                self.url = found[1].decode()
                return True
        return False

    def bury(self, ended: heddle.Completed) -> None:
        role, record = self.running.pop(ended.container), ended.record
        how = f"{ended.container} ended as {record['cause']}, with status {record['exit_status']}"
        if role is WORKER and self.spares:
            print(f"replacing a worker: {how}", file=sys.stderr)
            self.spares -= 1
            return self.ask(WORKER)
        if role is DRIVER:
            sys.stdout.buffer.write(self.application.output(container=ended.container))
            sys.stdout.flush()
        succeeded = role is DRIVER and ended.succeeded
        # This ends every other container.
        self.master.finish(succeeded, "" if succeeded else how)


if __name__ == "__main__":
    with heddle.Master() as master, heddle.Client() as client:
        Standalone(master, client.application(os.environ["HEDDLE_APPLICATION"])).run()
