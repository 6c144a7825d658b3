"""Answer a run of images in order, several at a time, each as soon as it and those before it are done."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from ..core.errors import InputError, LooktwiceError
from ..core.imaging import images
from ..core.results import Failure
from .calls import Call

T = TypeVar("T")


def stream(
    answer: Callable[[images.Source], T], sources: Iterable[images.Source], in_flight: int, call: Call
) -> Generator[T | Failure, None, None]:
    """A thread of its own reads `sources`, since a camera may block there while an answer is ready.

    What `sources` raises comes after the answers before it. Ending early cancels `call`, and does not wait.
    """
    pending: SimpleQueue[Future[T | Failure] | None] = SimpleQueue()  # None ends the stream.
    room = threading.Semaphore(in_flight)
    pool = ThreadPoolExecutor(in_flight)

    def outcome(image: Callable[[], images.Source]) -> T | Failure:
        try:
            return call.run(answer, image())
        except LooktwiceError as error:
            return Failure(str(error))

    def read() -> None:
        try:
            room.acquire()
            for source in sources:
                pending.put(pool.submit(outcome, snapshot(source, read_files=True)))
                room.acquire()
                if call.cancelled.done():
                    break
        except BaseException as error:
            failed: Future[T | Failure] = Future()
            failed.set_exception(error)
            pending.put(failed)
        pending.put(None)

    def wake(_: object) -> None:
        pending.put(None)
        room.release()

    call.cancelled.add_done_callback(wake)
    threading.Thread(target=read, daemon=True).start()  # A camera that never returns must not hold up the exit.
    try:
        while future := pending.get():
            yield call.result(future)
            room.release()
        call.check()  # A stream that was cut short must not look complete.
    finally:
        call.cancel()
        pool.shutdown(wait=False, cancel_futures=True)


def snapshot(value: T, read_files: bool = False) -> Callable[[], T]:
    """Copy the pictures in `value` now, since a camera often refills one buffer, or rewrites one file.

    The result gives the copy, or raises what was wrong with the picture.
    """
    try:
        copy = _copied(value, read_files)
    except InputError as error:
        failed: Future[T] = Future()
        failed.set_exception(error)
        return failed.result
    return lambda: copy


def _copied(value: Any, read_files: bool) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Image.Image):  # It may lie over a camera's buffer, or over a file that will be closed.
        return images.load(value)
    if isinstance(value, list | tuple):
        return [_copied(item, read_files) for item in value]
    if isinstance(value, dict):
        return {name: _copied(item, read_files) for name, item in value.items()}
    return images.read_bytes(value) if read_files and images.is_path(value) else value
