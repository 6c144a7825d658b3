"""Serve a repository, and start Triton again when it dies or sticks. `serve` and the container both run this."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from ..core.errors import LooktwiceError, ModelError
from ..core.store import ensembles
from ..export import servers
from .live_folder import LiveFolder
from .rollout import LOAD_SECONDS, History, Rollout, choices
from .triton import Launch, Triton, TritonFailure

TICK_SECONDS = 0.1  # Between looks at the processes.
ROUND_SECONDS = 0.5  # Between looks at the repository.
FIRST_PAUSE, LONGEST_PAUSE = 1, 30  # Seconds before a restart. The pause doubles ...
STABLE_SECONDS = 300  # ... until a Triton has run for this long.
FAILED_STARTS = 8  # In a row, after which the supervisor gives up.


class _Stopped(Exception):
    pass


class Supervisor:
    """`log` takes every line, Triton's too. `say` takes the supervisor's own, apart from those of a normal start."""

    def __init__(
        self,
        repository: Path,
        launch: Launch,
        workspace: Path,
        *,
        log: Callable[[str], object],
        say: Callable[[str], None] | None = None,
        check_answers: bool = True,
    ) -> None:
        self.started = threading.Event()  # Set once the models have first been served.
        self.triton: Triton
        self._repository, self._launch, self._folder = repository, launch, LiveFolder(workspace)
        self._log, self._tell_user, self._check_answers = log, say, check_answers
        self._history, self._stopping = History(), threading.Event()
        self._publish: Callable[[servers.Verdicts], None] = lambda verdicts: None
        self._failed_starts = 0

    def stop(self) -> None:
        """Have `run` return. Any thread, or a signal handler, may call this."""
        self._stopping.set()

    def run(self) -> None:
        """Serve until `stop`. Raises if no model can be served at first, or if Triton keeps failing to start."""
        with ExitStack() as stack, suppress(_Stopped):
            try:
                self._publish = stack.enter_context(servers.registered(self._repository))
            except OSError:
                folder = self._repository / servers.FOLDER
                self._say(f"{folder} is not writable, so an export must be given --url to learn of a refusal")
            pause = FIRST_PAUSE
            while True:
                began = time.monotonic()
                failure = self._run_triton()
                if self._failed_starts >= FAILED_STARTS:
                    raise ModelError(f"Triton has failed to start {FAILED_STARTS} times in a row: {failure}")
                if time.monotonic() - began > STABLE_SECONDS:
                    pause = FIRST_PAUSE
                self._say(f"{failure}\nStarting Triton again in {pause} s")
                if self._stopping.wait(pause):
                    return
                pause = min(2 * pause, LONGEST_PAUSE)

    def _run_triton(self) -> TritonFailure:
        """Serve on one Triton, until it fails."""
        self._failed_starts += 1
        self._prepare_folder()
        self.triton, gently = Triton(self._launch, self._folder.models, self._log), True
        try:
            self._serve()
        except TritonFailure as failure:
            gently = False
            if not self.started.is_set() and not self._history.strikes:  # No release is to blame.
                raise ModelError(f"Triton did not start: {failure}") from failure
            return failure
        finally:
            self.triton.stop(gently)

    def _prepare_folder(self) -> None:
        history = self._history
        self._folder.clear(kept=set(history.last_served.values()))
        for name in ensembles.names(self._repository):
            self._folder.announce(name)
            # Triton starts sooner with all its releases at hand. But one that may have crashed it is loaded alone.
            usable = (each for each in choices(self._repository, name, history) if each.stem not in history.refused)
            if not history.strikes and (decide := next(usable, None)):
                with suppress(LooktwiceError):  # Its trial will meet the same error, and report it.
                    self._folder.add(decide)

    def _serve(self) -> NoReturn:
        if self._history.strikes:
            self._wait_for_triton()
        rollout = Rollout(
            self._repository,
            self._folder,
            self.triton,
            self._history,
            wait_until=self._wait_until,
            say=self._say,
            log=self._log,
            check_answers=self._check_answers,
        )
        rollout.follow()
        if not rollout.serving:
            reasons = "; ".join(f"{release}: {reason}" for release, reason in self._history.refused.items())
            self._history.refused = {}
            kind = TritonFailure if self.started.is_set() else ModelError
            raise kind(f"no model of {self._repository} can be served. {reasons}")
        self._failed_starts, published = 0, None
        self.started.set()
        while True:
            if rollout.verdicts != published:
                with suppress(OSError):  # A full disk must not stop the server. The next round tries again.
                    self._publish(rollout.verdicts)
                    published = rollout.verdicts
            self._wait_until(lambda: False, ROUND_SECONDS)
            rollout.follow()
            rollout.probe()

    def _wait_for_triton(self) -> None:
        """On a folder with no release in it, so a failure now is none of theirs."""
        try:
            if not self._wait_until(self.triton.api.is_live, LOAD_SECONDS):
                raise TritonFailure(f"Triton has not answered in {LOAD_SECONDS} s")
        except TritonFailure:
            self._history.strikes.clear()
            raise

    def _wait_until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """All waiting is done here, so that a fault or a stop is noticed at any time."""
        deadline = time.monotonic() + seconds
        while not condition():
            if self._stopping.wait(TICK_SECONDS):
                raise _Stopped
            self.triton.check_processes()
            if time.monotonic() > deadline:
                return False
        return True

    def _say(self, text: str, routine: bool = False) -> None:
        for line in text.splitlines():
            with suppress(OSError):
                self._log(f"looktwice {datetime.now():%Y-%m-%d %H:%M:%S} {line}")
                if self._tell_user and (self.started.is_set() or not routine):
                    self._tell_user(line)
