"""A least-recently-used cache with a limit in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class Cache:
    """Threads may share it: one makes a missing entry, and only those that want the same entry wait for it.

    The newest entry is kept even if it is over the limit alone, so that a repeated request is never slow.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries = OrderedDict[Hashable, Any]()
        self._being_made: set[Hashable] = set()
        self._changed = threading.Condition()

    def __contains__(self, key: Hashable) -> bool:
        with self._changed:
            return key in self._entries

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The entry for `key`, from `make` if there is none. If that fails, the next thread calls its own."""
        with self._changed:
            self._changed.wait_for(lambda: key not in self._being_made)
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
            self._being_made.add(key)
        try:
            entry = make()
            self._add(key, entry)
            return entry
        finally:
            with self._changed:
                self._being_made.remove(key)
                self._changed.notify_all()

    def _add(self, key: Hashable, entry: Sized) -> None:
        with self._changed:
            self._entries[key] = entry
            total = sum(each.nbytes for each in self._entries.values())
            while total > self._limit and len(self._entries) > 1:
                _, oldest = self._entries.popitem(last=False)
                total -= oldest.nbytes
