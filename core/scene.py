"""An image at one scale, encoded once, tile by tile.

Its graphs, where a tile is h x w cells and H x W pixels:

    encode   pixels uint8 [1, H, W, 3]                    ->  features [1, h, w, C]
    gather   first, second (features), index int64 [n]    ->  cells [1, 1, n, C]
    refine   pixels, hint [1, h, w] in 0..1               ->  mask [1, H, W] in 0..1
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from .graphs import Handle, Run, scores
from .tiling import Grid, Tile, in_pixels

UNSEEN = -30.0  # The logit of a cell that no tile answers for.
MASK_LEVEL = 0.3


@dataclass(frozen=True)
class View:
    tile: Tile
    pixels: np.ndarray
    features: Handle


@dataclass(frozen=True)
class Cells:
    """Features picked from any number of scenes."""

    features: Handle
    count: int


@dataclass(frozen=True)
class Scene:
    """`views` may be only some of the grid's tiles."""

    run: Run
    grid: Grid
    views: Sequence[View]

    @classmethod
    def encode(cls, run: Run, rgb: np.ndarray, scale: float) -> "Scene":
        grid = Grid((rgb.shape[0], rgb.shape[1]), scale)
        scaled, views = grid.scale_image(rgb), []
        for tile in grid.tiles:
            pixels = scaled[in_pixels(tile.area)][None].copy()
            views.append(View(tile, pixels, run("encode", {"pixels": pixels})["features"]))
        return cls(run, grid, views)

    @property
    def nbytes(self) -> int:
        return sum(view.pixels.nbytes + view.features.nbytes for view in self.views)

    def assemble(self, answer: Callable[[View], np.ndarray]) -> np.ndarray:
        """One map [..., cells down, cells across] from each tile's [..., h, w]."""
        parts = [answer(view) for view in self.views]
        whole = np.full((*parts[0].shape[:-2], *self.grid.cells), UNSEEN, np.float32)
        for view, part in zip(self.views, parts, strict=True):
            whole[..., *view.tile.own] = part[..., *view.tile.own_within]
        return whole

    def gather(self, counts: np.ndarray, earlier: Cells | None = None) -> Cells | None:
        """`earlier`, and then each cell as many times as the map `counts` says."""
        for view in self.views:
            within = np.zeros(counts[view.tile.area].shape, np.int64)
            within[view.tile.own_within] = counts[view.tile.own]
            index = np.repeat(np.arange(within.size, dtype=np.int64), within.ravel())
            if not len(index):
                continue
            if earlier:
                index = np.concatenate([within.size + np.arange(earlier.count, dtype=np.int64), index])
            inputs = {
                "first": view.features,
                "second": earlier.features if earlier else view.features,
                "index": index,
            }
            earlier = Cells(self.run("gather", inputs)["cells"], len(index))
        return earlier

    def outline(self, hint: np.ndarray, shade: int = 0) -> np.ndarray:
        """How surely each pixel of the scaled image is in what `hint` points at, as uint8 up to 255.

        A `shade` of -1 or 1 narrows that to the pixels darker, or brighter, than their surroundings.
        """
        whole, parts = np.zeros(self.grid.scaled_size, np.uint8), []
        for view in self.views:
            if hint[view.tile.area].any():
                inputs = {"pixels": view.pixels, "hint": hint[view.tile.area][None].astype(np.float32)}
                part = scores(self.run("refine", inputs), "mask")[0]
                if shade:
                    part = part * _standing_out(view.pixels[0], shade)
                parts.append((view.tile, part[in_pixels(view.tile.own_within)] + 1e-6))
        surest = max(part.max() for _, part in parts)
        for tile, part in parts:
            whole[in_pixels(tile.own)] = part * (255 / surest) + 0.5
        return whole


def to_mask(outline: np.ndarray) -> np.ndarray:
    """Relative to the surest pixel, so that whatever is reported has a mask."""
    return outline > MASK_LEVEL * outline.max()


def _standing_out(rgb: np.ndarray, shade: int) -> np.ndarray:
    """1 where a pixel has half the contrast of the strongest one nearby, and little elsewhere."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    contrast = shade * (grey.astype(np.float32) - cv2.medianBlur(grey, 21))
    return np.where(contrast > cv2.dilate(contrast, np.ones((15, 15), np.uint8)) / 2, 1, MASK_LEVEL / 3)
