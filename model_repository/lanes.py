"""Where requests wait. Each range of picture sizes has its own queue and workers, so large ones hold up no small one.

The limits here bound the server's memory, as docs/client.md works out.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import QueueFullError
from .callers import Caller

# The most pixels that a lane takes, and its workers. With two, one decodes while the other waits for a graph.
LANES = {500_000: 2, 2_500_000: 2, 10_000_000: 2, 32_000_000: 1, math.inf: 1}
CHECK_SECONDS = 0.005  # How long a worker waits to hear of a caller, before it turns to the next in line.


@dataclass(frozen=True)
class Job:
    caller: Caller
    task: Any  # What the decide step made of the request.
    nbytes: int


@dataclass(frozen=True)
class Limits:
    """For each lane. A request that finds the queue empty is let in whatever its bytes."""

    requests: int
    nbytes: int
    batch: int  # The most jobs that a worker takes together.


class Lane:
    """A queue, first come first served, and the threads that hand its jobs to `work`."""

    def __init__(self, workers: int, limits: Limits, work: Callable[[Sequence[Job]], None]) -> None:
        self._limits = limits
        self._work = work
        self._waiting: list[Job] = []
        self._closed = False
        self._changed = threading.Condition()
        self.threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(workers)]
        for thread in self.threads:
            thread.start()

    def put(self, job: Job) -> None:
        with self._changed:
            if not self._has_room(job):
                for other in self._waiting:
                    if other.caller.ticks_away > 1:  # Almost surely gone, and a live request needs its place.
                        other.caller.give_up()
            if not self._has_room(job):
                raise QueueFullError("exceeds the maximum queue size")  # Callers know Triton's own words.
            self._waiting.append(job)
            self._changed.notify()

    def refresh(self) -> int:
        """Take note of callers that have come back or gone. Returns how many jobs wait."""
        with self._changed:
            self._forget_settled()
            if self._waiting:
                self._changed.notify_all()
            return len(self._waiting)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _has_room(self, job: Job) -> bool:
        self._forget_settled()
        nbytes = job.nbytes + sum(other.nbytes for other in self._waiting)
        return not self._waiting or (len(self._waiting) < self._limits.requests and nbytes <= self._limits.nbytes)

    def _forget_settled(self) -> None:
        self._waiting = [job for job in self._waiting if not job.caller.settled]

    def _serve(self) -> None:
        while not self._closed:
            if jobs := self._take():
                self._work(jobs)
            del jobs  # An idle worker must not keep its last frame in memory.

    def _take(self) -> list[Job]:
        """The jobs at the front, if their callers are known to be there. Otherwise wait for news, and return none."""
        with self._changed:
            self._forget_settled()
            front = [job for job in self._waiting if not job.caller.away][: self._limits.batch]
            doubtful = [job.caller for job in front if job.caller.in_doubt]
            if front and not doubtful:
                taken = {job.caller for job in front}
                self._waiting = [job for job in self._waiting if job.caller not in taken]
                return front
            for caller in doubtful:
                caller.check()
            if doubtful:
                self._changed.wait_for(lambda: all(each.settled or not each.away for each in doubtful), CHECK_SECONDS)
            elif not self._closed:
                self._changed.wait()
            return []
