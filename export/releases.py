"""Change what a repository serves, also while servers are running on it. Nothing here needs PyTorch.

A release's steps are renamed in first. Once every running server has accepted them, the ensemble is repointed with
one more rename. The release before it is kept, for a rollback and for a server to fall back on.
"""

import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..core.errors import InputError
from ..core.store import manifest
from ..core.store.ensembles import current, read_config
from ..core.store.repository import CONFIG, DEADLINE, DECIDE, MODELS, Settings, read_settings, step_name
from . import configs, decide_step, parity, servers

RETIRED = "retired"  # Holds an empty file for each release that was replaced, made at that moment.
STAGING = ".staging"  # Beside `models/` and not in it, where Triton would take any folder for a model.
# For a plain Triton that polls `models/` itself: it must not meet the new ensemble before it has seen its steps.
POLL_SECONDS = 1.5

WaitUntilReady = Callable[[Path], None]  # Raises unless some servers have accepted the release of this decide step.


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def steps_of(decide: Path) -> list[Path]:
    """The folders of a release. Its decide step comes last, since it is of no use without the graphs."""
    graphs = sorted(step for step in decide.parent.glob(f"{decide.stem}.*") if step != decide)
    return [*graphs, decide]


def retired(repository: Path, name: str) -> list[Path]:
    """The decide steps of the releases that a model has served before, the last replaced first."""
    markers = sorted((repository / RETIRED).glob(f"{name}.*"), key=lambda marker: marker.stat().st_mtime_ns)
    steps = [repository / MODELS / f"{marker.name}.{DECIDE}" for marker in reversed(markers)]
    return [step for step in steps if step.exists()]


@contextmanager
def changing(repository: Path) -> Iterator[Path]:
    """An empty folder to build steps in. One change runs at a time, and clears up after a killed one."""
    with FileLock(repository / ".lock"):
        shutil.rmtree(repository / STAGING, ignore_errors=True)
        (repository / STAGING).mkdir()
        try:
            yield repository / STAGING
        finally:
            shutil.rmtree(repository / STAGING, ignore_errors=True)


def clone(original: Path, staging: Path) -> tuple[Path, manifest.Manifest]:
    """A copy of a release under a new id. Takes and returns a decide step, and also returns the new manifest.

    The manifest is written in today's format, so the copy gets today's code, whichever looktwice made the original.
    """
    document = manifest.read(original, "release")
    model, release = document["model"], new_id()
    for graph in document["graphs"]:
        step = staging / step_name(model, release, graph)
        # Not hard links: a new link changes the original's ctime, and a Triton that polls it would reload it.
        shutil.copytree(original.with_suffix(f".{graph}"), step)
        configs.write(step, read_config(step))
    decide = staging / step_name(model, release, DECIDE)
    decide_step.write(decide, document["task"])
    shutil.copytree(original / parity.FOLDER, decide / parity.FOLDER)
    manifest.write(decide, "release", document | {"release": release, "cloned_from": document["release"]})
    return decide, manifest.read(decide, "release")


def install(decide_steps: Sequence[Path], repository: Path, wait: WaitUntilReady | None = None) -> None:
    """Serve these staged releases. If a server refuses one, all are taken out again and nothing has changed."""
    models, staging = repository / MODELS, repository / STAGING
    steps = [step.name for decide in decide_steps for step in steps_of(decide)]
    installed = [models / decide.name for decide in decide_steps]
    manifest.flush(staging)
    models.mkdir(exist_ok=True)
    was_empty = not any(models.iterdir())
    for step in steps:
        (staging / step).rename(models / step)
    try:
        if not _ask_servers(installed, repository, wait) and not was_empty:
            time.sleep(POLL_SECONDS)
    except BaseException:
        for step in reversed(steps):
            (models / step).rename(staging / step)
        raise
    for decide in installed:
        _switch_to(decide, repository)


def roll_back(repository: Path, name: str, wait: WaitUntilReady | None = None) -> str:
    """Serve the release that the current one replaced, and return its id. Doing so again undoes it."""
    manifest.read(repository, "repository")
    with changing(repository):
        earlier = _earlier(repository, name)
        if not earlier:
            raise InputError(f"{name} has no earlier release in {repository}")
        _ask_servers(earlier[:1], repository, wait)
        _switch_to(earlier[0], repository)
    return manifest.read(earlier[0], "release")["release"]


def republish(
    repository: Path,
    name: str,
    change: Callable[[Any], Settings],
    *,
    calibration: Mapping[str, Any] | None = None,
    replaces: str | None = None,
) -> str:
    """Serve a copy of the current release with new settings, and return its id.

    `change` is given the old settings. `calibration` is kept in the manifest, as a record of where the new ones
    come from. `replaces` is the id of the release that they were measured on, which must still be the current one.
    """
    with changing(repository) as staging:
        decide, document = clone(current(repository, name), staging)
        if replaces and replaces != document["cloned_from"]:
            raise InputError(f"{name} changed while it was being measured: run the command again")
        document["settings"] = asdict(change(read_settings(document)))
        document["calibration"] = {"at": datetime.now(UTC).isoformat(timespec="seconds"), **(calibration or {})}
        manifest.write(decide, "release", document)
        install([decide], repository)
    return document["release"]


def write_ensemble(decide: Path, scratch: Path) -> None:
    """Create or repoint, with one rename, the ensemble beside a decide step. `scratch` is on the same disk."""
    name = decide.name.partition(".")[0]
    ensemble, draft = decide.with_name(name), scratch / name
    (draft / "1").mkdir(parents=True, exist_ok=True)
    (draft / "1" / "empty").touch()  # Triton needs the folder, and git would drop an empty one.
    configs.write(draft, configs.ensemble_config(decide))
    if (ensemble / "1").exists():
        (draft / CONFIG).replace(ensemble / CONFIG)
    else:
        shutil.rmtree(ensemble, ignore_errors=True)
        draft.rename(ensemble)


def _ask_servers(decide_steps: Sequence[Path], repository: Path, wait: WaitUntilReady | None) -> bool:
    """Raise unless every known server accepts these releases. Returns whether any server is known."""
    running = servers.approve(repository, [decide.stem for decide in decide_steps])
    if wait:
        for decide in decide_steps:
            wait(decide)
    return bool(running or wait)


def _earlier(repository: Path, name: str) -> list[Path]:
    serving = current(repository, name)
    return [decide for decide in retired(repository, name) if decide != serving]


def _switch_to(decide: Path, repository: Path) -> None:
    name = decide.name.partition(".")[0]
    (repository / RETIRED).mkdir(exist_ok=True)
    with suppress(InputError):  # A new model, or one whose ensemble is damaged, has no release to retire.
        (repository / RETIRED / current(repository, name).stem).touch()
    write_ensemble(decide, repository / STAGING)
    _prune(repository, name)


def _prune(repository: Path, name: str) -> None:
    """Keep the current release, the one before, and any that a request could still be in."""
    earlier = _earlier(repository, name)
    draining = [each for each in earlier if time.time() - (repository / RETIRED / each.stem).stat().st_mtime < DEADLINE]
    kept = {decide.stem for decide in (current(repository, name), *earlier[:1], *draining)}
    steps = [step for step in (repository / MODELS).glob(f"{name}.*.*") if step.stem not in kept]
    # Decide steps go first, so that a kill never leaves one without its graphs.
    for step in sorted(steps, key=lambda step: step.suffix != f".{DECIDE}"):
        step.rename(repository / STAGING / step.name)
        (repository / RETIRED / step.stem).unlink(missing_ok=True)
