"""Change what a repository serves, also while Triton polls it. Nothing here needs PyTorch.

A release's steps are renamed in first, and the ensemble is then repointed with one more rename. The release
before it stays loaded, so that its requests finish and a rollback is instant.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..core.errors import InputError
from ..core.store import manifest
from ..core.store.repository import (
    CONFIG,
    DEADLINE,
    DECIDE,
    MODELS,
    Settings,
    check_model,
    public_names,
    read_settings,
    step_name,
)
from . import configs

RETIRED = "retired"  # Holds an empty file for each release that was replaced, made at that moment.
STAGING = ".staging"  # Beside `models/` and not in it, where Triton would take any folder for a model.
# A poll lists the folders and then reads their configs. It must not meet the new ensemble without its steps.
POLL_SECONDS = 1.5

WaitUntilReady = Callable[[Sequence[str]], None]  # Raises unless the servers have loaded these steps.


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def names(repository: Path) -> list[str]:
    return public_names(path.name for path in (repository / MODELS).glob("*"))


def current(repository: Path, name: str) -> Path:
    """The decide step that a model's ensemble points at."""
    manifest.read(repository, "repository")
    check_model(name, names(repository), repository)
    return repository / MODELS / configs.read(repository / MODELS / name).ensemble_scheduling.step[0].model_name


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


def clone(decide_step: Path, staging: Path) -> tuple[Path, manifest.Manifest]:
    """A copy of a release under a new id: its decide step, and its manifest. The graphs are shared, not copied."""
    document, release = manifest.read(decide_step, "release"), new_id()
    if document["format_version"] != manifest.FORMAT_VERSION:
        raise InputError(f"{document['model']} was exported by an older looktwice: export it again first")
    for step in (*document["graphs"], DECIDE):
        old, new = (step_name(document["model"], each, step) for each in (document["release"], release))
        shutil.copytree(decide_step.parent / old, staging / new, copy_function=link)
        configs.write(staging / new, configs.read(staging / new))
    document |= {"release": release, "cloned_from": document["release"]}
    manifest.write(staging / step_name(document["model"], release, DECIDE), "release", document)
    return staging / step_name(document["model"], release, DECIDE), document


def link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, target)


def install(decide_steps: Sequence[Path], repository: Path, wait: WaitUntilReady | None = None) -> None:
    """Serve these staged releases. If `wait` fails, they are taken out again and nothing has changed."""
    models, staging = repository / MODELS, repository / STAGING
    steps = [s.name for decide in decide_steps for s in sorted(staging.glob(f"{decide.stem}.*"), key=decide.__eq__)]
    manifest.flush(staging)
    models.mkdir(exist_ok=True)
    was_empty = not any(models.iterdir())
    for step in steps:
        (staging / step).rename(models / step)
    try:
        if wait:
            wait(steps)
        elif not was_empty:
            time.sleep(POLL_SECONDS)
    except BaseException:
        for step in reversed(steps):
            (models / step).rename(staging / step)
        raise
    for decide in decide_steps:
        _point_at(models / decide.name, repository)


def roll_back(repository: Path, name: str, wait: WaitUntilReady | None = None) -> str:
    """Serve the release that the current one replaced, and return its id. Doing so again undoes it."""
    manifest.read(repository, "repository")
    with changing(repository):
        if not (earlier := _retired(repository, name)):
            raise InputError(f"{name} has no earlier release in {repository}")
        if wait:
            wait([step.name for step in (repository / MODELS).glob(f"{earlier[-1].name}.*")])
        _point_at(repository / MODELS / f"{earlier[-1].name}.{DECIDE}", repository)
    return earlier[-1].suffix[1:]


def _retired(repository: Path, name: str) -> list[Path]:
    """The markers of a model's earlier releases, oldest first."""
    serving = current(repository, name).stem
    markers = [
        marker
        for marker in (repository / RETIRED).glob(f"{name}.*")
        if marker.name != serving and (repository / MODELS / f"{marker.name}.{DECIDE}").exists()
    ]
    return sorted(markers, key=lambda marker: marker.stat().st_mtime_ns)


def _point_at(decide_step: Path, repository: Path) -> None:
    name, staging = decide_step.name.split(".")[0], repository / STAGING
    (staging / name / "1").mkdir(parents=True)
    (staging / name / "1" / "empty").touch()  # Triton needs the folder, and git would drop an empty one.
    configs.write(staging / name, configs.ensemble_config(decide_step))
    if name not in names(repository):
        (staging / name).rename(repository / MODELS / name)
    else:
        (repository / RETIRED).mkdir(exist_ok=True)
        (repository / RETIRED / current(repository, name).stem).touch()
        (staging / name / CONFIG).replace(repository / MODELS / name / CONFIG)
    _prune(repository, name)


def _prune(repository: Path, name: str) -> None:
    """Keep the current release, the one before, and any that a request could still be in."""
    earlier = _retired(repository, name)
    draining = [marker for marker in earlier if time.time() - marker.stat().st_mtime < DEADLINE]
    kept = {current(repository, name).stem, *(marker.name for marker in (*earlier[-1:], *draining))}
    for step in sorted((repository / MODELS).glob(f"{name}.*.*"), key=lambda step: step.suffix != f".{DECIDE}"):
        if step.stem not in kept:
            step.rename(repository / STAGING / step.name)
            (repository / RETIRED / step.stem).unlink(missing_ok=True)


def republish(repository: Path, name: str, change: Callable[[Any], Settings]) -> str:
    """`change` is given the release's settings. Returns the new release's id."""
    with changing(repository) as staging:
        decide, document = clone(current(repository, name), staging)
        manifest.write(decide, "release", document | {"settings": asdict(change(read_settings(document)))})
        install([decide], repository)
    return document["release"]
