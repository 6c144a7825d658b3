"""The cycle of Kim (2024): segment the query from the support, then the support from the query."""

import math

import numpy as np

from . import instances, masks
from .exemplars import Exemplar, Prompt, Target, make_prompt
from .results import Finding
from .scene import Scene, to_mask
from .settings import Gate

# Past this many cells, the odds of each are divided among them: more tiles must not mean more false alarms.
FULL_ODDS_CELLS = 2800


def look(scene: Scene, exemplar: Exemplar, gate: Gate, threshold: float, both_passes: bool) -> Finding:
    """Search an encoded query for one defect."""
    chances = _chances(exemplar.prompt, scene)
    p_forward = float(chances.max())
    confidence, p_reverse, cycle_iou = gate.confidence(p_forward), None, None
    if confidence < threshold and not both_passes:  # The reverse pass could only lower it.
        return Finding(exemplar.name, False, confidence, threshold, p_forward)

    mask = to_mask(scene.grid.restore(scene.outline(instances.hint(chances))))
    if gate.needs_reverse or both_passes:
        # The support's own background is withheld: with it, the round trip could not fail.
        backwards = make_prompt([(scene, scene.grid.cover(mask))], exemplar.good)
        trips = [_restore(backwards, target) for target in exemplar.targets]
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


def _chances(prompt: Prompt, scene: Scene) -> np.ndarray:
    cells = sum(view.tile.cells for view in scene.views)
    return instances.sigmoid(prompt.logits(scene) - math.log(max(1.0, cells / FULL_ODDS_CELLS)))


def _restore(backwards: Prompt, target: Target) -> tuple[float, float]:
    """p_r and the IoU."""
    chances = _chances(backwards, target.scene)
    restored = to_mask(target.scene.outline(instances.hint(chances)))
    return float(chances.max()), masks.iou(restored, target.mask)
