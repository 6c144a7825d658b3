"""An image at one scale, encoded once, tile by tile.

Its graphs, where a tile is h x w patches and H x W pixels:

    encode   pixels uint8 [B, H, W, 3]                    ->  features [B, h, w, C]
    pick     features [B, h, w, C], index int64 [1]       ->  tile (features) [1, h, w, C]
    gather   first, second (features), index int64 [n]    ->  cells (patches) [1, 1, n, C]
    refine   pixels, hint [1, h, w] in 0..1               ->  mask [1, H, W] in 0..1
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..imaging import images
from ..imaging.tiling import Grid, Tile, in_pixels
from ..results import GENERAL, TRAINED
from ..runtime.graphs import Handle, Run, scores

UNSEEN = -30.0  # The logit of a patch that no tile answers for.
MASK_LEVEL = 0.3


@dataclass(frozen=True)
class EncodedTile(Tile):
    """A tile with its pixels, uint8 [1, H, W, 3], and its features [1, h, w, C]."""

    pixels: np.ndarray
    features: Handle


@dataclass(frozen=True)
class Patches:
    """Features picked from any number of encoded_images."""

    features: Handle
    count: int


@dataclass(frozen=True)
class EncodedImage:
    """`tiles` may be only some of the grid's tiles."""

    run: Run
    grid: Grid
    tiles: Sequence[EncodedTile]

    @classmethod
    def encode(
        cls, run: Run, rgb: np.ndarray, scale: float, segmenter: str = GENERAL, at_once: int = 1
    ) -> "EncodedImage":
        grid = Grid((rgb.shape[0], rgb.shape[1]), scale)
        graph, at_once = ("propose", 1) if segmenter == TRAINED else ("encode", at_once)
        scaled, encoded_tiles = grid.scale_image(rgb), []
        for start in range(0, len(grid.tiles), at_once):
            tiles = grid.tiles[start : start + at_once]
            pixels = np.stack([scaled[in_pixels(tile.area)] for tile in tiles])
            stacked = features = run(graph, {"pixels": pixels})["features"]
            for index, tile in enumerate(tiles):
                if len(tiles) > 1:
                    features = run("pick", {"features": stacked, "index": np.array([index], np.int64)})["tile"]
                encoded_tiles.append(EncodedTile(tile.area, tile.own, pixels[index : index + 1], features))
        return cls(run, grid, encoded_tiles)

    @property
    def patches(self) -> int:
        return sum(tile.patches for tile in self.tiles)

    @property
    def nbytes(self) -> int:
        return sum(tile.pixels.nbytes + tile.features.nbytes for tile in self.tiles)

    def assemble(self, answer: Callable[[EncodedTile], np.ndarray]) -> np.ndarray:
        """One map [..., patches down, patches across] from each tile's [..., h, w]."""
        parts = [answer(tile) for tile in self.tiles]
        whole = np.full((*parts[0].shape[:-2], *self.grid.patches), UNSEEN, np.float32)
        for tile, part in zip(self.tiles, parts, strict=True):
            whole[..., *tile.own] = part[..., *tile.own_within]
        return whole

    def gather(self, counts: np.ndarray, earlier: Patches | None = None) -> Patches | None:
        """`earlier`, and then each patch as many times as the map `counts` says."""
        for tile in self.tiles:
            within = np.zeros(counts[tile.area].shape, np.int64)
            within[tile.own_within] = counts[tile.own]
            index = np.repeat(np.arange(within.size, dtype=np.int64), within.ravel())
            if not len(index):
                continue
            if earlier:
                index = np.concatenate([within.size + np.arange(earlier.count, dtype=np.int64), index])
            inputs = {
                "first": tile.features,
                "second": earlier.features if earlier else tile.features,
                "index": index,
            }
            earlier = Patches(self.run("gather", inputs)["cells"], len(index))
        return earlier

    def outline(self, hint: np.ndarray, shade: int = 0) -> np.ndarray:
        """How surely each pixel of the scaled image is in what `hint` points at, as uint8 up to 255.

        A `shade` of -1 or 1 narrows that to the pixels darker, or brighter, than their surroundings.
        """
        whole, parts = np.zeros(self.grid.scaled_size, np.uint8), []
        for tile in self.tiles:
            if hint[tile.area].any():
                inputs = {"pixels": tile.pixels, "hint": hint[tile.area][None].astype(np.float32)}
                part = scores(self.run("refine", inputs), "mask")[0]
                if shade:
                    part = part * _standing_out(tile.pixels[0], shade)
                parts.append((tile, part[in_pixels(tile.own_within)] + 1e-6))
        surest = max(part.max() for _, part in parts)
        for tile, part in parts:
            whole[in_pixels(tile.own)] = part * (255 / surest) + 0.5
        return whole


class Query:
    """A request's image. It is encoded once a scale and segmenter, however many defects and passes use it."""

    def __init__(self, run: Run, source: images.Source, at_once: int = 1) -> None:
        self._run, self._source, self._at_once = run, source, at_once
        self.size = images.size(source)
        self._pictures: dict[images.Window | None, np.ndarray] = {}
        self._scenes: dict[tuple[float, int, str], EncodedImage] = {}

    @cached_property
    def _pixels(self) -> np.ndarray:
        return images.load(self._source)

    def check(self, scale: float) -> None:
        """Refuse too many tiles before anything is decoded."""
        Grid(self.size, scale)

    def rgb(self, window: images.Window | None) -> np.ndarray:
        window = window if self._pixels.dtype == np.uint16 else None
        if window not in self._pictures:
            self._pictures[window] = images.to_rgb(self._pixels, window)
        return self._pictures[window]

    def encoded(self, scale: float, window: images.Window | None, segmenter: str = GENERAL) -> EncodedImage:
        rgb = self.rgb(window)
        if (key := (scale, id(rgb), segmenter)) not in self._scenes:
            self._scenes[key] = EncodedImage.encode(self._run, rgb, scale, segmenter, self._at_once)
        return self._scenes[key]


def to_mask(outline: np.ndarray) -> np.ndarray:
    """Relative to the surest pixel, so that whatever is reported has a mask."""
    return outline > MASK_LEVEL * outline.max()


def _standing_out(rgb: np.ndarray, shade: int) -> np.ndarray:
    """1 where a pixel has half the contrast of the strongest one nearby, and little elsewhere."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    contrast = shade * (grey.astype(np.float32) - cv2.medianBlur(grey, 21))
    return np.where(contrast > cv2.dilate(contrast, np.ones((15, 15), np.uint8)) / 2, 1, MASK_LEVEL / 3)
