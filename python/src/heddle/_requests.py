"""From the keywords that describe work to the messages that carry it."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

from heddle import _files
from heddle._files import Source, Uploads
from heddle._options import (
    Command,
    Container,
    Launch,
    Owner,
    Place,
    Program,
    Run,
    Session,
    Size,
    Sources,
    Tasks,
    Word,
)
from heddle.v1 import dag_pb2, files_pb2, scheduler_pb2, tasks_pb2, types_pb2

ITEM = "{}"


class Feed(NamedTuple):
    """Some tasks that have yet to be made."""

    items: Iterable[Word | int]
    staged: list[str]
    """The names under which each item is also a file."""
    options: Launch
    is_text: bool = False
    """A `{}` in their command does not stand for the item."""


def choice(enum: Any, prefix: str, word: str | None) -> Any:
    """The value of a protobuf enum that a word names."""
    values = {k.removeprefix(f"{prefix}_").lower().replace("_", "-"): v for k, v in enum.items()}
    del values["unspecified"]
    if word is not None and word not in values:
        raise ValueError(f"{word!r} is not one of {', '.join(values)}")
    return None if word is None else values[word]


def size(written: int | str) -> int:
    """Bytes, or text such as `256M` or `1.5GiB`."""
    if isinstance(written, int):
        count = written
    elif found := re.fullmatch(
        r"(\d{1,20}(?:\.\d{1,9})?) ?(?:([KMGT])(?:I?B)?|B)", written.upper()
    ):
        count = round(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))
    else:
        count = 0
    if not 0 < count < 1 << 63:
        raise ValueError(f"{written!r} is not a size: write a number of bytes, or '256M' or '2G'")
    return count


def micros(seconds: float | None) -> int | None:
    if seconds is not None and not 0 <= seconds < 1e12:
        raise ValueError(f"{seconds!r} is not a number of seconds")
    return None if seconds is None else round(seconds * 1e6)


def resources(options: Size) -> types_pb2.Resources:
    """Zero stands for the scheduler's default."""
    if not 0.001 <= options.get("cpus", 1) < 1e9:
        raise ValueError("cpus must be at least 0.001")
    memory = size(options["mem"]) if "mem" in options else 0
    return types_pb2.Resources(memory_bytes=memory, millicpus=round(options.get("cpus", 0) * 1000))


def counts(options: Size) -> dict[str, int]:
    asked = {"gpu": options.get("gpus", 0), **options.get("resources", {})}
    return {name: count for name, count in asked.items() if count}


def place(options: Place) -> types_pb2.Place:
    nodes, racks = options.get("prefer_nodes"), options.get("prefer_racks")
    return types_pb2.Place(nodes=nodes, racks=racks, label=options.get("label"))


def named(sources: Sources) -> Iterable[tuple[str, Source]]:
    if isinstance(sources, Mapping):
        return sources.items()
    return [(_files.own_name(source), source) for source in sources]


def take_staged(options: Launch) -> list[str]:
    """Takes out the files that are each task's own item, and returns their names."""
    files = list(named(options.get("files", ())))
    staged = [name for name, source in files if source == ITEM]
    options["files"] = {name: source for name, source in files if source != ITEM}
    if len(options["files"]) + len(staged) < len(files):
        raise ValueError("two files have one name: name them, as in {'name': source}")
    return staged


def visibility(options: Launch) -> files_pb2.Visibility:
    name = options.get("visibility", "application")
    return cast(files_pb2.Visibility, files_pb2.Visibility.Value(f"VISIBILITY_{name.upper()}"))


def spec(command: Command, options: Program, uploads: Uploads) -> types_pb2.ContainerSpec:
    """All of a container but its size."""
    if isinstance(command, str | bytes):
        raise TypeError("a command is a list of words, such as ['sh', '-c', 'echo hello']")
    made = types_pb2.ContainerSpec(
        command=map(os.fsencode, command),
        cwd=os.fsencode(os.path.abspath(options["cwd"])) if "cwd" in options else b"",
        grace_micros=micros(options.get("grace")),
        timeout_micros=micros(options.get("timeout")),
        outputs=options.get("outputs"),
        credentials=[files_pb2.Credential(**it) for it in options.get("fetch_credentials", ())],
        no_network=options.get("no_network", False),
        read_only=options.get("read_only", False),
        writable=map(os.fsencode, options.get("writable", ())),
    )
    for name, value in options.get("env", {}).items():
        made.environment.add(name=os.fsencode(name), value=os.fsencode(value))
    for name, data in options.get("secrets", {}).items():
        made.secrets.add(name=os.fsencode(name), data=data)
    for unpack, sources in enumerate((options.get("files", ()), options.get("archives", ()))):
        for name, source in named(sources):
            resource = _files.resource(name, source, bool(unpack), uploads)
            resource.visibility = visibility(options)
            made.local_resources.append(resource)
    return made


def sized(command: Command, options: Container, uploads: Uploads) -> types_pb2.ContainerSpec:
    made = types_pb2.ContainerSpec(resources=resources(options), counts=counts(options))
    made.MergeFrom(spec(command, options, uploads))
    return made


def owned(options: Owner) -> scheduler_pb2.SubmitRequest:
    """A request that has yet to be told what to run."""
    return scheduler_pb2.SubmitRequest(
        token=secrets.token_hex(16),
        name=options.get("name"),
        user=options.get("user"),
        queue=options.get("queue"),
        priority=options.get("priority"),
        view_acl=options.get("view_acl"),
        modify_acl=options.get("modify_acl"),
    )


def request(command: Command, options: Run, uploads: Uploads) -> scheduler_pb2.SubmitRequest:
    made = owned(options)
    made.spec.CopyFrom(sized(command, options, uploads))
    made.place.CopyFrom(place(options))
    return made


def job(options: Tasks, slots: int | None, worker: bool) -> tasks_pb2.JobOptions:
    if slots is not None and slots < 1:
        raise ValueError("at least one task must be able to run")
    return tasks_pb2.JobOptions(
        session=options.get("session"),
        group=options.get("group"),
        worker=worker,
        slots=slots,
        retries=options.get("retries"),
        max_memory_bytes=size(options["max_mem"]) if "max_mem" in options else 0,
        never_rerun=options.get("never_rerun", False),
        tasks_per_container=options.get("tasks_per_container"),
    )


def session(options: Session) -> tasks_pb2.SessionOptions:
    return tasks_pb2.SessionOptions(
        min_held=options.get("min_held"),
        timeout_micros=micros(options.get("idle_timeout")),
        task_queues=choice(dag_pb2.TaskQueues, "TASK_QUEUES", options.get("task_queues")),
        dag_priority=choice(dag_pb2.DagPriority, "DAG_PRIORITY", options.get("dag_priority")),
        vertex_priority=choice(
            dag_pb2.VertexPriority, "VERTEX_PRIORITY", options.get("vertex_priority")
        ),
        ready_first=options.get("ready_first", False),
        delay_micros=micros(options.get("locality_delay")),
        recycling=choice(dag_pb2.Recycling, "RECYCLING", options.get("recycle")),
    )
