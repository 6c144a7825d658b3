"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from inspect import getdoc
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ..core.store import repository
from . import protocol
from .calls import Call
from .connection import PATIENCE, Tls
from .remote import Client
from .streams import snapshot

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """A method of `Client` as a coroutine, with the same parameters and docstring."""

    # Not `async def`, which would copy a frame only once its task starts: by then its buffer may hold the next.
    @wraps(method)
    def start(self: "AsyncClient", *arguments: P.args, **options: P.kwargs) -> Coroutine[Any, Any, T]:
        copied = snapshot((arguments, options))

        def work() -> T:
            arguments, options = copied()
            return method(self._client, *arguments, **options)

        return self._run(work)

    start.__doc__ = getdoc(method)  # It may be inherited, which `wraps` misses.
    return start


def _streamed(
    method: Callable[Concatenate[Client, P], Iterator[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncGenerator[T, None]]:
    """A stream of `Client` for `async for`, with the same parameters and docstring."""

    @wraps(method)
    async def stream(self: "AsyncClient", *arguments: P.args, **options: P.kwargs) -> AsyncGenerator[T, None]:
        answers = await self._run(lambda: method(self._client, *arguments, **options))
        loop = asyncio.get_running_loop()
        call = Call()
        waiter = ThreadPoolExecutor(1)  # Its own, so that a stream on a paused line holds up no other request.
        try:
            while (answer := await loop.run_in_executor(waiter, call.run, next, answers, None)) is not None:
                yield answer
        finally:
            call.cancel()
            waiter.shutdown(wait=False)

    return stream


class AsyncClient:
    """`Client` for asyncio. It takes the same arguments, and keeps up to `in_flight` requests open.

        async with AsyncClient("127.0.0.1:8001") as client:
            answer = await client.classify("part.png")
            async for answer in client.inspect_many(frames, model="housing"):
                print(answer)

    Reading files, encoding images and waiting all happen off the event loop. An array or a PIL image is copied at the
    call, so its buffer may be refilled at once. Cancelling a task, as `asyncio.wait_for` does, cancels its request on
    the server too. A stream takes an ordinary iterable, and reads it on another thread.
    """

    def __init__(
        self,
        url: str = protocol.DEFAULT_URL,
        model: str | None = None,
        *,
        timeout: float = repository.DEADLINE,
        in_flight: int = 16,
        patience: float = PATIENCE,
        tls: Tls | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._client = Client(
            url, model, timeout=timeout, in_flight=in_flight, patience=patience, tls=tls, headers=headers
        )
        self._pool = ThreadPoolExecutor(in_flight)

    models = _awaited(Client.models)
    describe = _awaited(Client.describe)
    classify = _awaited(Client.classify)
    inspect = _awaited(Client.inspect)
    classify_many = _streamed(Client.classify_many)
    inspect_many = _streamed(Client.inspect_many)

    async def close(self) -> None:
        """End the open requests and streams, and free the connection."""
        self._client.close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, work: Callable[[], T]) -> T:
        call = Call()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, call.run, work)
        finally:
            call.cancel()
