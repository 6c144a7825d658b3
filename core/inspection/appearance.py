"""What a typical good part looks like in one pose, and how a query is brought into its frame and its lighting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..imaging.alignment import Aligner, Freedom, Placement, warp

GAINS = (0.5, 2.0)  # The change of contrast that lighting can explain.


@dataclass(frozen=True)
class Aligned:
    """A query in a good part's frame and lighting."""

    colours: np.ndarray  # uint8 [3, H, W], along the appearance's axes.
    seen: np.ndarray  # bool [H, W]: what the query's frame covers ...
    watched: np.ndarray  # ... and what of that is not ignored.
    placement: Placement


@dataclass(frozen=True)
class Appearance:
    """A typical good part in one pose: uint8 RGB `picture`, and three unit colour `axes`, the most telling first."""

    picture: np.ndarray
    axes: np.ndarray
    freedom: Freedom

    @classmethod
    def of(cls, aligned: Sequence[np.ndarray], freedom: Freedom) -> "Appearance":
        """From aligned RGB pictures. The axes are Fisher's: they tell places apart, and ignore the lighting."""
        stack = np.stack(aligned)
        picture = np.median(stack, axis=0, overwrite_input=True).astype(np.uint8) if len(stack) > 1 else stack[0]
        step = 1 + max(picture.shape) // 128
        typical = picture[::step, ::step].astype(np.float64)
        deviations = np.stack([each[::step, ::step] for each in aligned]) - typical
        within = np.cov(deviations.reshape(-1, 3).T, bias=True) + 4 * np.eye(3)  # The floor is a sensor's noise.
        whitener = np.linalg.inv(np.linalg.cholesky(within))
        between = whitener @ np.cov(typical.reshape(-1, 3).T, bias=True) @ whitener.T
        axes = np.linalg.eigh(between)[1].T[::-1] @ whitener
        return cls(picture, axes / np.linalg.norm(axes, axis=1, keepdims=True), freedom)

    @cached_property
    def aligner(self) -> Aligner:
        return Aligner(self.picture, self.axes[0], self.freedom)

    @cached_property
    def colours(self) -> np.ndarray:
        """uint8 [3, H, W]."""
        return np.stack(cv2.split(self._along_axes(self.picture)))

    @cached_property
    def contrast(self) -> float:
        """The span of the picture's levels along the first axis."""
        low, high = np.percentile(self.colours[0, ::2, ::2], [0.2, 99.8])
        return float(high - low)

    def align(self, rgb: np.ndarray, placement: Placement, ignored: np.ndarray | None = None) -> Aligned:
        """Warp a query onto the picture, and take out the change of lighting. `ignored` is in the query's pixels."""
        warped, seen = warp(rgb, placement.transform, self.picture.shape)
        # An edge at the frame's very border cannot be told from the border.
        watched = cv2.erode(seen.view(np.uint8), np.ones((7, 7), np.uint8), borderValue=(0,)).view(bool)
        if ignored is not None:
            watched &= warp(ignored.view(np.uint8), placement.transform, seen.shape)[0] == 0
        colours = self._along_axes(warped)
        step = 1 + max(seen.shape) // 64
        sampled = watched[::step, ::step]
        pairs = colours[::step, ::step][sampled], self.colours[:, ::step, ::step][:, sampled].T
        return Aligned(np.stack(cv2.split(cv2.transform(colours, _lighting(*pairs)))), seen, watched, placement)

    def _along_axes(self, rgb: np.ndarray) -> np.ndarray:
        matrix = self.axes / np.sqrt(3)  # So that the whole colour cube fits in a byte.
        return cv2.transform(rgb, np.column_stack([matrix, 127.5 * (1 - matrix.sum(axis=1))]))


def _lighting(query: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The [3, 4] gain and offset of each axis that bring colours [n, 3] to the reference's, outliers aside."""
    if not len(query):
        return np.eye(3, 4)
    query, reference = query.astype(np.float64), reference.astype(np.float64)
    gain, offset = np.ones(3), np.median(reference - query, axis=0)
    for _ in range(4):
        weights = 1 / (1 + ((gain * query + offset - reference) / 20) ** 2) ** 2
        query_mean, reference_mean = (np.average(each, axis=0, weights=weights) for each in (query, reference))
        query_variance = np.average((query - query_mean) ** 2, axis=0, weights=weights)
        reference_variance = np.average((reference - reference_mean) ** 2, axis=0, weights=weights)
        # The constant keeps the gain near 1 on an axis that holds only noise.
        gain = np.sqrt((reference_variance + 25) / (query_variance + 25)).clip(*GAINS)
        offset = reference_mean - gain * query_mean
    return np.column_stack([np.diag(gain), offset])
