"""Multiple-instance learning: which patches of a box, or of an image with no mask, to take for the defect.

Each weak label is a bag of patches, of which at least one is defective. The others are left out of training. They are
never negatives, since nobody has said that they are normal.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

import cv2
import numpy as np
import torch

from ...dataset.names import UNNAMED
from ...dataset.samples import Sample
from .rows import NORMAL, UNUSED, Bag, Rows

NOVEL = 0.8  # At first, a patch is taken if its novelty rises this share of the way from normal to its bag's peak.
LIKELY = 0.5  # Later, if its probability is this share of its bag's highest.
INSIDE = 0.5  # A patch is in a box if the box covers this share of the most that it covers of any.


def make_bags(
    sample: Sample, defects: Sequence[str], cover: np.ndarray, unlocated: Collection[str], watched: np.ndarray
) -> list[Bag]:
    """One bag for each of the sample's boxes, and one for each of its defects that has no mask or box.

    `cover` is [defects, patches down, patches across], and `watched` the patches that the line does not ignore.
    """
    unmarked = watched & ~cover.any(axis=0)
    bags = []
    for channel, name in enumerate(defects):
        # A patch of an unnamed defect may be any named one, and one picked from a whole image any of that image's.
        may_be = defects if name == UNNAMED else sample.defects if name in unlocated else ()
        target = np.where([other in may_be for other in defects], np.nan, 0).astype(np.float32)
        target[channel] = 1
        if name in unlocated:
            bags.append(Bag(unmarked if unmarked.any() else watched, target, boxed=False))
        elif name in sample.boxed:
            bags += [Bag(region, target, boxed=True) for region in _boxes(cover[channel])]
    return bags


def _boxes(cover: np.ndarray) -> Iterator[np.ndarray]:
    """The patches inside each box. Boxes that touch count as one."""
    count, labels = cv2.connectedComponents((cover > 0).view(np.uint8))
    for label in range(1, count):
        own = cover * (labels == label)
        yield own >= INSIDE * own.max()


def choose_by_novelty(rows: Rows, bags: Sequence[Sequence[Bag]]) -> None:
    """The first guess: a defect is what lies furthest from the normal patches."""
    usual = rows.novelty[rows.weights == NORMAL].median()

    def is_novel(_: Bag, members: torch.Tensor) -> torch.Tensor:
        novelty = rows.novelty[members]
        peak = novelty.max()
        return novelty >= peak - (1 - NOVEL) * (peak - usual).abs()

    _choose(rows, bags, is_novel)


def choose_by_logits(rows: Rows, bags: Sequence[Sequence[Bag]], logits: torch.Tensor) -> None:
    """`logits` [rows, defects] come from perceptrons that have not trained on those rows."""

    def is_likely(bag: Bag, members: torch.Tensor) -> torch.Tensor:
        probability = logits[members][:, torch.from_numpy(bag.target != 0)].amax(dim=1).sigmoid()
        return probability >= LIKELY * probability.max()

    _choose(rows, bags, is_likely)


def _choose(rows: Rows, bags: Sequence[Sequence[Bag]], pick: Callable[[Bag, torch.Tensor], torch.Tensor]) -> None:
    """Make positives of the rows that `pick` takes from each bag. Each image weighs alike, as it does with masks."""
    shares = [(bag, 1 / len(of_image)) for of_image in bags for bag in of_image]
    for number, (bag, share) in enumerate(shares):
        members = (rows.bags == number).nonzero()[:, 0]
        taken = pick(bag, members)
        rows.weights[members] = torch.where(taken, share / taken.sum(), UNUSED)
