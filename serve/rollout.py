"""Keep one run of Triton serving what the repository asks for, as far as that passes its checks.

A release is copied in, loaded and asked for its reference answers. Only then is the live ensemble pointed at it.
"""

import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..core.errors import LooktwiceError, ModelError, UnavailableError
from ..core.store import ensembles, manifest
from ..core.store.repository import DEADLINE, DECIDE, MODELS
from ..export import releases, servers
from .checks import AnswerCheck, IdleProbe
from .live_folder import LiveFolder
from .triton import Triton, TritonFailure

LOAD_SECONDS = 300
RETRY_SECONDS = 60  # How often a model with no usable release is tried again.
STRIKES = 2  # A release is refused once Triton, or one of its own steps, has failed this often during its trial.

WaitUntil = Callable[[Callable[[], bool], float], bool]  # Given a condition and seconds. Returns whether it came true.


class Say(Protocol):
    def __call__(self, text: str, routine: bool = False) -> None: ...


@dataclass
class History:
    """What outlasts a restart of Triton. Releases are named NAME.RELEASE."""

    last_served: dict[str, str] = field(default_factory=dict)  # By model.
    refused: dict[str, str] = field(default_factory=dict)  # With the reason.
    strikes: Counter[tuple[str, bool]] = field(default_factory=Counter)  # By release, and whether engines were used.


def choices(repository: Path, name: str, history: History) -> Iterator[Path]:
    """The decide steps that could serve a model, best first: the current one, the last served, then earlier ones."""
    current = None
    with suppress(LooktwiceError):
        current = ensembles.current(repository, name)
    if current and current.match(f"{MODELS}/{name}.*.{DECIDE}"):
        yield current
    if name in history.last_served:
        yield repository / MODELS / f"{history.last_served[name]}.{DECIDE}"
    with suppress(OSError):  # An export may be removing some.
        for decide in releases.retired(repository, name):
            # One that is newer than the current release was rolled back, so somebody has rejected it.
            if current is None or (decide != current and _made_at(decide) <= _made_at(current)):
                yield decide


class Rollout:
    """Its methods raise `TritonFailure` when Triton must be started again. The next Triton gets a new `Rollout`."""

    def __init__(
        self,
        repository: Path,
        folder: LiveFolder,
        triton: Triton,
        history: History,
        *,
        wait_until: WaitUntil,
        say: Say,
        log: Callable[[str], object],
        check_answers: bool,
    ) -> None:
        self.serving: dict[str, str] = {}  # The release of each live model.
        self._repository, self._folder, self._triton, self._history = repository, folder, triton, history
        self._wait_until, self._check_answers = wait_until, check_answers
        self._say, self._log = say, log
        self._accepted: dict[str, float] = {}  # With the time until which each must stay loaded.
        self._down_since: dict[str, float] = {}
        self._probes: dict[str, IdleProbe] = {}

    @property
    def verdicts(self) -> servers.Verdicts:
        return self._history.refused | dict.fromkeys(self._accepted)

    def follow(self) -> None:
        """Act on whatever has changed in the repository."""
        # Read first: a change ends its proposal only after it has repointed the ensemble, so neither can be missed.
        proposed = servers.proposed(self._repository)
        wanted = set(proposed)
        for name in self._names():
            wanted |= self._serve(name)
        for release in proposed:
            self._admit(self._repository / MODELS / f"{release}.{DECIDE}", needs_engines=True)
        self._history.refused = {release: why for release, why in self._history.refused.items() if release in wanted}
        for release, until in list(self._accepted.items()):
            if release not in wanted and time.monotonic() > until:
                self._unload(release)

    def probe(self) -> None:
        """Raise `TritonFailure` if a live model has stopped giving its reference answers."""
        statistics = self._triton.api.statistics()
        for name, probe in self._probes.items():
            probe.update(statistics[name]["inference_stats"]["success"]["count"] if name in statistics else 0)

    def _names(self) -> list[str]:
        """The models to serve. One whose folder was deleted stops, unless the whole repository has gone."""
        names = ensembles.names(self._repository)
        if not names:
            return list(self._history.last_served)
        for name in self.serving.keys() - set(names):
            self._say(f"{name}: no longer in the repository")
            self._folder.remove_ensemble(name)
            self._probes.pop(name, None)
            del self.serving[name], self._history.last_served[name]
        return names

    def _serve(self, name: str) -> set[str]:
        """Serve the best release of a model that passes its checks. Returns all that were considered."""
        considered, now = set(), time.monotonic()
        if now - self._down_since.get(name, now) > RETRY_SECONDS:
            del self._down_since[name]
            return considered  # Its refusals are then forgotten, and the next round tries each release again.
        for decide in choices(self._repository, name, self._history):
            considered.add(decide.stem)
            if self._admit(decide, needs_engines=False):
                self._switch(name, decide.stem)
                return considered
        if name not in self._down_since:
            self._down_since[name] = time.monotonic()
            self._folder.remove_ensemble(name)
            self._say(f"{name}: NOT SERVED, since it has no usable release. Export it again")
        return considered

    def _switch(self, name: str, release: str) -> None:
        self._accepted[release] = time.monotonic() + DEADLINE  # A request that starts now may take that long.
        if self.serving.get(name) == release:
            return
        decide, api = self._folder.decide_step(release), self._triton.api
        self._folder.point_at(release)
        if not self._wait_until(lambda: api.step_of(name) == decide.name, LOAD_SECONDS):
            raise TritonFailure(f"Triton has not loaded the ensemble {name} in {LOAD_SECONDS} s")
        self.serving[name] = self._history.last_served[name] = release
        self._down_since.pop(name, None)
        if self._check_answers:
            self._probes[name] = IdleProbe(decide, api)
        try:
            is_current = ensembles.current(self._repository, name).stem == release
            instead = "" if is_current else ", IN PLACE OF the repository's current one"
        except LooktwiceError as error:
            instead = f", since {error}"
        self._say(f"{name}: serving release {release.partition('.')[2]}{instead}", routine=not instead)

    def _admit(self, decide: Path, needs_engines: bool) -> bool:
        """Whether a release may serve. It is tried the first time that this is asked.

        A new release must load with its engines. One that is already in service may do without, if they are stale.
        """
        release = decide.stem
        if release not in self.verdicts:
            reason = self._try(decide, engines=True)
            if reason and not needs_engines and _has_engines(decide):
                self._say(f"{release}: trying its graphs WITHOUT THEIR ENGINES, which are faster, since {reason}")
                reason = self._try(decide, engines=False)
            if reason:
                self._history.refused[release] = reason
                self._say(f"{release}: REFUSED: {reason}")
            else:
                self._accepted[release] = 0
                self._triton.watch(release)
        return release in self._accepted

    def _try(self, decide: Path, engines: bool) -> str | None:
        """Load and check a release. If it fails, unload it and return why."""
        strikes, trial = self._history.strikes, (decide.stem, engines)
        while strikes[trial] < STRIKES:
            try:
                self._load_and_check(decide, engines)
            except TritonFailure:
                strikes[trial] += 1
                raise
            except UnavailableError:  # One of its steps died, perhaps through no fault of its own.
                strikes[trial] += 1
                self._withdraw(decide.stem)
            except LooktwiceError as error:
                self._withdraw(decide.stem)
                return str(error)
            else:
                del strikes[trial]
                return None
        return f"Triton or one of its steps died or hung each time that it was tried, {STRIKES} times: see the log"

    def _load_and_check(self, decide: Path, engines: bool) -> None:
        steps = self._folder.add(decide, engines)
        errors, api = self._triton.load_errors, self._triton.api

        def has_finished() -> bool:
            return any(step in errors for step in steps) or all(api.is_loaded(step) for step in steps)

        if not self._wait_until(has_finished, LOAD_SECONDS):
            raise TritonFailure(f"Triton has not loaded {decide.stem} in {LOAD_SECONDS} s")
        if failed := [step for step in steps if step in errors]:
            raise ModelError(f"Triton cannot load {failed[0]}: {errors[failed[0]]}")
        if self._check_answers:
            check = AnswerCheck(self._folder.decide_step(decide.stem), api)
            self._wait_until(check.is_done, float("inf"))
            if isinstance(check.error, LooktwiceError):
                raise check.error
            if check.error:
                with suppress(OSError):
                    self._log("".join(traceback.format_exception(check.error)))
                raise ModelError("its manifest or its answers cannot be read: see the log") from check.error

    def _withdraw(self, release: str) -> None:
        """Unload a release and delete its copy.

        Triton may be loading it again at this moment, and would hang for ever if its code vanished. So the configs go
        first, and the rest once Triton has missed each of them.
        """
        self._triton.without_config.clear()
        steps = self._folder.remove_configs(release)
        if not self._wait_until(lambda: self._triton.without_config.issuperset(steps), LOAD_SECONDS):
            raise TritonFailure(f"Triton has not let go of {release} in {LOAD_SECONDS} s")
        self._folder.remove(release)
        for step in steps:
            self._triton.load_errors.pop(step, None)

    def _unload(self, release: str) -> None:
        del self._accepted[release]
        self._triton.unwatch(release)
        self._withdraw(release)


def _made_at(decide: Path) -> str:
    """A release's id is its date and time, and then four random digits."""
    return decide.stem.rpartition("-")[0]


def _has_engines(decide: Path) -> bool:
    try:
        return "engines" in manifest.read(decide, "release")
    except LooktwiceError:
        return False
