"""Compare a served release's answers with its reference answers, in the background."""

import threading
import time
from concurrent.futures import Future
from pathlib import Path

from ..export import parity, releases
from .api import Api
from .triton import TritonFailure

IDLE_SECONDS = 30
STUCK_SECONDS = 60  # For no call of any graph to finish. One call takes under a second on two cores.


class AnswerCheck:
    """Starts at once. It may queue behind other requests for any time, as long as the release is getting work done."""

    def __init__(self, decide_step: Path, api: Api) -> None:
        self._release, self._api = decide_step.stem, api
        self._graphs = [step.name for step in releases.steps_of(decide_step) if step != decide_step]
        self._outcome: Future[object] = Future()
        self._executions, self._last_progress = 0, time.monotonic()
        threading.Thread(target=self._run, args=[decide_step], daemon=True).start()

    def is_done(self) -> bool:
        """Raises `TritonFailure` if the release is stuck."""
        if self._outcome.done():
            return True
        statistics = self._api.statistics()
        executions = sum(statistics[graph]["execution_count"] for graph in self._graphs if graph in statistics)
        if executions > self._executions:
            self._executions, self._last_progress = executions, time.monotonic()
        if time.monotonic() - self._last_progress > STUCK_SECONDS:
            raise TritonFailure(f"{self._release} is stuck: it has had work, and done none, for {STUCK_SECONDS} s")
        return False

    @property
    def error(self) -> BaseException | None:
        """Once it is done: why the release failed the check."""
        return self._outcome.exception()

    def _run(self, decide_step: Path) -> None:
        try:
            self._outcome.set_result(parity.check_served(decide_step, self._api.infer))
        except Exception as error:  # A broken release can answer anything at all.
            self._outcome.set_exception(error)


class IdleProbe:
    """Checks a live model again whenever it has answered nobody for a while: it is either idle or broken."""

    def __init__(self, decide_step: Path, api: Api) -> None:
        self._decide_step, self._api = decide_step, api
        self._answered, self._last_answer = 0, time.monotonic()
        self._check: AnswerCheck | None = None

    def update(self, answered: int) -> None:
        """`answered` counts the ensemble's successful requests. Raises `TritonFailure` if the model is broken."""
        if answered != self._answered:
            self._answered, self._last_answer = answered, time.monotonic()
        if self._check is None:
            if time.monotonic() - self._last_answer > IDLE_SECONDS:
                self._check = AnswerCheck(self._decide_step, self._api)
        elif self._check.is_done():
            error = self._check.error
            self._check, self._last_answer = None, time.monotonic()
            if error and "queue size" not in str(error):  # A full queue is no fault.
                raise TritonFailure(f"{self._decide_step.stem} no longer passes its check: {error}")
