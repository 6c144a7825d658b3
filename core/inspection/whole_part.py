"""Is everything on a good part in the query, and in its place? An enrolled product asks in up to two ways."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..results import Finding
from . import differences, in_place
from .differences import Difference
from .encoding import EncodedImage
from .reverse_look import Matches, ReverseLook


@dataclass(frozen=True)
class WholePart:
    """A product whose shape varies has no `poses`. One with nothing distinctive on it has no `reverse`."""

    thresholds: Mapping[str, float]  # For each of `differences.NAMES`.
    scale: float  # From an image's pixels to the templates'.
    poses: Sequence[Mapping[str, Any]]  # As `Pose.to_json` writes them.
    reverse: ReverseLook | None

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "WholePart":
        return cls(**{**document, "reverse": document["reverse"] and ReverseLook(**document["reverse"])})

    @cached_property
    def _poses(self) -> list[in_place.Pose]:
        return [in_place.Pose.from_json(pose) for pose in self.poses]

    def look(
        self,
        rgb: np.ndarray,
        encoded: EncodedImage,
        thresholds: Mapping[str, float],
        ignored: np.ndarray | None,
        min_area: int,
        explained: Sequence[np.ndarray],
    ) -> list[Finding]:
        """A finding for each name in `thresholds`. The other arguments are those of `differences.findings`."""
        level, score, found = differences.least_score(thresholds), 0.0, []
        if self._poses:
            small = in_place.scaled(rgb, self.scale)
            comparison = in_place.compare(self._poses, small, in_place.scaled_mask(ignored, self.scale), level)
            score = comparison.score
            if score >= level:
                found = differences.named(comparison, level, small.shape, encoded.grid.size)
        if self.reverse and not found:  # Where the part aligns, that has given the better mask and name.
            matches = Matches.of(encoded)
            lacking = self.reverse.score(matches)
            score = max(score, lacking)
            if lacking >= level:
                found = [Difference(differences.MISSING, lacking, self.reverse.draw(matches, encoded))]
        return differences.findings(found, score, thresholds, explained, ignored, min_area)
