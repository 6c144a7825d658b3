"""The cycle of Kim (2024): segment the query from the support, then the support from the query."""

import math
from collections.abc import Sequence

import numpy as np

from . import instances, masks
from .exemplars import Exemplar, Prompt, Target, make_prompt
from .results import Finding
from .scene import Scene, to_mask
from .settings import Gate

FULL_ODDS_CELLS = 2800
QUIET_LOGIT = -2.0  # A surface whose own marks are expected to stay under this raises no false alarm.


def look(scene: Scene, exemplar: Exemplar, gate: Gate, threshold: float, both_passes: bool) -> Finding:
    """Search an encoded query for one defect."""
    chances = _chances(exemplar.prompt, scene)
    p_forward = float(chances.max())
    confidence, p_reverse, cycle_iou = gate.confidence(p_forward), None, None
    if confidence < threshold and not both_passes:  # The reverse pass could only lower it.
        return Finding(exemplar.name, False, confidence, threshold, p_forward)

    mask = to_mask(scene.grid.restore(scene.outline(instances.hint(chances), exemplar.shade)))
    if gate.needs_reverse or both_passes:
        # The support's own background is withheld: with it, the round trip could not fail.
        backwards = make_prompt([(scene, scene.grid.cover(mask))], exemplar.good)
        trips = [_restore(backwards, target, exemplar.shade) for target in exemplar.targets]
        p_reverse, cycle_iou = max(trips, key=lambda trip: gate.confidence(p_forward, *trip))
        confidence = gate.confidence(p_forward, p_reverse, cycle_iou)
    found = confidence >= threshold
    regions = masks.regions(mask)[1] if found else ()
    return Finding(
        exemplar.name,
        found,
        confidence,
        threshold,
        p_forward,
        p_reverse,
        cycle_iou,
        regions,
        mask if found else None,
    )


def crowding(tile_peaks: Sequence[float], cells: int) -> float:
    """What to take off every logit of a large frame, so that more tiles do not mean more false alarms.

    k times the usual area divides the odds by k, which is also about how far the background's peak rises.
    A surface so quiet that it has room for that rise is spared, and so keeps its smallest defects.
    """
    rise = math.log(max(1.0, cells / FULL_ODDS_CELLS))
    return float(np.clip(np.median(tile_peaks) + rise - QUIET_LOGIT, 0, rise))


def _chances(prompt: Prompt, scene: Scene) -> np.ndarray:
    logits, tiles = prompt.logits(scene), [view.tile for view in scene.views]
    peaks = [float(logits[tile.own].max()) for tile in tiles]
    return instances.sigmoid(logits - crowding(peaks, sum(tile.cells for tile in tiles)))


def _restore(backwards: Prompt, target: Target, shade: int) -> tuple[float, float]:
    """p_r and the IoU."""
    chances = _chances(backwards, target.scene)
    restored = to_mask(target.scene.outline(instances.hint(chances), shade))
    return float(chances.max()), masks.iou(restored, target.mask)
