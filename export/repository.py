"""Add a checkpoint to a repository as a new release."""

import secrets
import shutil
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from .. import core
from ..core import manifest
from ..core.repository import (
    CONFIG,
    DECIDE,
    GRAPH_FILE,
    MODELS,
    check_name,
    make_decider,
    open_release,
    step_name,
)
from ..train.checkpoint import Checkpoint
from ..train.runner import TorchRunner
from . import configs, parity
from .tracing import trace


def export(checkpoints: Mapping[str, Checkpoint], repository: Path) -> list[manifest.Manifest]:
    """Add or replace each name, and leave the repository's other models. Returns the releases' manifests.

    Nothing in the repository changes until every release is built and has passed its parity check.
    """
    manifest.check_replaceable(repository, "repository")
    for name in checkpoints:
        check_name(name)
    if manifest.is_vacant(repository):
        (repository / MODELS).mkdir(parents=True)
        manifest.write(repository, "repository", {})
    # Beside `models/` and not in it, where Triton would take any folder for a model.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=repository) as scratch:
        releases = [_build(name, checkpoint, Path(scratch)) for name, checkpoint in checkpoints.items()]
        for release in releases:
            _install(release["model"], Path(scratch), repository / MODELS)
    return releases


def _build(name: str, checkpoint: Checkpoint, staging: Path) -> manifest.Manifest:
    task, graphs = checkpoint.manifest["task"], checkpoint.graphs()
    release = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    for graph_name, graph in graphs.items():
        step = staging / step_name(name, release, graph_name)
        (step / "1").mkdir(parents=True)
        (step / CONFIG).write_text(configs.graph_config(step.name, trace(graph, step / GRAPH_FILE)))

    decide = staging / step_name(name, release, DECIDE)
    _copy_code(task, decide / "1")
    (decide / CONFIG).write_text(configs.decide_config(task, decide.name))
    document = {
        "task": task,
        "model": name,
        "release": release,
        "made_by": {package: version(package) for package in ("looktwice", "torch", "onnx")},
        "graphs": {graph_name: graph.outputs for graph_name, graph in graphs.items()},
        "settings": checkpoint.manifest["settings"],
        "training": checkpoint.manifest["training"],
    }
    manifest.write(decide, "release", document)
    parity.write_reference(decide, make_decider(document, TorchRunner(graphs, "cpu")))
    document["parity"] = parity.check(decide, open_release(decide))
    manifest.write(decide, "release", document)

    (staging / name / "1").mkdir(parents=True)
    (staging / name / "1" / "empty").touch()  # Triton needs the folder, and git would drop an empty one.
    (staging / name / CONFIG).write_text(configs.ensemble_config(task, name, decide.name))
    return document


def _copy_code(task: str, version_folder: Path) -> None:
    package, ignore = version_folder / "looktwice", shutil.ignore_patterns("__pycache__")
    shutil.copytree(configs.TEMPLATES / f"{task}_decide" / "1", version_folder, ignore=ignore)
    shutil.copytree(Path(core.__file__).parent, package / "core", ignore=ignore)
    (package / "model_repository").mkdir()
    shutil.copy(configs.TEMPLATES / "adapter.py", package / "model_repository")
    (package / "__init__.py").touch()
    (package / "model_repository" / "__init__.py").touch()
    (version_folder / "__pycache__").touch()  # A file, so that Triton's stub cannot write into the release.


def _install(name: str, staging: Path, models: Path) -> None:
    """Move the steps in, repoint the ensemble with one rename, and only then drop the old steps."""
    models.mkdir(exist_ok=True)
    outdated = list(models.glob(f"{name}.*.*"))
    for step in list(staging.glob(f"{name}.*.*")):
        step.rename(models / step.name)
    if (models / name).exists():
        (staging / name / CONFIG).replace(models / name / CONFIG)
    else:
        (staging / name).rename(models / name)
    for step in outdated:
        step.rename(staging / step.name)
