"""The methods that `Client` and `Embedded` share."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypedDict, TypeVar, Unpack

import numpy as np

from ..core.errors import InputError, LooktwiceError
from ..core.imaging.images import Source
from ..core.inspection.request import Request
from ..core.results import Classification, Failure, Inspection
from ..dataset.examples import Supports, make_request

T = TypeVar("T")


class InspectOptions(TypedDict, total=False):
    good: Sequence[Source]  # Defect-free references for the supports.
    defects: Sequence[str]  # Enrolled defects. With none, and no supports, all are looked for.
    threshold: float | None  # Replaces the model's own.
    gate: str | None  # "default", "paper" or "off".
    both_passes: bool  # Run the reverse pass even when the forward pass has decided.
    segmenter: str | None  # "trained" or "general" alone, in place of the cascade.
    all_masks: bool  # Run the whole cycle, and keep the masks of one-shot findings below the threshold too.


class BaseClient(ABC):
    """A single image raises `LooktwiceError` when it fails. In a stream, a `Failure` takes its place.

    `model` defaults to the one given at construction, and then to "classify" or "inspect".
    """

    def __init__(self, model: str | None, in_flight: int) -> None:
        self.model, self.in_flight = model, in_flight
        self._tasks: dict[str, str] = {}

    @abstractmethod
    def models(self) -> list[str]:
        """The names that can be called."""

    @abstractmethod
    def describe(self, model: str) -> dict[str, Any]:
        """A model's `task`, `release`, classes or defects, and thresholds."""

    def classify(self, image: Source, *, model: str | None = None, both_passes: bool = False) -> Classification:
        return self._classify(model or self.model or "classify", image, both_passes)

    def inspect(
        self,
        image: Source,
        supports: Supports = (),
        *,
        model: str | None = None,
        **options: Unpack[InspectOptions],
    ) -> Inspection:
        return self._inspect(model or self.model or "inspect", image, make_request(supports, **options))

    def classify_many(
        self, images: Iterable[Source], *, model: str | None = None, both_passes: bool = False
    ) -> Iterator[Classification | Failure]:
        """Answers in input order, in constant memory."""
        name = model or self.model or "classify"
        return self._stream(name, "classify", lambda image: self._classify(name, image, both_passes), images)

    def inspect_many(
        self,
        images: Iterable[Source],
        supports: Supports = (),
        *,
        model: str | None = None,
        **options: Unpack[InspectOptions],
    ) -> Iterator[Inspection | Failure]:
        """Answers in input order, in constant memory."""
        name, request = model or self.model or "inspect", make_request(supports, **options)
        return self._stream(name, "inspect", lambda image: self._inspect(name, image, request), images)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    def _require(self, model: str, task: str) -> None:
        """Raise unless `model` is there and does `task`."""
        if self._tasks.get(model) != task:
            self._tasks[model] = self.describe(model)["task"]
        if self._tasks[model] != task:
            raise InputError(f"the model {model!r} is for {self._tasks[model]}, not {task}")

    @abstractmethod
    def _classify(self, model: str, image: Source, both_passes: bool) -> Classification: ...

    @abstractmethod
    def _inspect(self, model: str, image: Source, request: Request) -> Inspection: ...

    def _stream(
        self, model: str, task: str, answer: Callable[[Source], T], images: Iterable[Source]
    ) -> Iterator[T | Failure]:
        try:
            self._require(model, task)
        except InputError:
            raise
        except LooktwiceError as error:  # Spare each image its own wait for a server that is down.
            yield from (Failure(str(error)) for _ in images)
            return
        pending: deque[Future[T]] = deque()
        with ThreadPoolExecutor(self.in_flight) as pool:
            for image in images:
                pending.append(pool.submit(answer, snapshot(image)))
                if len(pending) >= self.in_flight:
                    yield _outcome(pending.popleft())
            yield from map(_outcome, pending)


def snapshot(image: Source) -> Source:
    """A camera loop often refills one buffer, which must not change while its frame waits."""
    return image.copy() if isinstance(image, np.ndarray) else image


def _outcome(future: Future[T]) -> T | Failure:
    try:
        return future.result()
    except LooktwiceError as error:
        return Failure(str(error))
