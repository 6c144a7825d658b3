"""The general segmenter: it matches a tile's cells against cells of the defect and of normal.

whiten   normal (cells)                          ->  whitener
match    features, normal, defect, whitener      ->  logits [1, h, w]
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from . import instances, masks
from .cycle import Sighting, Target, crowding
from .graphs import Handle, scores
from .scene import Cells, Scene, to_mask
from .tiling import relative

DEFECT_CELLS = 32  # From each support.
NORMAL_CELLS = 12_288  # From all supports and good images together.
HARD_CELLS = 1024  # On top of those, for large frames.
LEAST_NORMAL_CELLS = 16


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
class Matching:
    """The general segmenter's `Seeker`."""

    prompt: Prompt
    good: Cells | None
    shade: int  # For `Scene.outline`, where it outlines the first support far better.

    @classmethod
    def of(
        cls, marked: Sequence[tuple[Scene, np.ndarray]], good: Iterable[Scene], good_count: int, first: Target
    ) -> "Matching":
        cells, share = None, NORMAL_CELLS // (good_count + len(marked))
        for scene in good:
            cells = scene.gather(thinned(np.ones(scene.grid.cells, bool), share), cells)
        return cls(
            make_prompt([(scene, scene.grid.cover(mask)) for scene, mask in marked], cells), cells, _shade(first)
        )

    @property
    def nbytes(self) -> int:
        return sum(cells.features.nbytes for cells in (self.prompt.defect, self.prompt.normal, self.good) if cells)

    def seek(self, scene: Scene) -> Sighting:
        logits = self.prompt.logits(scene)
        peaks = [float(logits[view.tile.own].max()) for view in scene.views]
        chances = instances.sigmoid(logits - crowding(peaks, scene.cells))
        return Sighting(float(chances.max()), lambda: scene.outline(instances.hint(chances), self.shade))

    def turned(self, scene: Scene, mask: np.ndarray) -> "Matching":
        # The support's own background is withheld: with it, the round trip could not fail.
        return replace(self, prompt=make_prompt([(scene, scene.grid.cover(mask))], self.good))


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
    cleared = [(scene, clear_cells(cover)) for scene, cover in marked]
    for (scene, cover), (_, clear) in zip(marked, cleared, strict=True):
        defect = scene.gather(defect_counts(cover), defect)
        normal = scene.gather(thinned(clear, room), normal)
    assert defect and normal
    prompt = Prompt(defect, normal, marked[0][0].run("whiten", {"normal": normal.features})["whitener"])
    for scene, clear in cleared:
        if clear.sum() > max(room, NORMAL_CELLS // 2):
            # A sample of a large frame misses rare features, such as a few holes: add what it takes for the defect.
            logits = np.where(clear, prompt.logits(scene), -np.inf)
            hardest = np.zeros(clear.shape, bool)
            hardest.flat[np.argsort(-logits, axis=None)[: HARD_CELLS // len(marked)]] = True
            prompt = replace(prompt, normal=scene.gather(hardest & clear, prompt.normal))
    return prompt


def _shade(target: Target) -> int:
    """The refiner leaves a margin, as most people do. Round a hairline, that margin outweighs the defect."""
    hint = relative(target.scene.grid.cover(target.mask))

    def overlap(shade: int) -> float:
        return masks.iou(to_mask(target.scene.outline(hint, shade)), target.mask)

    if (plain := overlap(0)) >= 0.5:
        return 0
    narrowed, shade = max((overlap(shade), shade) for shade in (-1, 1))
    return shade if narrowed > 1.25 * plain else 0
