"""Objects that a worker keeps from one task to the next.

There is one map for each worker process. A key names one entry, whatever its scope.
"""

from typing import Any, Literal

__all__ = ["Scope", "delete", "get", "put"]

Scope = Literal["vertex", "dag", "session"]
"""An entry lasts until a task of another vertex comes, or of another DAG, or of another session.

A job of tasks is a DAG with one vertex.
"""

_DROPPED = {
    "vertex": ("vertex",),
    "dag": ("vertex", "dag"),
    "session": ("vertex", "dag", "session"),
}

_entries: dict[str, tuple[Any, Scope]] = {}
_puts = 0


def put(key: str, value: object, scope: Scope = "dag") -> None:
    """Keeps `value`, in place of any entry with that key. Its memory is not taken for a leak."""
    global _puts
    if scope not in ("vertex", "dag", "session"):
        raise ValueError(f"{scope!r} is not a scope: write 'vertex', 'dag' or 'session'")
    _entries[key] = (value, scope)
    _puts += 1


def get(key: str, default: Any = None) -> Any:
    """The object that is kept under `key`, or else `default`."""
    return _entries.get(key, (default,))[0]


def delete(key: str) -> bool:
    """Drops an entry, and says whether there was one."""
    return _entries.pop(key, None) is not None


def _expire(changed: str) -> None:
    if dropped := _DROPPED.get(changed):
        for key, (_, scope) in list(_entries.items()):
            if scope in dropped:
                del _entries[key]
