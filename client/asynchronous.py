"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from ..core.imaging.images import Source
from ..core.results import Classification, Failure, Inspection
from ..dataset.examples import Supports
from . import protocol
from .base import InspectOptions
from .remote import Client

T = TypeVar("T")


class AsyncClient:
    """`Client`, awaited. Reading files, coding images and waiting all happen off the event loop."""

    def __init__(
        self,
        url: str = protocol.DEFAULT_URL,
        model: str | None = None,
        *,
        in_flight: int = 16,
        **options: Any,
    ) -> None:
        self._client = Client(url, model, in_flight=in_flight, **options)
        self._pool = ThreadPoolExecutor(in_flight)

    async def models(self) -> list[str]:
        return await self._run(self._client.models)

    async def describe(self, model: str) -> dict[str, Any]:
        return await self._run(partial(self._client.describe, model))

    async def classify(self, image: Source, *, model: str | None = None, both_passes: bool = False) -> Classification:
        return await self._run(partial(self._client.classify, image, model=model, both_passes=both_passes))

    async def inspect(
        self,
        image: Source,
        supports: Supports = (),
        *,
        model: str | None = None,
        **options: Unpack[InspectOptions],
    ) -> Inspection:
        return await self._run(partial(self._client.inspect, image, supports, model=model, **options))

    def classify_many(
        self, images: Iterable[Source], *, model: str | None = None, both_passes: bool = False
    ) -> AsyncIterator[Classification | Failure]:
        return self._stream(partial(self._client.classify_many, images, model=model, both_passes=both_passes))

    def inspect_many(
        self,
        images: Iterable[Source],
        supports: Supports = (),
        *,
        model: str | None = None,
        **options: Unpack[InspectOptions],
    ) -> AsyncIterator[Inspection | Failure]:
        return self._stream(partial(self._client.inspect_many, images, supports, model=model, **options))

    async def close(self) -> None:
        self._client.close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, call)

    async def _stream(self, start: Callable[[], Iterator[T]]) -> AsyncIterator[T]:
        answers = await self._run(start)
        while (answer := await self._run(lambda: next(answers, None))) is not None:
            yield answer
