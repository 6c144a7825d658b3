"""Marked examples, made ready to match against.

whiten   normal (cells)                          ->  whitener
match    features, normal, defect, whitener      ->  logits [1, h, w]
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from . import images, masks
from .cache import Cache
from .errors import InputError
from .exposure import Exposure
from .graphs import Handle, Run, scores
from .scene import Cells, Scene, to_mask
from .search import Search
from .tiling import MAX_TILES, Grid, choose_scale, in_pixels

DEFECT_CELLS = 32  # From each support.
NORMAL_CELLS = 12_288  # From all supports and good images together.
HARD_CELLS = 1024  # On top of those, for large frames.
LEAST_NORMAL_CELLS = 16
RESTORED_SUPPORTS = 3
RESTORED_TILES = 4


@dataclass(frozen=True)
class Prompt:
    """What one pass looks for, and what it takes for normal."""

    defect: Cells
    normal: Cells
    whitener: Handle

    def logits(self, scene: Scene) -> np.ndarray:
        inputs = {"normal": self.normal.features, "defect": self.defect.features, "whitener": self.whitener}
        return scene.assemble(
            lambda view: scores(scene.run("match", {"features": view.features, **inputs}), "logits")[0]
        )


@dataclass(frozen=True)
class Target:
    """What the reverse pass should restore: the tiles of a support that hold most of its mask."""

    scene: Scene
    mask: np.ndarray  # Of the scaled image, within those tiles.


@dataclass(frozen=True)
class Exemplar:
    name: str
    scale: float
    prompt: Prompt
    good: Cells | None
    targets: Sequence[Target]
    shade: int  # For `Scene.outline`, where it outlines the first support far better.


@dataclass(frozen=True)
class Examples:
    """All that a search's supports and good images come to."""

    exemplars: Sequence[Exemplar]
    window: images.Window | None
    exposure: Exposure

    @property
    def nbytes(self) -> int:
        cells = [c for e in self.exemplars for c in (e.prompt.defect, e.prompt.normal, e.good) if c]
        targets = [target for e in self.exemplars for target in e.targets]
        return sum(c.features.nbytes for c in cells) + sum(t.scene.nbytes + t.mask.nbytes for t in targets)


def defect_counts(cover: np.ndarray) -> np.ndarray:
    """`DEFECT_CELLS` draws, evenly spaced, that favour the cells which the mask covers most."""
    total = np.cumsum(cover.astype(np.float64) ** 2)
    drawn = np.searchsorted(total, (np.arange(DEFECT_CELLS) + 0.5) / DEFECT_CELLS * total[-1])
    return np.bincount(drawn, minlength=cover.size).reshape(cover.shape)


def clear_cells(cover: np.ndarray) -> np.ndarray:
    """The cells that neither touch nor border on the mask, or failing enough of those, the least covered."""
    clear = cv2.dilate((cover > 0).view(np.uint8), np.ones((3, 3), np.uint8)) == 0
    return clear if clear.sum() >= LEAST_NORMAL_CELLS else cover <= np.sort(cover, axis=None)[LEAST_NORMAL_CELLS]


def thinned(chosen: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the chosen cells: at random, since a stride could fall in step with a pattern."""
    kept = np.zeros(chosen.shape, bool)
    kept.flat[np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:most]] = True
    return kept


def make_prompt(marked: Sequence[tuple[Scene, np.ndarray]], good: Cells | None) -> Prompt:
    """From scenes and the marked share of their cells. The unmarked cells join `good` as the normal."""
    defect, normal = None, good
    room = (NORMAL_CELLS - (good.count if good else 0)) // len(marked)
    for scene, cover in marked:
        defect = scene.gather(defect_counts(cover), defect)
        normal = scene.gather(thinned(clear_cells(cover), room), normal)
    assert defect and normal
    prompt = Prompt(defect, normal, marked[0][0].run("whiten", {"normal": normal.features})["whitener"])
    for scene, cover in marked:
        clear = clear_cells(cover)
        if clear.sum() > max(room, NORMAL_CELLS // 2):
            # A sample of a large frame misses rare features, such as a few holes: add what it takes for the defect.
            logits = np.where(clear, prompt.logits(scene), -np.inf)
            hardest = np.zeros(clear.shape, bool)
            hardest.flat[np.argsort(-logits, axis=None)[: HARD_CELLS // len(marked)]] = True
            prompt = replace(prompt, normal=scene.gather(hardest & clear, prompt.normal))
    return prompt


def prepare(run: Run, search: Search, cache: Cache, model_window: images.Window | None) -> Examples:
    """Each defect gets a scale and a prompt of its own, so its answer does not depend on the others."""
    pictures = _decode(search)
    window = images.find_window(pictures[data] for data in search.support_images) or model_window
    marks: dict[str, dict[bytes, np.ndarray]] = {name: {} for name in search.support_defects}
    supports = zip(search.support_images, search.support_masks, search.support_defects, strict=True)
    for number, (data, encoded_mask, name) in enumerate(supports, 1):
        with images.naming(None, f"the mask of support {number}"):
            mask = masks.load(encoded_mask, _size(pictures[data]))
        marks[name][data] = mask | marks[name].get(data, False)  # One image may come with several masks.
    scales = {
        name: max(choose_scale(_size(pictures[data]), masks.thickness(mask)) for data, mask in marked.items())
        for name, marked in marks.items()
    }
    needed = {(data, scales[name]) for name, marked in marks.items() for data in (*marked, *search.good)}
    tiles = sum(len(Grid(_size(pictures[data]), scale).tiles) for data, scale in needed)
    if tiles > MAX_TILES:
        raise InputError(f"the supports and good images need {tiles} tiles, and the limit is {MAX_TILES}: send fewer")

    def scene(data: bytes, scale: float) -> Scene:
        key = hashlib.sha256(data).digest(), scale, window
        return cache.get(key, lambda: Scene.encode(run, images.to_rgb(pictures[data], window), scale))

    exemplars = []
    for name, marked in marks.items():
        scenes = [(scene(data, scales[name]), mask) for data, mask in marked.items()]
        share = NORMAL_CELLS // (len(search.good) + len(marked))
        good = _good_cells((scene(data, scales[name]) for data in search.good), share)
        prompt = make_prompt([(s, s.grid.cover(mask)) for s, mask in scenes], good)
        targets = [_target(*pair) for pair in scenes[:RESTORED_SUPPORTS]]
        exemplars.append(Exemplar(name, scales[name], prompt, good, targets, _shade(targets[0])))
    shown = (item for marked in marks.values() for item in marked.items())
    exposure = Exposure.summary(Exposure.of(images.to_rgb(pictures[data], window), mask) for data, mask in shown)
    return Examples(exemplars, window, exposure)


def _size(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[0], pixels.shape[1]


def _decode(search: Search) -> dict[bytes, np.ndarray]:
    pictures: dict[bytes, np.ndarray] = {}
    for role, encoded in (("support", search.support_images), ("good image", search.good)):
        for number, data in enumerate(encoded, 1):
            with images.naming(None, f"{role} {number}"):
                pictures[data] = images.load(data)
            if sum(pixels[..., 0].size for pixels in pictures.values()) > 2 * images.MAX_PIXELS:
                raise InputError(f"the supports and good images are over {2 * images.MAX_PIXELS:,} pixels together")
    return pictures


def _good_cells(scenes: Iterable[Scene], share: int) -> Cells | None:
    cells = None
    for scene in scenes:
        cells = scene.gather(thinned(np.ones(scene.grid.cells, bool), share), cells)
    return cells


def _target(scene: Scene, mask: np.ndarray) -> Target:
    scaled = scene.grid.scale_mask(mask)
    marked = [(int(scaled[in_pixels(view.tile.own)].sum()), view) for view in scene.views]
    views = [view for area, view in sorted(marked, key=lambda item: -item[0])[:RESTORED_TILES] if area]
    within = np.zeros_like(scaled)
    for view in views:
        within[in_pixels(view.tile.own)] = True
    return Target(replace(scene, views=views), scaled & within)


def _shade(target: Target) -> int:
    """The refiner leaves a margin, as most people do. Round a hairline, that margin outweighs the defect."""
    cover = target.scene.grid.cover(target.mask)
    hint = (cover / (0.7 * cover.max())).clip(max=1)

    def overlap(shade: int) -> float:
        return masks.iou(to_mask(target.scene.outline(hint, shade)), target.mask)

    if (plain := overlap(0)) >= 0.5:
        return 0
    narrowed, shade = max((overlap(shade), shade) for shade in (-1, 1))
    return shade if narrowed > 1.25 * plain else 0
