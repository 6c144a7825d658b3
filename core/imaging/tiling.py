"""Choose a scale for a defect, and cut an image into overlapping tiles of whole patches."""

import math
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from ..errors import InputError
from . import images

PATCH = 14  # A patch's side in pixels, after scaling.
TILE = 40  # The longest side of a tile, in patches.
OVERLAP = 4  # Patches that neighbouring tiles share.
LEAST_SIDE = 8  # Patches.
MAX_TILES = 600
TILES_AT_ONCE = 8  # On a GPU.

SCALES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0, 2.0)
OVERVIEW_PATCHES = 2200  # An image is given up to this many patches whatever its defect.
ENLARGED_PATCHES = 6000  # Enlarging adds no detail, so it is done only while it is cheap.
LEAST_THICKNESS = 14  # Pixels that a defect should be wide after scaling.

Size = tuple[int, int]
Area = tuple[slice, slice]


def choose_scale(size: Size, thickness: float) -> float:
    """The scale for images of `size` with a defect `thickness` pixels wide."""

    def patches(scale: float) -> float:
        return size[0] * size[1] * (scale / PATCH) ** 2

    for scale, finer in pairwise(SCALES):
        wanted = patches(finer) <= OVERVIEW_PATCHES or thickness * scale < LEAST_THICKNESS
        if not wanted or (finer > 1 and patches(finer) > ENLARGED_PATCHES):
            return scale
    return SCALES[-1]


@dataclass(frozen=True)
class Tile:
    """`area` is what a network sees, and `own` the part it answers for, both in the image's patches.

    The `own` areas of a grid's tiles cover it exactly once, and keep clear of the seams.
    """

    area: Area
    own: Area

    @property
    def size(self) -> Size:
        rows, columns = (span.stop - span.start for span in self.area)
        return rows, columns

    @property
    def patches(self) -> int:
        return math.prod(span.stop - span.start for span in self.own)

    @property
    def own_within(self) -> Area:
        """`own`, counted from the tile's corner."""
        rows, columns = (slice(o.start - a.start, o.stop - a.start) for o, a in zip(self.own, self.area, strict=True))
        return rows, columns


def tile_profile(most: int) -> dict[str, list[tuple[int, ...]]]:
    """The least, usual and largest shape of a stack of tiles."""
    least, usual = LEAST_SIDE * PATCH, TILE * PATCH
    return {"pixels": [(1, least, least, 3), (1, usual, usual, 3), (most, usual, usual, 3)]}


def in_pixels(area: Area) -> Area:
    rows, columns = (slice(span.start * PATCH, span.stop * PATCH) for span in area)
    return rows, columns


class Grid:
    """An image of `size` at `scale`, stretched a little to a whole number of patches."""

    def __init__(self, size: Size, scale: float) -> None:
        self.size = size
        self.patches: Size = (
            max(LEAST_SIDE, round(size[0] * scale / PATCH)),
            max(LEAST_SIDE, round(size[1] * scale / PATCH)),
        )
        self.scaled_size: Size = self.patches[0] * PATCH, self.patches[1] * PATCH
        down, across = _spans(self.patches[0]), _spans(self.patches[1])
        if len(down) * len(across) > MAX_TILES:
            raise InputError(
                f"a {size[1]} x {size[0]} image at scale {scale:g} needs {len(down) * len(across)} tiles, "
                f"and the limit is {MAX_TILES}: crop it, or use examples from the same camera"
            )
        self.tiles = [Tile((y, x), (own_y, own_x)) for y, own_y in down for x, own_x in across]

    def scale_image(self, rgb: np.ndarray) -> np.ndarray:
        return images.resize(rgb, *self.scaled_size)

    def cover(self, mask: np.ndarray) -> np.ndarray:
        """The marked share of each patch. Pooling by area keeps a scratch that sampling would miss."""
        return pool(mask, self.patches)

    def scale_mask(self, mask: np.ndarray) -> np.ndarray:
        """The mask at the scaled size. The threshold is relative, so that a thin defect does not vanish."""
        share = pool(mask, self.scaled_size)
        return (share > 0) & (share >= share.max() / 2)

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        """A uint8 map of the scaled image, at the image's own size."""
        return cv2.resize(scaled, self.size[::-1], interpolation=cv2.INTER_LINEAR)


def relative(cover: np.ndarray) -> np.ndarray:
    """Marked shares [..., h, w] as targets in 0..1. A thin defect fills no patch, so the fullest counts as full."""
    fullest = cover.max(axis=(-2, -1), keepdims=True)
    return (cover / (0.7 * fullest + 1e-6)).clip(max=1)


def pool(mask: np.ndarray, size: Size) -> np.ndarray:
    """The mean of `mask` over each cell of a grid of `size`."""

    def means(values: np.ndarray, height: int, width: int) -> np.ndarray:
        return cv2.resize(values.astype(np.float32, copy=False), (width, height), interpolation=cv2.INTER_AREA)

    if mask.size > images.LARGE_PIXELS and 2 * size[0] <= mask.shape[0] and 2 * size[1] <= mask.shape[1]:
        # Narrow it a band at a time first, so that the whole mask is never held as floats.
        bands = (mask[top : top + images.BAND_ROWS] for top in range(0, len(mask), images.BAND_ROWS))
        mask = np.concatenate([means(band, len(band), size[1]) for band in bands])
    return means(mask, *size)


def _spans(patches: int) -> list[tuple[slice, slice]]:
    """The fewest equal spans that overlap enough, each with the part of it that is its own."""
    count = max(1, math.ceil((patches - OVERLAP) / (TILE - OVERLAP)))
    length = math.ceil((patches + (count - 1) * OVERLAP) / count)
    starts = np.linspace(0, patches - length, count).round().astype(int).tolist()
    middles_of_overlaps = [(first + length + second) // 2 for first, second in pairwise(starts)]
    cuts = [0, *middles_of_overlaps, patches]
    return [(slice(start, start + length), slice(cuts[i], cuts[i + 1])) for i, start in enumerate(starts)]
