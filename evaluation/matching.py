"""Compare what a model reported on one image with what is marked on it."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import cv2
import numpy as np

from ..core.imaging import masks

LEAST_OVERLAP = 0.1  # Of the smaller of a reported region and a marked defect.
BLANKET = 0.25  # A region over this share of the image points at nothing, unless that much of it is marked.


class Mark(TypedDict):
    """How one class of defect fared on one image."""

    defect: str
    iou: float | None  # None when the class has no mask.
    instances: int  # How many separate defects of the class are marked ...
    found: int  # ... and on how many of them a reported region lies.
    named_right: bool | None


class Regions:
    """The connected regions of the reported masks. `marked` is all that is marked on the image."""

    def __init__(self, reported: Sequence[np.ndarray], marked: np.ndarray) -> None:
        self._labelled = []
        for mask in reported:
            count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)
            areas = np.bincount(labels.ravel(), minlength=count)
            on_marks = np.bincount(labels[marked], minlength=count)
            pointing = (areas <= BLANKET * mask.size) | (on_marks >= BLANKET * areas)
            pointing[0] = False  # The background.
            self._labelled.append((labels, areas, pointing))

    def count(self, marked: Iterable[np.ndarray]) -> tuple[int, int]:
        """How many connected regions these masks have, and on how many of them a reported region lies."""
        found = []
        for mask in marked:
            _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
            for label, (x, y, width, height, _) in enumerate(stats[1:].tolist(), start=1):
                window = np.s_[y : y + height, x : x + width]
                found.append(self._lie_on(labels[window] == label, window))
        return len(found), sum(found)

    def _lie_on(self, instance: np.ndarray, window: tuple[slice, slice]) -> bool:
        """Whether any region points at this one defect, whose mask is cropped to `window`."""
        area = np.count_nonzero(instance)
        for labels, areas, pointing in self._labelled:
            shared = np.bincount(labels[window][instance], minlength=len(areas))
            if (pointing & (shared >= LEAST_OVERLAP * np.minimum(areas, area))).any():
                return True
        return False


def best_iou(reported: Sequence[np.ndarray], truth: np.ndarray, boxed: bool) -> float:
    """The IoU of the reported mask that fits best. Boxes are also compared with the boxes round its regions."""
    candidates = [*reported, *map(_boxes_round, reported)] if boxed else reported
    return max((masks.iou(mask, truth) for mask in candidates), default=0.0)


def _boxes_round(mask: np.ndarray) -> np.ndarray:
    boxes = np.zeros_like(mask)
    for region in masks.regions(mask)[1]:
        x, y, width, height = region.box
        boxes[y : y + height, x : x + width] = True
    return boxes
