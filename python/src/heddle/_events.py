"""What a master is told."""

from dataclasses import dataclass

from heddle._errors import Record


@dataclass(frozen=True)
class Granted:
    """Room on a node. It is taken back unless the master starts something in it."""

    container: str
    node: str
    ask: int
    """What `Master.ask` returned."""
    mem: int
    cpus: float


@dataclass(frozen=True)
class Completed:
    """A container has ended, whether or not it was started."""

    container: str
    succeeded: bool
    """Its command exited with 0."""
    record: Record


@dataclass(frozen=True)
class Preempting:
    """A container will be killed, if its room is still needed."""

    container: str
    deadline: float
    """When, as `time.time` counts."""
    reason: str


@dataclass(frozen=True)
class NodeChanged:
    """A node that holds one of the application's containers has changed state."""

    node: str
    state: str
    """As `heddle nodes` shows it, such as `running` or `lost`."""


Event = Granted | Completed | Preempting | NodeChanged
