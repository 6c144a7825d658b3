"""From a map of probabilities to a hint that points at every instance of a defect."""

from typing import Any

import cv2
import numpy as np

SURE = 0.8  # An instance at this probability counts, however sure the best one is.
RIVAL = 0.8  # So does one that reaches this share of the best.
FLOOR = 0.2  # An instance reaches down to this share of the weakest peak that counts.
EXPLAINED = 0.25


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits.astype(np.float64), -60, 30)))


def logit(probabilities: Any) -> Any:
    probabilities = np.clip(probabilities, 1e-26, 1 - 1e-13)
    return np.log(probabilities / (1 - probabilities))


def least_peak(best: float, sure: float = SURE) -> float:
    """An instance counts if its peak reaches `sure`, or rivals the best."""
    return min(sure, RIVAL * best)


def hint(probabilities: np.ndarray, sure: float = SURE) -> np.ndarray:
    """Each instance scaled to a peak of 1, and 0 elsewhere, so that a strong one cannot hide a weak one."""
    least = least_peak(float(probabilities.max()), sure)
    count, labels = _label(probabilities >= FLOOR * least)
    peaks = np.zeros(count)
    np.maximum.at(peaks, labels.ravel(), probabilities.ravel())
    peaks[peaks < least] = 0
    scale = cv2.dilate(peaks[labels], np.ones((3, 3), np.uint8))
    return np.divide(probabilities, scale, out=np.zeros_like(scale), where=scale > 0).clip(max=1).astype(np.float32)


def unexplained(probabilities: np.ndarray, reportable: float, explained: np.ndarray) -> np.ndarray:
    """`probabilities` without the instances that another defect, found on the `explained` patches, accounts for."""
    count, labels = _label(probabilities >= FLOOR * reportable)
    strong = probabilities >= reportable
    shared, total = (np.bincount(labels[patches], minlength=count) for patches in (strong & explained, strong))
    return np.where((shared > EXPLAINED * total)[labels], 0.0, probabilities)


def _label(patches: np.ndarray) -> tuple[int, np.ndarray]:
    return cv2.connectedComponents(patches.view(np.uint8), connectivity=8)
