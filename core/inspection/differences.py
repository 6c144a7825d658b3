"""Name the differences between a query and a good part, and turn them into findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..imaging import masks
from ..imaging.alignment import warp
from ..results import Finding
from . import instances
from .in_place import Comparison

NAMES: tuple[str, ...] = ("missing feature", "extra feature", "misplaced feature")
MISSING, EXTRA, MISPLACED = NAMES
THRESHOLD = 0.5  # The confidence of a difference that just reaches its limit.
STEEPNESS = 8  # The logit of a confidence is this times the log of the score.
RIM = 4  # Pixels round a region within which its edges are looked for.


@dataclass(frozen=True)
class Difference:
    """`score` is a multiple of what good parts reach. `mask` is bool [H, W] in the query's pixels."""

    name: str
    score: float
    mask: np.ndarray


def confidence(score: float) -> float:
    return float(instances.sigmoid(np.array(STEEPNESS * np.log(max(score, 1e-3)))))


def least_score(thresholds: Mapping[str, float]) -> float:
    """The score at which the lowest of these thresholds is reached."""
    return float(np.exp(instances.logit(min(thresholds.values())) / STEEPNESS))


def named(
    comparison: Comparison, level: float, scaled_size: tuple[int, ...], size: tuple[int, int]
) -> list[Difference]:
    """What reaches the score `level`. The query has `size`, and was compared at `scaled_size`.

    A region is a missing feature if the good part has more edges there than the query, and otherwise an extra one.
    """
    # A threshold far under the default would mark the whole part, so no less than half the worst score is drawn.
    differing = comparison.differing(max(level, min(1.0, comparison.score / 2)))
    own, good = comparison.aligned.colours[0], comparison.pose.template.appearance.colours[0]
    count, labels, stats, _ = cv2.connectedComponentsWithStats(differing.view(np.uint8))
    around = cv2.dilate(labels.astype(np.float32), np.ones((2 * RIM + 1,) * 2, np.uint8)).astype(np.int32)
    rim = around > 0
    own_edges, good_edges = (np.bincount(around[rim], _edge_strength(plane)[rim], count) for plane in (own, good))
    kinds = np.where(own_edges > good_edges, NAMES.index(EXTRA), NAMES.index(MISSING))
    kinds[_moved(comparison, labels, stats[:, cv2.CC_STAT_AREA], kinds)] = NAMES.index(MISPLACED)

    back = np.linalg.inv(comparison.aligned.placement.transform)
    differences = []
    for kind in np.unique(kinds[1:]):
        warped, covered = warp((differing & (kinds == kind)[labels]).view(np.uint8) * np.uint8(255), back, scaled_size)
        mask = cv2.resize(warped * covered, size[::-1]) > 63
        differences.append(Difference(NAMES[kind], comparison.score, mask))
    if not any(difference.mask.any() for difference in differences):  # What differs lies outside the frame.
        return [Difference(MISSING, comparison.score, np.ones(size, bool))]
    return differences


def findings(
    differences: list[Difference],
    score: float,
    thresholds: Mapping[str, float],
    explained: Sequence[np.ndarray],
    ignored: np.ndarray | None = None,
    min_area: int = 1,
) -> list[Finding]:
    """A finding for each name in `thresholds`. `score` is the query's highest, whether or not it made a difference.

    A region that the `explained` masks account for has a name already, and is left out.
    """
    # Once a difference has its name, its score says nothing of the other names.
    otherwise = 0.0 if differences else confidence(score)
    answers = []
    for name, threshold in thresholds.items():
        own = [difference for difference in differences if difference.name == name]
        sure = max((confidence(difference.score) for difference in own), default=otherwise)
        mask, regions = None, ()
        if own and sure >= threshold:
            drawn = masks.union(difference.mask for difference in own)
            drawn = _apart_from(drawn, masks.union(explained)) if explained else drawn
            mask, regions = masks.regions(drawn if ignored is None else drawn & ~ignored, min_area)
        answers.append(
            Finding(
                defect=name,
                found=bool(regions),
                confidence=sure if regions or sure < threshold else 0.0,
                threshold=threshold,
                p_forward=sure,
                regions=regions,
                mask=mask if regions else None,
            )
        )
    return answers


def _moved(comparison: Comparison, labels: np.ndarray, areas: np.ndarray, kinds: np.ndarray) -> list[int]:
    """The labels of a missing and an extra region that outweigh the rest and look alike, as when a hole has moved."""
    areas = areas * (np.arange(len(areas)) > 0)  # Label 0 is the background.
    large = sorted(np.flatnonzero(areas > areas.max() / 4).tolist(), key=kinds.__getitem__)
    if len(large) != 2 or kinds[large[0]] == kinds[large[1]] or areas[large].min() < areas[large].max() / 2:
        return []
    appearance = comparison.pose.template.appearance
    own, good = comparison.aligned.colours[0], appearance.colours[0]
    change = cv2.absdiff(own, good)
    gone = np.average(good[labels == large[0]], weights=change[labels == large[0]] + 1e-3)
    come = np.average(own[labels == large[1]], weights=change[labels == large[1]] + 1e-3)
    return large if abs(gone - come) < 0.25 * appearance.contrast else []


def _apart_from(mask: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`mask` without those of its regions that `other` covers a good share of."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    covered = np.bincount(labels[other], minlength=count) > instances.EXPLAINED * np.bincount(labels.ravel())
    return mask & ~covered[np.asarray(labels, np.int32)]


def _edge_strength(plane: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(cv2.blur(plane, (3, 3)), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
