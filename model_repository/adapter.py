"""What both decide steps need from Triton's Python backend. Each release carries a copy.

`execute` only takes requests in, and worker threads answer them. So the step knows how long each request has waited
and what it weighs, which Triton's own queue does not tell.
"""

import json
import math
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from ..core.errors import InputError, LooktwiceError, ModelError
from ..core.imaging import images
from ..core.runtime import machine
from ..core.store import manifest, repository
from ..core.wire import PROBE, Tensors
from . import callers, ensemble
from .bls import BlsRunner
from .callers import Answer, Caller, Outcome
from .lanes import LANES, Job, Lane, Limits
from .metrics import Metrics

STOP_SECONDS = 1.0

T = TypeVar("T")


class Step(ABC):
    """A decide step: the release in `folder`, calling its graphs through BLS."""

    folder: Path

    @abstractmethod
    def read(self, tensors: Tensors) -> tuple[Any, int]:
        """A request as a task for `decide`, and the pixels that it will decode. This must be quick."""

    @abstractmethod
    def decide(self, jobs: Sequence[Job]) -> Sequence[Outcome]:
        """An outcome for each job. Several threads call this at once."""

    def batch(self) -> int:
        """The most jobs that `decide` takes together."""
        return 1

    def initialize(self, args: dict[str, str]) -> None:
        cv2.setNumThreads(1)  # The graphs have the cores.
        self.release = manifest.read(self.folder, "release")
        machine.check_engines(self.release)
        self.runner = BlsRunner(self.release)
        self.decider: Any = repository.make_decider(self.release, self.runner)
        self.metrics = Metrics(self.release["model"])

        parameters = json.loads(args["model_config"])["parameters"]
        limits = Limits(
            requests=int(parameters["max_waiting_requests"]["string_value"]),
            nbytes=int(parameters["max_waiting_megabytes"]["string_value"]) * 2**20,
            batch=self.batch(),
        )
        self._lanes = {pixels: Lane(workers, limits, self._work) for pixels, workers in LANES.items()}
        self._callers: dict[int, Caller] = {}  # By ticket.
        self._stopping = threading.Event()
        self._timer = threading.Thread(target=self._keep_time, daemon=True)
        self._timer.start()

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            if ensemble.TICKET not in tensors:
                self._admit(request, tensors)
            elif caller := self._callers.get(int(tensors[ensemble.TICKET].flat[0])):
                caller.receive(request)
                if not caller.settled:  # It may be waiting in a lane for this news.
                    self._refresh_lanes()
            else:
                callers.respond(request.get_response_sender(), error=callers.lost_ticket())

    def finalize(self) -> None:
        """Triton unloads a step only when no caller waits for it. A worker can at most be ending a dropped job."""
        self._stopping.set()
        for lane in self._lanes.values():
            lane.close()
        for thread in (self._timer, *(thread for lane in self._lanes.values() for thread in lane.threads)):
            thread.join(STOP_SECONDS)
        self.metrics.close()

    def _admit(self, request: Any, tensors: Tensors) -> None:
        record = partial(self._record, counted=request.request_id() != PROBE)
        caller = Caller(request, ensemble.visits(self.release), record)
        self._callers[caller.ticket] = caller
        if refusal := attempt(self._enqueue, caller, tensors):
            caller.settle(refusal)

    def _enqueue(self, caller: Caller, tensors: Tensors) -> None:
        if any(len(values) != 1 for values in tensors.values()):
            raise InputError("send one image a request, with a batch size of 1: the server batches requests")
        # Copies, because Triton's shared memory never shrinks from the most that it has held.
        own = {name: values[0].copy() for name, values in tensors.items() if values.size}
        task, pixels = self.read(own)
        lane = next(lane for most, lane in self._lanes.items() if pixels <= most)
        lane.put(Job(caller, task, nbytes=sum(map(_nbytes, own.values()))))

    def _work(self, jobs: Sequence[Job]) -> None:
        outcomes = attempt(self.decide, jobs)
        if isinstance(outcomes, LooktwiceError):
            outcomes = [outcomes] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            attempt(job.caller.settle, outcome)

    def _record(self, outcome: Outcome, counted: bool) -> None:
        if counted:
            attempt(outcome.count if isinstance(outcome, Answer) else partial(self.metrics.failed, outcome))

    def _keep_time(self) -> None:
        """Drop the requests whose time is up, also while every worker is busy."""
        while not self._stopping.wait(callers.TICK_SECONDS):
            for caller in list(self._callers.values()):
                attempt(caller.tick)
                if caller.closed:
                    del self._callers[caller.ticket]
            attempt(self.metrics.waiting, self._refresh_lanes())

    def _refresh_lanes(self) -> int:
        return sum(lane.refresh() for lane in self._lanes.values())


def count_pixels(pictures: Iterable[bytes | np.ndarray]) -> int:
    """By their headers. One that is unreadable counts as none: the worker says what is wrong with it."""
    total = 0
    for picture in pictures:
        with suppress(InputError):
            total += math.prod(images.size(picture))
    return total


def attempt(work: Callable[..., T], *arguments: Any) -> T | LooktwiceError:
    """Keep one request's failure from the others, and tracebacks from the client."""
    try:
        return work(*arguments)
    except LooktwiceError as error:
        # Its traceback would keep the request's pixels and features in memory.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    except Exception as error:
        traceback.print_exc(file=sys.stderr)
        return ModelError(f"internal error ({type(error).__name__}): see the server's log")


def _nbytes(values: np.ndarray) -> int:
    return sum(map(len, values.flat)) if values.dtype == object else values.nbytes
