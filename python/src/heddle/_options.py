"""The keywords that describe work."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from heddle._files import Source

Word = str | bytes | os.PathLike[str]
Command = Sequence[Word]
Sources = Sequence[Source] | Mapping[str, Source]


class Size(TypedDict, total=False):
    mem: int | str
    cpus: float
    gpus: int
    resources: Mapping[str, int]


class Place(TypedDict, total=False):
    label: str
    prefer_nodes: Sequence[str]
    prefer_racks: Sequence[str]


class Launch(TypedDict, total=False):
    env: Mapping[str, str]
    files: Sources
    archives: Sources
    visibility: Literal["application", "private", "public"]
    fetch_credentials: Sequence[Mapping[str, str]]
    secrets: Mapping[str, bytes]
    timeout: float
    grace: float
    no_network: bool
    read_only: bool
    writable: Sequence[Word]


class Program(Launch, total=False):
    cwd: Word
    outputs: Sequence[str]


class Owner(TypedDict, total=False):
    name: str
    user: str
    queue: str
    priority: int
    view_acl: Sequence[str]
    modify_acl: Sequence[str]


class Job(TypedDict, total=False):
    session: str
    group: str
    never_rerun: bool


class Reuse(TypedDict, total=False):
    max_mem: int | str
    tasks_per_container: int
    retries: int


class Tasks(Job, Reuse, total=False):
    pass


class Ask(Size, Place, total=False):
    pass


class Container(Ask, Program, total=False):
    pass


class Run(Container, Owner, total=False):
    pass


class Map(Run, Tasks, total=False):
    pass


class Calls(Ask, Launch, Owner, Tasks, total=False):
    pass


class Vertex(Container, Reuse, total=False):
    slots: int
    worker: bool
    speculate: bool
    slow_start: float
    full_start: float
    silence: float
    stage: int
    rack_fallback: bool
    any_fallback: bool


class Dag(Vertex, Owner, Job, total=False):
    pass


class Session(Owner, total=False):
    min_held: int
    idle_timeout: float | None
    task_queues: Literal["common", "individual"]
    dag_priority: Literal["fifo", "concurrent"]
    vertex_priority: Literal["intact", "normalize"]
    ready_first: bool
    locality_delay: float
    recycle: Literal["fifo", "fair"]


_LISTS = (
    *("prefer_nodes", "prefer_racks", "files", "archives"),
    *("writable", "outputs", "view_acl", "modify_acl"),
)


def check(options: Mapping[str, object], kind: type) -> None:
    """Does for `**options` what Python does for keywords that are spelt out."""
    for key, value in options.items():
        if key not in kind.__annotations__:
            raise TypeError(f"there is no option {key!r}: try {', '.join(kind.__annotations__)}")
        if key in _LISTS and isinstance(value, str | bytes | os.PathLike):
            raise TypeError(f"{key} is a list: write [{value!r}]")
