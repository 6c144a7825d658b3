"""Multiple-instance learning: which patches of a box, or of an image with no mask, to take for the defect.

Each weak label is a bag of patches, of which at least one is defective. The others are left out of training. They are
never negatives, since nobody has said that they are normal.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

import cv2
import numpy as np
import torch
from torch.nn import functional

from ...dataset.names import UNNAMED
from ...dataset.samples import Sample
from .rows import NORMAL, UNUSED, Bag, Rows

# A patch is taken if it reaches this share of the best in its bag. Most of a box is defect, and little of an image is.
IMAGE_SHARE = 0.75
BOX_SHARE = 0.5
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
    rise = _rise(rows)
    _choose(rows, bags, lambda _, members: rise[members])


def choose_by_probability(rows: Rows, bags: Sequence[Sequence[Bag]], probabilities: torch.Tensor) -> None:
    """The second guess. `probabilities` [rows, defects] come from perceptrons that have not trained on those rows."""
    rise = _rise(rows)

    def score(bag: Bag, members: torch.Tensor) -> torch.Tensor:
        possible = torch.from_numpy(bag.target != 0)
        probability = probabilities[members][:, possible].amax(dim=1)
        # Defective images often share more than their defect, such as wear or the day's lighting. Left to themselves
        # the perceptrons drift to that, so a patch of a whole image must stay novel too.
        return probability if bag.boxed else probability * rise[members]

    _choose(rows, bags, score)


def _rise(rows: Rows) -> torch.Tensor:
    """How far each row's novelty is over that of a typical normal patch. Under it, only the order is kept."""
    usual = rows.novelty[rows.weights == NORMAL].median()
    return functional.softplus(rows.novelty - usual, beta=100)


def _choose(rows: Rows, bags: Sequence[Sequence[Bag]], score: Callable[[Bag, torch.Tensor], torch.Tensor]) -> None:
    """Make positives of the rows of each bag that `score` highest. Each image weighs alike, as it does with masks."""
    weighted = [(bag, 1 / len(of_image)) for of_image in bags for bag in of_image]
    for number, (bag, weight) in enumerate(weighted):
        members = (rows.bags == number).nonzero()[:, 0]
        scores = score(bag, members)
        taken = scores >= (BOX_SHARE if bag.boxed else IMAGE_SHARE) * scores.max()
        rows.weights[members] = torch.where(taken, weight / taken.sum(), UNUSED)
