"""Notice another product, an empty belt or an enlarged crop, from features that the search has computed anyway.

read   features (patches) [1, 1, n, C]  ->  vectors [n, width], of unit length
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..imaging.faults import ANOTHER_PRODUCT, Fault
from ..runtime.graphs import scores
from .encoding import KEPT_TILES, EncodedImage

SAMPLED_PATCHES = 360
LEAST_PATCHES = 32  # An example with fewer patches clear of its defect is taken whole.
COMPARED_EXAMPLES = 4

# These were chosen on fourteen real products, to stop about one pair in 200 from the most varied of them.
LEAST_LIKENESS = 0.42
SURELY_UNLIKE = 0.25  # No defect, however large, brought a frame this low.
COLOUR_WEIGHT = 0.27
LEAST_PART_COSINE = 0.86  # Between mean features, for a part on a plain background.
MOST_ZOOM = 1.3
LEAST_INLIERS = 15  # Chance gives a surface with no landmarks up to about 12.


@dataclass(frozen=True)
class Overview:
    """An even sample of an image's patches."""

    vectors: np.ndarray  # [n, width]
    places: np.ndarray  # [n, 2]: x and y, as shares of the image's longer side.
    side: int  # That side, in patches.
    tint: np.ndarray  # [2]: the mean of red and of blue, each less green, relative to the brightness.

    @classmethod
    def of(cls, encoded: EncodedImage, clear: np.ndarray | None = None) -> "Overview":
        """`clear` is a map of the patches that show no defect."""
        encoded = replace(encoded, tiles=encoded.tiles[:KEPT_TILES])  # The others would be encoded again.
        chosen = _lattice(encoded.grid.patches)
        if clear is not None and (chosen & clear).sum() >= LEAST_PATCHES:
            chosen &= clear
        gathered = encoded.gather(chosen)
        assert gathered
        # `gather` goes tile by tile.
        corners = [[span.start for span in tile.own] for tile in encoded.tiles]
        places = [np.argwhere(chosen[tile.own]) + corner for tile, corner in zip(encoded.tiles, corners, strict=True)]
        colour = np.mean([tile.pixels[0, ::7, ::7].mean(axis=(0, 1)) for tile in encoded.tiles], axis=0)
        return cls(
            vectors=scores(encoded.run("read", {"features": gathered.features}), "vectors"),
            places=(np.concatenate(places)[:, ::-1] / max(encoded.grid.patches)).astype(np.float32),
            side=max(encoded.grid.patches),
            tint=(colour[[0, 2]] - colour[1]) / (colour.mean() + 20),
        )

    @property
    def nbytes(self) -> int:
        return self.vectors.nbytes

    @property
    def mean(self) -> np.ndarray:
        """Its length is near 1 for a uniform surface, and less the more the patches differ."""
        return self.vectors.mean(axis=0)


def find_fault(query: Overview, examples: Sequence[Overview], shows_part: bool) -> Fault | None:
    """Judge a query by the example that it is most like. `shows_part` says that they show a part on a plain ground."""
    if not query.vectors.size:
        return None
    nearest = sorted(examples, key=lambda example: -_cosine(query.mean, example.mean))[:COMPARED_EXAMPLES]
    similarities = [query.vectors @ example.vectors.T for example in nearest]
    likenesses = [_likeness(query, *pair) for pair in zip(nearest, similarities, strict=True)]
    best = int(np.argmax(likenesses))
    if query.side <= nearest[best].side and _zoom(query, nearest[best], similarities[best]) > MOST_ZOOM:
        return Fault("cropped", certain=False)
    if likenesses[best] < LEAST_LIKENESS:
        return Fault(ANOTHER_PRODUCT, certain=likenesses[best] < SURELY_UNLIKE)
    if shows_part and _cosine(query.mean, nearest[0].mean) < LEAST_PART_COSINE:
        return Fault(ANOTHER_PRODUCT, certain=False)
    return None


def _likeness(query: Overview, example: Overview, similarity: np.ndarray) -> float:
    """How well the query matches nine tenths of the example, less their differences in uniformity and in tint.

    It looks from the example to the query, because an empty belt matches any example's background.
    """
    covered = np.percentile(similarity.max(axis=0), 10)
    uniformity = abs(np.linalg.norm(query.mean) - np.linalg.norm(example.mean))
    tint = min(float(np.linalg.norm(query.tint - example.tint)), 0.4)
    return float(covered - uniformity - COLOUR_WEIGHT * tint)


def _zoom(query: Overview, example: Overview, similarity: np.ndarray) -> float:
    """How much larger the example's landmarks are in the query, relative to the frame. 1 if they are not found."""
    matches = similarity.argmax(axis=1)
    mutual = similarity.argmax(axis=0)[matches] == np.arange(len(matches))
    if mutual.sum() < LEAST_INLIERS:
        return 1.0
    matrix, inliers = cv2.estimateAffinePartial2D(
        example.places[matches[mutual]], query.places[mutual], ransacReprojThreshold=0.06, maxIters=300
    )
    if matrix is None or inliers.sum() < LEAST_INLIERS:
        return 1.0
    return math.hypot(*matrix[0, :2])


def _lattice(patches: tuple[int, int]) -> np.ndarray:
    """A map of about `SAMPLED_PATCHES` evenly spaced patches."""
    spacing = max(1.0, math.sqrt(math.prod(patches) / SAMPLED_PATCHES))
    counts = [max(1, round(side / spacing)) for side in patches]
    lines = [((np.arange(count) + 0.5) * side / count).astype(int) for side, count in zip(patches, counts, strict=True)]
    chosen = np.zeros(patches, bool)
    chosen[np.ix_(*lines)] = True
    return chosen


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))
