"""The cycle of Kim (2024): segment the query from the support, then the support from the query."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from . import masks
from .results import Finding
from .scene import Scene, to_mask
from .settings import Gate

FULL_ODDS_CELLS = 2800
QUIET_LOGIT = -2.0  # A surface whose own marks are expected to stay under this raises no false alarm.


@dataclass(frozen=True)
class Sighting:
    """One pass over a scene. `outline` gives what `Scene.outline` does, and is called only when it is needed."""

    chance: float
    outline: Callable[[], np.ndarray]


class Seeker(Protocol):
    """A segmenter that has been shown a defect."""

    @property
    def nbytes(self) -> int: ...

    def seek(self, scene: Scene) -> Sighting: ...

    def turned(self, scene: Scene, mask: np.ndarray) -> "Seeker":
        """The same segmenter, shown this mask in place of its supports."""
        ...


@dataclass(frozen=True)
class Target:
    """What the reverse pass should restore: the tiles of a support that hold most of its mask."""

    scene: Scene
    mask: np.ndarray  # Of the scaled image, within those tiles.


@dataclass(frozen=True)
class Exemplar:
    name: str
    scale: float
    seeker: Seeker
    targets: Sequence[Target]


def look(scene: Scene, exemplar: Exemplar, gate: Gate, threshold: float, both_passes: bool) -> Finding:
    """Search an encoded query for one defect."""
    forward = exemplar.seeker.seek(scene)
    confidence, p_reverse, cycle_iou, restored = gate.confidence(forward.chance), None, None, None
    if confidence < threshold and not both_passes:  # The reverse pass could only lower it.
        return Finding(exemplar.name, False, confidence, threshold, forward.chance)

    mask = to_mask(scene.grid.restore(forward.outline()))
    if gate.needs_reverse or both_passes:
        backwards = exemplar.seeker.turned(scene, mask)
        trips = [_restore(backwards, target) for target in exemplar.targets]
        p_reverse, cycle_iou, _ = max(trips, key=lambda trip: gate.confidence(forward.chance, *trip[:2]))
        if both_passes:
            restored = to_mask(exemplar.targets[0].scene.grid.restore(trips[0][2]))
        confidence = gate.confidence(forward.chance, p_reverse, cycle_iou)
    found = confidence >= threshold
    return Finding(
        exemplar.name,
        found,
        confidence,
        threshold,
        forward.chance,
        p_reverse,
        cycle_iou,
        masks.regions(mask)[1] if found else (),
        mask if found else None,
        restored=restored,
    )


def _restore(backwards: Seeker, target: Target) -> tuple[float, float, np.ndarray]:
    """p_r, the IoU, and the outline on the support."""
    sighting = backwards.seek(target.scene)
    outline = sighting.outline()
    return sighting.chance, masks.iou(to_mask(outline), target.mask), outline


def crowding(tile_peaks: Sequence[float], cells: int) -> float:
    """What to take off every logit of a large frame, so that more tiles do not mean more false alarms.

    k times the usual area divides the odds by k, which is also about how far the background's peak rises.
    A surface so quiet that it has room for that rise is spared, and so keeps its smallest defects.
    """
    rise = math.log(max(1.0, cells / FULL_ODDS_CELLS))
    return float(np.clip(np.median(tile_peaks) + rise - QUIET_LOGIT, 0, rise))
