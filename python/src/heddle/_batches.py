"""Turns items into tasks, and sends those in requests of a handy size."""

import os
from collections.abc import Callable
from pathlib import Path

from heddle import _files, _options, _requests
from heddle._files import Uploads
from heddle._requests import ITEM, Feed
from heddle.v1 import tasks_pb2

BATCH_TASKS = 4096
BATCH_BYTES = 1 << 20
# A graph starts only when all of its tasks are with the scheduler, which has little room for them.
GRAPH_ROOM = 32 << 20
# A task's own file travels with it up to this size.
_MAX_INLINE = 128 << 10


class Batches:
    """Once its tasks have filled `room` bytes, even the smallest files are uploaded."""

    def __init__(
        self, job: str, add: Callable[[tasks_pb2.AddTasksRequest, Uploads], None], room: float
    ) -> None:
        self._add, self._room = add, room
        self._request, self._size = tasks_pb2.AddTasksRequest(target=job), 0
        self._uploads: Uploads = {}

    def take(self, feed: Feed) -> None:
        items = feed.items
        if isinstance(items, range) and items and not feed.staged and not feed.is_text:
            span = tasks_pb2.TaskRange(start=items.start, step=items.step, count=len(items))
            self._request.range.CopyFrom(span)
            return self._send()
        for item in items:
            word = str(item).encode() if isinstance(item, int) else os.fsencode(item)
            task = self._request.tasks.add(item=word, argument=ITEM.encode() * feed.is_text)
            for name in feed.staged:
                self._stage(task, name, feed.options)
            self._room -= task.ByteSize()
            # What has to be uploaded first goes soon, so that its task need not wait for others'.
            self._size += task.ByteSize() + len(task.local_resources) * BATCH_BYTES // 4
            if len(self._request.tasks) == BATCH_TASKS or self._size >= BATCH_BYTES:
                self._send()

    def close(self) -> None:
        self._request.close = True
        self._send()

    def _send(self) -> None:
        sent = self._request
        self._add(sent, self._uploads)
        first = sent.first_index + len(sent.tasks) + sent.range.count
        self._request = tasks_pb2.AddTasksRequest(target=sent.target, first_index=first)
        self._uploads, self._size = {}, 0

    def _stage(self, task: tasks_pb2.Task, name: str, options: _options.Launch) -> None:
        source = os.fsdecode(task.item)
        name, path = _files.own_name(source) if name == ITEM else name, Path(source)
        # The command must not take a file for an option.
        task.argument = os.fsencode("./" * name.startswith("-") + name)
        is_plain = not _files.is_url(source) and path.is_file()
        if is_plain and path.stat().st_size <= min(_MAX_INLINE, self._room):
            executable = bool(path.stat().st_mode & 0o111)
            task.files.add(name=os.fsencode(name), data=path.read_bytes(), executable=executable)
        else:
            resource = _files.resource(name, source, False, self._uploads)
            resource.visibility = _requests.visibility(options)
            task.local_resources.append(resource)
