"""Give up a request from another thread: when its stream is closed, or the task that awaits it is cancelled."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from ..core.errors import ModelError

T = TypeVar("T")


class Call:
    """Work that may be cancelled. The code that does it finds the call with `current`, and waits only through it."""

    def __init__(self) -> None:
        self.cancelled: Future[Any] = Future()

    def cancel(self) -> None:
        with suppress(InvalidStateError):  # It was cancelled already.
            self.cancelled.set_result(None)

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        self.check()
        token = _current.set(self)
        try:
            return work(*arguments)
        finally:
            _current.reset(token)

    def check(self) -> None:
        if self.cancelled.done():
            raise ModelError("the request was given up, because its client or its stream was closed")

    def result(self, future: Future[T]) -> T:
        wait([future, self.cancelled], return_when=FIRST_COMPLETED)
        self.check()
        return future.result()

    def sleep(self, seconds: float) -> None:
        wait([self.cancelled], seconds)
        self.check()


_current: ContextVar[Call | None] = ContextVar("call", default=None)


def current() -> Call:
    """The call that this thread is running, or else a new one."""
    return _current.get() or Call()
