"""Turns what became of an executor's task into what its caller sees."""

import codecs
import contextlib
import pickle
import sys

from heddle import _calls
from heddle._application import Application
from heddle._errors import Error, Record, Refused, TaskKilled
from heddle._ledger import Ticket
from heddle.v1 import tasks_pb2

_STDERR_LINES = 10


def settle(job: Application, ticket: Ticket, result: tasks_pb2.TaskResult) -> None:
    """Raises, once the future is settled, if no other task can be expected to run."""
    if result.outcome == tasks_pb2.TASK_OUTCOME_CANCELLED:
        ticket._mark_cancelled(owned=True)
        return
    try:
        if result.end.stdout.length or result.end.stderr.length:
            _print(job, result)
        if result.trimmed:
            raise Error("the task's result was dropped, to keep you within the quota for results")
        if result.outcome != tasks_pb2.TASK_OUTCOME_SUCCEEDED:
            raise _calls.raised(result.end.value) or _killed(job, result)
        value = pickle.loads(result.end.value)
    except BaseException as error:
        ticket.set_exception(error.with_traceback(None))
        if result.exit_status == 127 and _calls.NO_PYTHON in str(error):
            raise
    else:
        ticket.set_result(value)


def abandon(job: Application, tickets: list[Ticket], why: str) -> None:
    """Fails futures whose job has ended. Those that were running get their records."""
    records: dict[int | None, Record] = {}
    with contextlib.suppress(Error):
        pool = job._describe().job.session or job.id
        for record in Application(job._link, job._leases, pool).records() if tickets else ():
            task = (record.get("tasks") or {}).get("interrupted")
            if task and task["job"] == job.id:
                records[task["index"]] = record
    for ticket in tickets:
        ticket.set_exception(TaskKilled(why, records.get(ticket._index)))


def _killed(job: Application, result: tasks_pb2.TaskResult) -> TaskKilled:
    record = None
    with contextlib.suppress(Refused):
        record = job._record(result.container) if result.container else None
    message = f"the task ended as {result.cause}, with status {result.exit_status}"
    if record:
        message += f": {record['rule']}" if record.get("rule") else ""
        message += f". See `heddle why {result.container}`"
        tail = (record["evidence"].get("stderr_tail") or "").splitlines()[-_STDERR_LINES:]
        message += "".join(f"\n  {line}" for line in tail)
    return TaskKilled(message, record)


def _print(job: Application, result: tasks_pb2.TaskResult) -> None:
    for log, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
        # A result is worth having even if its output is lost, or has nowhere to go.
        with contextlib.suppress(Error, AttributeError, OSError, ValueError):
            for text in codecs.iterdecode(job._task_output(result, log), "utf-8", "replace"):
                stream.write(text)
            stream.flush()
