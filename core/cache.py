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
    """The newest entry is kept even if it is over the limit alone, so that a repeated request is never slow."""

    def __init__(self, limit: int) -> None:
        self._limit, self._entries = limit, OrderedDict[Hashable, Any]()
        self._lock = threading.RLock()  # Held while making, so that two threads do not encode one support.

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = make()
                total = sum(entry.nbytes for entry in self._entries.values())
                while total > self._limit and len(self._entries) > 1:
                    total -= self._entries.popitem(last=False)[1].nbytes
            self._entries.move_to_end(key)
            return self._entries[key]
