"""The cycle of Kim (2024): segment the query from the support, then the support from the query."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from ..imaging import masks
from ..results import Finding
from .encoding import EncodedImage, to_mask
from .settings import Gate

FULL_ODDS_PATCHES = 2800
QUIET_LOGIT = -2.0  # A surface whose own marks are expected to stay under this raises no false alarm.


@dataclass(frozen=True)
class Prediction:
    """One pass over an image. `outline` draws its mask, as `EncodedImage.outline` does, only when that is needed."""

    probability: float
    outline: Callable[[], np.ndarray]


class Segmenter(Protocol):
    """A segmenter that has been shown a defect."""

    @property
    def nbytes(self) -> int: ...

    def predict(self, encoded: EncodedImage) -> Prediction: ...

    def reverse(self, encoded: EncodedImage, mask: np.ndarray) -> "Segmenter":
        """The same segmenter, shown this mask in place of its supports."""
        ...


@dataclass(frozen=True)
class Target:
    """What the reverse pass should restore: the tiles of a support that hold most of its mask."""

    encoded: EncodedImage
    mask: np.ndarray  # Of the scaled image, within those tiles.


@dataclass(frozen=True)
class Exemplar:
    name: str
    scale: float
    segmenter: Segmenter
    targets: Sequence[Target]


def look(
    query: EncodedImage, exemplar: Exemplar, gate: Gate, threshold: float, both_passes: bool, all_masks: bool = False
) -> Finding:
    """Search a query for one defect. With `all_masks`, a finding below the threshold keeps its mask."""
    both_passes = both_passes or all_masks
    forward = exemplar.segmenter.predict(query)
    finding = Finding(
        defect=exemplar.name,
        found=False,
        confidence=gate.confidence(forward.probability),
        threshold=threshold,
        p_forward=forward.probability,
    )
    if finding.confidence < threshold and not both_passes:  # The reverse pass could only lower it.
        return finding

    mask = to_mask(query.grid.restore(forward.outline()))
    if gate.needs_reverse or both_passes:
        reverse = exemplar.segmenter.reverse(query, mask)
        trips = [_round_trip(reverse, target) for target in exemplar.targets]
        confidences = [gate.confidence(forward.probability, trip.probability, trip.iou) for trip in trips]
        best = trips[int(np.argmax(confidences))]
        finding = replace(finding, confidence=max(confidences), p_reverse=best.probability, cycle_iou=best.iou)
        if both_passes:
            finding = replace(finding, restored=to_mask(exemplar.targets[0].encoded.grid.restore(trips[0].outline)))
    if finding.confidence >= threshold:
        return replace(finding, found=True, regions=masks.regions(mask)[1], mask=mask)
    return replace(finding, mask=mask) if all_masks else finding


class RoundTrip(NamedTuple):
    """The reverse pass on one support: p_r, its IoU with the marked mask, and what it outlined."""

    probability: float
    iou: float
    outline: np.ndarray


def _round_trip(reverse: Segmenter, target: Target) -> RoundTrip:
    prediction = reverse.predict(target.encoded)
    outline = prediction.outline()
    return RoundTrip(prediction.probability, masks.iou(to_mask(outline), target.mask), outline)


def crowding(tile_peaks: Sequence[float], patches: int) -> float:
    """What to take off every logit of a large frame, so that more tiles do not mean more false alarms.

    k times the usual area divides the odds by k, which is also about how far the background's peak rises.
    The penalty is skipped when the median tile scores far below the threshold, which keeps the smallest defects.
    """
    rise = math.log(max(1.0, patches / FULL_ODDS_PATCHES))
    return float(np.clip(np.median(tile_peaks) + rise - QUIET_LOGIT, 0, rise))
