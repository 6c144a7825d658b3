"""The reverse look: is everything that a good part shows somewhere in the query?

Enrolment keeps landmarks from several good parts: pooled features that are rare within their own image, and that
other good parts show too. No alignment is needed, so this also serves parts that bend or vary in shape.

    landmarks   features [1, h, w, C]  ->  excess [parts, landmarks], places [parts, landmarks, 2]

`excess` is how much further each landmark is from its nearest match in the tile than it usually is on good parts.
`places` has that match's x and y, in patches from the tile's corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..runtime.graphs import scores
from .encoding import EncodedImage

WORST = 2  # A good part is judged by the mean of this many of its landmarks.


@dataclass(frozen=True)
class Matches:
    """The graph's outputs over a whole image."""

    excess: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, query: EncodedImage) -> "Matches":
        best = None
        for tile in query.tiles:
            outputs = query.run("landmarks", {"features": tile.features})
            excess = scores(outputs, "excess")
            places = scores(outputs, "places") + np.array([tile.area[1].start, tile.area[0].start])
            if best:
                places = np.where((excess < best.excess)[..., None], places, best.places)
                excess = np.minimum(excess, best.excess)
            best = cls(excess, places)
        assert best
        return best

    @property
    def lacking(self) -> np.ndarray:
        """[parts]: how much the query lacks of each good part. The one that it resembles most counts."""
        return np.sort(self.excess, axis=1)[:, -WORST:].mean(axis=1)


@dataclass(frozen=True)
class ReverseLook:
    limit: float  # On `Matches.lacking`.
    span: int  # The side of a landmark, in patches.
    places: Sequence[Sequence[Sequence[float]]]  # [parts, landmarks, 2]: x and y in their own image, in patches.

    def score(self, matches: Matches) -> float:
        return float(matches.lacking.min()) / self.limit

    def draw(self, matches: Matches, query: EncodedImage) -> np.ndarray:
        """bool [H, W]: where the absent landmarks should be, judging by where those near them were found."""
        part = int(matches.lacking.argmin())
        excess, own, found = matches.excess[part], np.array(self.places[part]), matches.places[part]
        absent = excess >= min(0.7 * excess.max(), excess.max())
        present = excess <= np.median(excess)
        matrix, _ = cv2.estimateAffinePartial2D(own[present], found[present], ransacReprojThreshold=1.5 * self.span)
        if matrix is None or not 0.5 < np.hypot(*matrix[0, :2]) < 2:
            matrix = np.eye(2, 3)
        patches = np.zeros(query.grid.patches, np.uint8)
        centres = (own[absent] @ matrix[:, :2].T + matrix[:, 2]).clip(0, np.array(patches.shape[::-1]) - 1)
        for x, y in np.rint(centres - self.span / 2).astype(int).clip(min=0):
            patches[y : y + self.span, x : x + self.span] = 255
        return query.grid.restore(patches) > 127
