"""Serve a model with new thresholds, as a release of its own. Nothing is retrained or traced."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..core import instances, manifest
from ..core.manifest import Manifest
from ..core.results import TRAINED
from ..core.settings import Gate
from . import releases


def republish(repository: Path, name: str, change: Callable[[Manifest], Manifest]) -> str:
    """`change` is given the release's settings. Returns the new release's id."""
    with releases.changing(repository) as staging:
        decide, document = releases.clone(releases.current(repository, name), staging)
        manifest.write(decide, "release", document | {"settings": change(document["settings"])})
        releases.install([decide], repository)
    return document["release"]


def with_threshold(settings: Manifest, threshold: float) -> Manifest:
    """A classifier's. Its second pass then runs round the new threshold too."""
    doubt, moved = settings["doubt"], threshold - settings["threshold"]
    return settings | {"threshold": threshold, "doubt": doubt and [doubt[0] + min(0, moved), doubt[1] + max(0, moved)]}


def with_gate(settings: Manifest, segmenter: str, name: str, good: int, threshold: float) -> Manifest:
    """`threshold` is for requests with `good` good images. That for other numbers moves by as much."""
    key = "trained_gates" if segmenter == TRAINED else "gates"
    gate = settings[key][name]
    shift = threshold - Gate(**gate).threshold_for(good)
    moved = {level: float(np.clip(gate[level] + shift, 0, 1)) for level in ("threshold", "informed_threshold")}
    return settings | {key: settings[key] | {name: gate | moved}}


def with_margin(settings: Manifest, margin: float) -> Manifest:
    """Every enrolled threshold, raised by `margin` as a logit."""
    product = settings["product"]
    moved = instances.sigmoid(instances.logit(np.array([*product["thresholds"].values()])) + margin)
    thresholds = dict(zip(product["thresholds"], moved.tolist(), strict=True))
    return settings | {"product": product | {"thresholds": thresholds, "calibrated": True}}
