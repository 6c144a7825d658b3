"""Divide a product's images by physical part."""

from collections.abc import Collection, Sequence

import numpy as np

from ...dataset.samples import Sample
from ...evaluation.calibration import least_count

LEAST_IMAGES = 10  # To calibrate at all.
LEAST_PARTS = 3
CALIBRATION_SHARE = 0.6
FOLDS = 3


def calibrating_parts(
    samples: Sequence[Sample], parts: Sequence[str], yield_: float, seed: int, barred: Collection[str] = ()
) -> set[str]:
    """The parts whose good images calibrate, and which must therefore teach nothing about what is normal.

    There are none when they would be too few. Parts also photographed with a defect are taken last.
    """
    names, good = np.array(parts), np.array([not sample.defects for sample in samples])
    marked = set(names[~good].tolist())
    order = sorted(np.random.default_rng(seed).permutation(np.unique(names[good])).tolist(), key=marked.__contains__)
    wanted = max(CALIBRATION_SHARE * good.sum(), min(least_count(yield_), 0.8 * good.sum()), LEAST_IMAGES)
    chosen, count = set(), 0
    usable = [part for part in order if part not in barred]
    for part in usable[: len(order) - 1]:  # One good part always stays as a reference.
        if count < wanted or len(chosen) < LEAST_PARTS:
            chosen.add(part)
            count += int((good & (names == part)).sum())
    return chosen if count >= LEAST_IMAGES and len(chosen) >= LEAST_PARTS else set()


def assign_folds(samples: Sequence[Sample], parts: Sequence[str]) -> np.ndarray:
    """A fold for each sample, with each defect spread over the folds.

    A defect whose examples would all fall in one fold gets -1: it is never left out.
    """
    fold_of: dict[str, int] = {}
    for _, part in sorted(zip(samples, parts, strict=True), key=lambda pair: (not pair[0].defects, pair[0].defects)):
        fold_of.setdefault(part, len(fold_of) % FOLDS)
    folds = np.array([fold_of[part] for part in parts])
    for defect in sorted({defect for sample in samples for defect in sample.defects}):
        has = np.array([defect in sample.defects for sample in samples])
        if len(set(folds[has])) == 1:
            folds[has] = -1
    return folds
