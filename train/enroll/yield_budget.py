"""Thresholds for all of a product's defects together, since a part fails if any one fires."""

from dataclasses import dataclass

import numpy as np

from ...evaluation import calibration
from ..common.splits import LEAST_IMAGES

# `unknown` is only a backstop, so it gets the smaller share of the false rejects.
UNKNOWN_HANDICAP = 0.5
MARGIN = 2e-3  # So that rounding on another runtime does not fail a part that scores as a calibration one.


@dataclass(frozen=True)
class Spread:
    """Where the peaks of normal images lie."""

    centre: float
    width: float

    @classmethod
    def of(cls, peaks: np.ndarray, otherwise: "Spread") -> "Spread":
        """Few peaks say little about their width, so `otherwise` counts as three more."""
        if len(np.unique(peaks)) < 3:
            return otherwise
        middle, high = np.quantile(peaks, [0.5, 0.9])
        width = (len(peaks) * (high - middle) / 1.28 + 3 * otherwise.width) / (len(peaks) + 3)
        return cls(float(middle), float(width))


# Typical of the fitting split's products.
USUAL_NOVELTY = Spread(0.62, 0.05)
USUAL_NAMED = Spread(-1.5, 0.75)
DEFAULT_WIDTHS = 4.0  # `unknown` has logit 0, its default threshold, this far above the centre.


def joint_scores(peaks: np.ndarray, named: Spread) -> np.ndarray:
    """One score an image from its peak logits [images, defects + 1], in widths above normal."""
    known = (peaks[:, :-1].max(axis=1, initial=-np.inf) - named.centre) / named.width
    return np.maximum(known, peaks[:, -1] + DEFAULT_WIDTHS - UNKNOWN_HANDICAP)


def as_logits(level: float, named: Spread, defects: int) -> np.ndarray:
    """Each channel's threshold that matches a level of the joint score."""
    return np.array([named.centre + level * named.width] * defects + [level - DEFAULT_WIDTHS + UNKNOWN_HANDICAP])


def calibrate(scores: np.ndarray, parts: np.ndarray, yield_: float) -> tuple[float, float] | None:
    """The joint level, and the yield that it supports. None for too few distinct scores."""
    if len(np.unique(scores.round(3))) < LEAST_IMAGES:
        return None
    level, supported = calibration.upper_threshold_by_part(scores, parts, yield_)
    return level + MARGIN, supported
