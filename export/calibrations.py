"""Keep the thresholds that `evaluate --calibrate` chose when the same checkpoint is exported again."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.inspection.settings import InspectorSettings
from ..core.store import ensembles, manifest
from ..core.store.repository import Settings, read_settings
from ..train.checkpoint import Checkpoint
from .precision import acceptance


def starting_point(
    name: str, checkpoint: Checkpoint, repository: Path, reset: bool
) -> tuple[Settings, manifest.Manifest]:
    """The FP32 settings for a new release of `name`, and what its manifest is to record of where they came from."""
    own = read_settings(checkpoint.manifest)
    origin = {"checkpoint": _digest(checkpoint, own)}
    served = _served(repository, name)
    if "calibration" not in served:
        return own, origin
    if reset or not _came_from(served, checkpoint, origin["checkpoint"]):
        return own, origin | {"dropped_calibration_of": served["release"]}
    if served["precision"] != "fp32" and "precision_shift" not in served:
        raise InputError(
            f"{name} was calibrated in {served['precision']}, and its release does not record how that precision moved "
            "its scores. Export it with --reset-calibration, and then calibrate it again"
        )
    calibrated = acceptance.shifted(read_settings(served), np.negative(served.get("precision_shift", 0.0)))
    return calibrated, origin | {"calibration": served["calibration"]}


def _served(repository: Path, name: str) -> manifest.Manifest:
    """Empty for a new name, and for a damaged release, which exporting again must be able to replace."""
    try:
        return manifest.read(ensembles.current(repository, name), "release")
    except InputError:
        return {}


def _digest(checkpoint: Checkpoint, settings: Settings) -> str:
    digest = hashlib.sha256(json.dumps(asdict(settings), sort_keys=True).encode())
    for _, tensor in sorted(checkpoint.network.state_dict().items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:24]


def _came_from(release: manifest.Manifest, checkpoint: Checkpoint, digest: str) -> bool:
    if "checkpoint" in release:
        return release["checkpoint"] == digest
    # With no digest, the report of the training run tells checkpoints apart. It leaves out the line's controls.
    same_training = release["training"] == json.loads(json.dumps(checkpoint.manifest["training"]))
    return same_training and _controls(release) == _controls(checkpoint.manifest)


def _controls(document: manifest.Manifest) -> str | None:
    settings = read_settings(document)
    if isinstance(settings, InspectorSettings) and settings.product:
        return json.dumps(asdict(settings.product.controls))
    return None
