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
from ..imaging.tiling import MAX_TILES, Grid, Tile, in_pixels
from ..results import GENERAL, TRAINED
from ..runtime.graphs import Handle, Run, scores

UNSEEN = -30.0  # The logit of a patch that no tile answers for.
MASK_LEVEL = 0.3
# A request keeps the features of this many tiles of an image: 30 megapixels at scale 1, in 350 MB.
# The others cost time in place of memory, and only where a second pass or a second defect reads them.
KEPT_TILES = 128


@dataclass(frozen=True)
class EncodedTile(Tile):
    """A tile with its pixels, uint8 [1, H, W, 3], and its features [1, h, w, C]."""

    pixels: np.ndarray
    kept: Handle | None  # The features, unless they were given up to save memory.
    encode: Callable[[np.ndarray], Handle]

    @property
    def features(self) -> Handle:
        return self.encode(self.pixels) if self.kept is None else self.kept

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + (0 if self.kept is None else self.kept.nbytes)


@dataclass(frozen=True)
class Patches:
    """The features [1, 1, count, C] of patches picked from any number of images."""

    features: Handle
    count: int


@dataclass(frozen=True)
class EncodedImage:
    """An image's tiles with their features. A support's target keeps only some of its grid's tiles."""

    run: Run
    grid: Grid
    tiles: Sequence[EncodedTile]

    @classmethod
    def encode(
        cls,
        run: Run,
        rgb: np.ndarray,
        scale: float,
        segmenter: str = GENERAL,
        at_once: int = 1,
        kept_tiles: int = MAX_TILES,
    ) -> "EncodedImage":
        """Encode `at_once` tiles a call. Those after the first `kept_tiles` are encoded anew at each use instead."""
        grid = Grid((rgb.shape[0], rgb.shape[1]), scale)
        graph = "propose" if segmenter == TRAINED else "encode"
        stack_size = 1 if segmenter == TRAINED else at_once

        def encode(pixels: np.ndarray) -> Handle:
            return run(graph, {"pixels": pixels})["features"]

        encoded_tiles: list[EncodedTile] = []
        for tiles, pixels in _cut(grid, rgb, stack_size):
            stacked = encode(pixels) if len(encoded_tiles) < kept_tiles else None
            for index, tile in enumerate(tiles):
                features = stacked
                if stacked is not None and len(tiles) > 1:
                    features = run("pick", {"features": stacked, "index": np.array([index], np.int64)})["tile"]
                encoded_tiles.append(
                    EncodedTile(tile.area, tile.own, pixels=pixels[index : index + 1], kept=features, encode=encode)
                )
        return cls(run, grid, encoded_tiles)

    @property
    def patches(self) -> int:
        return sum(tile.patches for tile in self.tiles)

    @property
    def nbytes(self) -> int:
        return sum(tile.nbytes for tile in self.tiles)

    def assemble(self, answer: Callable[[EncodedTile], np.ndarray]) -> np.ndarray:
        """One map [..., patches down, patches across] from each tile's [..., h, w]."""
        parts = [answer(tile) for tile in self.tiles]
        whole = np.full((*parts[0].shape[:-2], *self.grid.patches), UNSEEN, np.float32)
        for tile, part in zip(self.tiles, parts, strict=True):
            whole[..., *tile.own] = part[..., *tile.own_within]
        return whole

    def gather(self, counts: np.ndarray, earlier: Patches | None = None) -> Patches | None:
        """Append to `earlier` each of this image's patches, as many times as the map `counts` says."""
        for tile in self.tiles:
            within = np.zeros(counts[tile.area].shape, np.int64)
            within[tile.own_within] = counts[tile.own]
            index = np.repeat(np.arange(within.size, dtype=np.int64), within.ravel())
            if not len(index):
                continue
            if earlier:  # The graph numbers the patches of `second` after those of `first`.
                index = np.concatenate([within.size + np.arange(earlier.count, dtype=np.int64), index])
            features = tile.features
            inputs = {"first": features, "second": earlier.features if earlier else features, "index": index}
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
        self._encodings: dict[tuple[float, int, str], EncodedImage] = {}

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
        key = scale, id(rgb), segmenter  # Windows that give the same picture share its encoding.
        if key not in self._encodings:
            self._encodings[key] = EncodedImage.encode(self._run, rgb, scale, segmenter, self._at_once, KEPT_TILES)
        return self._encodings[key]


def to_mask(outline: np.ndarray) -> np.ndarray:
    """Cut an outline at a share of its own peak, so that every reported finding has some marked pixels."""
    return outline > MASK_LEVEL * outline.max()


def _cut(grid: Grid, rgb: np.ndarray, stack_size: int) -> list[tuple[Sequence[Tile], np.ndarray]]:
    """The grid's tiles in groups, each with its pixels [tiles, H, W, 3].

    They are all cut before any is encoded, so that the scaled image is freed before the features pile up.
    """
    scaled = grid.scale_image(rgb)
    groups = [grid.tiles[start : start + stack_size] for start in range(0, len(grid.tiles), stack_size)]
    return [(tiles, np.stack([scaled[in_pixels(tile.area)] for tile in tiles])) for tiles in groups]


def _standing_out(rgb: np.ndarray, shade: int) -> np.ndarray:
    """1 where a pixel has half the contrast of the strongest one nearby, and little elsewhere."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    contrast = shade * (grey.astype(np.float32) - cv2.medianBlur(grey, 21))
    return np.where(contrast > cv2.dilate(contrast, np.ones((15, 15), np.uint8)) / 2, 1, MASK_LEVEL / 3)
