"""The general segmenter: it matches a tile's patches against patches of the defect and of normal.

whiten   normal (patches)                          ->  whitener
match    features, normal, defect, whitener      ->  logits [1, h, w]
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..imaging import masks
from ..imaging.tiling import relative
from ..runtime.graphs import Handle, scores
from . import instances
from .cycle import Prediction, Target, crowding
from .encoding import EncodedImage, Patches, to_mask

DEFECT_PATCHES = 32  # From each support.
NORMAL_PATCHES = 12_288  # From all supports and good images together.
HARD_PATCHES = 1024  # On top of those, for large frames.
LEAST_NORMAL_PATCHES = 16


@dataclass(frozen=True)
class Prompt:
    """What one pass looks for, and what it takes for normal."""

    defect: Patches
    normal: Patches
    whitener: Handle

    def logits(self, encoded: EncodedImage) -> np.ndarray:
        inputs = {"normal": self.normal.features, "defect": self.defect.features, "whitener": self.whitener}
        return encoded.assemble(
            lambda tile: scores(encoded.run("match", {"features": tile.features, **inputs}), "logits")[0]
        )


@dataclass(frozen=True)
class Matching:
    """The general segmenter's `Segmenter`."""

    prompt: Prompt
    good: Patches | None
    shade: int  # For `EncodedImage.outline`, where it outlines the first support far better.

    @classmethod
    def of(
        cls,
        marked: Sequence[tuple[EncodedImage, np.ndarray]],
        good: Iterable[EncodedImage],
        good_count: int,
        first: Target,
    ) -> "Matching":
        patches, share = None, NORMAL_PATCHES // (good_count + len(marked))
        for encoded in good:
            patches = encoded.gather(thinned(np.ones(encoded.grid.patches, bool), share), patches)
        return cls(
            make_prompt([(encoded, encoded.grid.cover(mask)) for encoded, mask in marked], patches),
            patches,
            _shade(first),
        )

    @property
    def nbytes(self) -> int:
        return sum(
            patches.features.nbytes for patches in (self.prompt.defect, self.prompt.normal, self.good) if patches
        )

    def predict(self, encoded: EncodedImage) -> Prediction:
        logits = self.prompt.logits(encoded)
        peaks = [float(logits[tile.own].max()) for tile in encoded.tiles]
        probabilities = instances.sigmoid(logits - crowding(peaks, encoded.patches))
        return Prediction(
            float(probabilities.max()), lambda: encoded.outline(instances.hint(probabilities), self.shade)
        )

    def reverse(self, encoded: EncodedImage, mask: np.ndarray) -> "Matching":
        # The support's own background is withheld: with it, the round trip could not fail.
        return replace(self, prompt=make_prompt([(encoded, encoded.grid.cover(mask))], self.good))


def defect_counts(cover: np.ndarray) -> np.ndarray:
    """`DEFECT_PATCHES` draws, evenly spaced, that favour the patches which the mask covers most."""
    total = np.cumsum(cover.astype(np.float64) ** 2)
    drawn = np.searchsorted(total, (np.arange(DEFECT_PATCHES) + 0.5) / DEFECT_PATCHES * total[-1])
    return np.bincount(drawn, minlength=cover.size).reshape(cover.shape)


def clear_patches(cover: np.ndarray) -> np.ndarray:
    """The patches that neither touch nor border on the mask, or failing enough of those, the least covered."""
    clear = cv2.dilate((cover > 0).view(np.uint8), np.ones((3, 3), np.uint8)) == 0
    return clear if clear.sum() >= LEAST_NORMAL_PATCHES else cover <= np.sort(cover, axis=None)[LEAST_NORMAL_PATCHES]


def thinned(chosen: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the chosen patches: at random, since a stride could fall in step with a pattern."""
    kept = np.zeros(chosen.shape, bool)
    kept.flat[np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:most]] = True
    return kept


def make_prompt(marked: Sequence[tuple[EncodedImage, np.ndarray]], good: Patches | None) -> Prompt:
    """From encoded_images and the marked share of their patches. The unmarked patches join `good` as the normal."""
    defect, normal = None, good
    room = (NORMAL_PATCHES - (good.count if good else 0)) // len(marked)
    cleared = [(encoded, clear_patches(cover)) for encoded, cover in marked]
    for (encoded, cover), (_, clear) in zip(marked, cleared, strict=True):
        defect = encoded.gather(defect_counts(cover), defect)
        normal = encoded.gather(thinned(clear, room), normal)
    assert defect and normal
    prompt = Prompt(defect, normal, marked[0][0].run("whiten", {"normal": normal.features})["whitener"])
    for encoded, clear in cleared:
        if clear.sum() > max(room, NORMAL_PATCHES // 2):
            # A sample of a large frame misses rare features, such as a few holes: add what it takes for the defect.
            logits = np.where(clear, prompt.logits(encoded), -np.inf)
            hardest = np.zeros(clear.shape, bool)
            hardest.flat[np.argsort(-logits, axis=None)[: HARD_PATCHES // len(marked)]] = True
            prompt = replace(prompt, normal=encoded.gather(hardest & clear, prompt.normal))
    return prompt


def _shade(target: Target) -> int:
    """The refiner leaves a margin, as most people do. Round a hairline, that margin outweighs the defect."""
    hint = relative(target.encoded.grid.cover(target.mask))

    def overlap(shade: int) -> float:
        return masks.iou(to_mask(target.encoded.outline(hint, shade)), target.mask)

    if (plain := overlap(0)) >= 0.5:
        return 0
    narrowed, shade = max((overlap(shade), shade) for shade in (-1, 1))
    return shade if narrowed > 1.25 * plain else 0
