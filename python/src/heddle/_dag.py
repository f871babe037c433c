"""A graph of vertices, as a job file describes one: docs/use/dags.md."""

import graphlib
from collections.abc import Iterable
from typing import Literal, NamedTuple, Unpack, cast

from heddle import _options, _requests
from heddle._files import Uploads
from heddle._options import Command, Word
from heddle.v1 import dag_pb2, scheduler_pb2, tasks_pb2

EdgeKind = Literal["order", "one-to-one", "broadcast", "scatter-gather"]

_RETRIES = 3


class _Vertex(NamedTuple):
    command: Command
    tasks: int | None
    items: list[Word | int] | None
    options: _options.Vertex


class Dag:
    """Vertices and edges, for `Client.submit_dag`. Options here are defaults for every vertex."""

    def __init__(self, **options: Unpack[_options.Dag]) -> None:
        _options.check(options, _options.Dag)
        self._options = options
        self._vertices: dict[str, _Vertex] = {}
        self._edges: dict[tuple[str, str], dag_pb2.Edge] = {}

    def vertex(
        self,
        name: str,
        command: Command,
        *,
        tasks: int | None = None,
        items: Iterable[Word | int] | None = None,
        **options: Unpack[_options.Vertex],
    ) -> str:
        """Adds a vertex with so many `tasks`, or one for each item, and returns its name.

        With neither it has one, or as many as its one-to-one producer. Items are as in
        `Client.map`, so `files=["{}"]` makes one task for each input file.
        """
        _options.check(options, _options.Vertex)
        if name in self._vertices:
            raise ValueError(f"there is already a vertex {name!r}")
        if isinstance(items, str | bytes):
            raise TypeError(f"items is a list: write [{items!r}]")
        if tasks is not None and (items is not None or tasks < 0):
            raise ValueError("tasks is a number from 0 up, and cannot go with items")
        usual = {k: v for k, v in self._options.items() if k in _options.Vertex.__annotations__}
        merged = cast(_options.Vertex, usual | options)
        merged["env"] = {**self._options.get("env", {}), **options.get("env", {})}
        merged["secrets"] = {**self._options.get("secrets", {}), **options.get("secrets", {})}
        merged["resources"] = {**self._options.get("resources", {}), **options.get("resources", {})}
        if merged.get("retries", 0) < 0 or merged.get("slots", 1) < 1:
            raise ValueError("retries must be at least 0, and slots at least 1")
        self._vertices[name] = _Vertex(command, tasks, None if items is None else [*items], merged)
        return name

    def edge(self, producer: str, consumer: str, kind: EdgeKind) -> None:
        """Joins two vertices that have been added."""
        for name in (producer, consumer):
            if name not in self._vertices:
                raise ValueError(f"there is no vertex {name!r}")
        if (producer, consumer) in self._edges:
            raise ValueError(f"an edge already joins {producer} to {consumer}")
        edge = dag_pb2.Edge(to=consumer, kind=_requests.choice(dag_pb2.EdgeKind, "EDGE_KIND", kind))
        setattr(edge, "from", producer)
        self._edges[producer, consumer] = edge

    def _order(self) -> list[str]:
        sorter = graphlib.TopologicalSorter[str](dict.fromkeys(self._vertices, ()))
        for producer, consumer in self._edges:
            sorter.add(consumer, producer)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"the edges make a cycle: {' -> '.join(error.args[1])}") from None

    def _plan(self, uploads: Uploads) -> tuple[scheduler_pb2.SubmitRequest, list[_requests.Feed]]:
        """The submission, and each vertex's tasks."""
        if not self._vertices:
            raise ValueError("the DAG has no vertex")
        options, feeds = self._options, list[_requests.Feed]()
        request = _requests.owned(options)
        request.job.CopyFrom(
            tasks_pb2.JobOptions(
                session=options.get("session"),
                group=options.get("group"),
                never_rerun=options.get("never_rerun", False),
                edges=self._edges.values(),
            )
        )
        counts: dict[str, int] = {}
        for name in self._order():
            command, tasks, items, own = self._vertices[name]
            twins = (
                counts[producer]
                for (producer, consumer), edge in self._edges.items()
                if consumer == name and edge.kind == dag_pb2.EDGE_KIND_ONE_TO_ONE
            )
            count = len(items) if items is not None else next(twins, 1) if tasks is None else tasks
            own = own.copy()
            staged = _requests.take_staged(own)
            if staged and items is None:
                raise ValueError(f"vertex {name} has '{{}}' among its files, but no items")
            retries = own.get("retries", 0 if request.job.never_rerun else _RETRIES)
            vertex = _describe(command, own, uploads)
            vertex.name, vertex.tasks, vertex.retries = name, count, retries
            request.job.vertices.append(vertex)
            counts[name] = count
            # Tasks that have no item leave a `{}` in their command as it is.
            is_text = items is None and any(b"{}" in word for word in vertex.spec.command)
            feeds.append(
                _requests.Feed(range(count) if items is None else items, staged, own, is_text)
            )
        return request, feeds


def _describe(command: Command, options: _options.Vertex, uploads: Uploads) -> dag_pb2.Vertex:
    made = dag_pb2.Vertex(
        spec=_requests.sized(command, options, uploads),
        place=_requests.place(options),
        worker=options.get("worker", False),
        slots=options.get("slots"),
        max_memory_bytes=_requests.size(options["max_mem"]) if "max_mem" in options else 0,
        tasks_per_container=options.get("tasks_per_container"),
        speculate=options.get("speculate", False),
        silence_micros=_requests.micros(options.get("silence")),
        slow_start=options.get("slow_start"),
        full_start=options.get("full_start"),
        stage=options.get("stage"),
    )
    if "rack_fallback" in options:
        made.rack_fallback = options["rack_fallback"]
    if "any_fallback" in options:
        made.any_fallback = options["any_fallback"]
    return made
