"""Find repeated pictures of one part from their features.

On a well-fixtured line all pictures are alike, so plain similarity says nothing. Two pictures show one part when they
differ from the product's mean in the same way: the same grain, the same marks, the same pose.
"""

import numpy as np
from scipy import stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

LIKENESS = 0.65  # The mean correlation within a group. Chosen on the fitting split's products.
CHANCE = 0.1  # That an unrelated picture is as like some other as a group must be.
SHRINKAGE = 10.0  # Mean variances added to each direction's before whitening.
LARGEST_GROUP = 12  # More pictures that are alike show a variant of the product, or a camera position, and not a part.
BLOCK = 2000  # Only this many neighbours in the list are compared, which bounds the time and the memory.


def group_repeats(descriptors: np.ndarray, likeness: float = LIKENESS, sure: bool = True) -> np.ndarray:
    """For each row of `descriptors` [pictures, width], the index of the first picture of its part.

    To be `sure`, a group must also be more alike than these pictures would be by chance.
    """
    first = np.arange(len(descriptors))
    pending = np.split(first.copy(), range(BLOCK, len(first), BLOCK))
    while pending:
        pictures = pending.pop()
        if len(pictures) < 3:
            continue
        tree, by_chance = _link(descriptors[pictures])
        largest = min(LARGEST_GROUP, len(pictures) // 2)
        alike = hierarchy.fcluster(tree, 1 - likeness, "distance")
        surely_alike = hierarchy.fcluster(tree, 1 - max(likeness, by_chance), "distance") if sure else alike
        for label in np.unique(alike):
            group = alike == label
            if group.sum() <= largest:
                for part in np.unique(surely_alike[group]):
                    first[pictures[surely_alike == part]] = pictures[surely_alike == part][0]
            elif not group.all():
                pending.append(pictures[group])  # Look again, at what sets these pictures apart from each other.
    return first


def describe_repeats(pictures: int, parts: int) -> str:
    """What training says when it has grouped some."""
    return (
        f"Some pictures repeat a part: {pictures} images seem to show {parts} parts, and each part is held out whole. "
        "If that is wrong, name the parts with --parts."
    )


def _link(descriptors: np.ndarray) -> tuple[np.ndarray, float]:
    """Average linkage on the correlation of whitened residuals, and the correlation that chance can give.

    Whitening mutes what many pictures share, such as their lighting.
    """
    unit = _unit(descriptors.astype(np.float64))
    directions, spreads, _ = np.linalg.svd(unit - unit.mean(axis=0), full_matrices=False)
    variances = spreads**2
    whitened = variances / (variances + SHRINKAGE * variances.mean() + 1e-12)
    residuals = _unit(directions * np.sqrt(whitened))
    distances = squareform(1 - residuals @ residuals.T, checks=False).clip(min=0)
    return hierarchy.linkage(distances, "average"), _chance_likeness(whitened, len(descriptors))


def _chance_likeness(variances: np.ndarray, pictures: int) -> float:
    """The correlation that a picture seldom reaches with any other by chance. It is high if they vary in few ways."""
    dimensions = max(2.0, variances.sum() ** 2 / (np.square(variances).sum() + 1e-24))
    # The squared cosine between two random directions has a beta distribution.
    return float(np.sqrt(stats.beta.isf(2 * CHANCE / pictures, 0.5, (dimensions - 1) / 2)))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
