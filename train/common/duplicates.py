"""Find repeated pictures of one part from their features.

On a well-fixtured line all pictures are alike, so plain similarity says nothing. Two pictures show one part when they
differ from the product's mean in the same way: the same grain, the same marks, the same pose.
"""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

LIKENESS = 0.65  # The mean correlation within a group. Chosen on the fitting split's products.
SHRINKAGE = 10.0  # Mean variances added to each direction's before whitening.
LARGEST_GROUP = 12  # More pictures that are alike show a variant of the product, or a camera position, and not a part.
BLOCK = 2000  # Only this many neighbours in the list are compared, which bounds the time and the memory.


def group_repeats(descriptors: np.ndarray, likeness: float = LIKENESS) -> np.ndarray:
    """For each row of `descriptors` [pictures, width], the index of the first picture of its part."""
    first = np.arange(len(descriptors))
    pending = np.split(first.copy(), range(BLOCK, len(first), BLOCK))
    while pending:
        pictures = pending.pop()
        if len(pictures) < 3:
            continue
        labels = _cluster(descriptors[pictures], likeness)
        for label in np.unique(labels):
            group = pictures[labels == label]
            if len(group) <= min(LARGEST_GROUP, len(pictures) // 2):
                first[group] = group[0]
            elif len(group) < len(pictures):
                pending.append(group)  # Look again, at what sets these pictures apart from each other.
    return first


def describe_repeats(pictures: int, parts: int) -> str:
    """What training says when it has grouped some."""
    return (
        f"Some pictures repeat a part: {pictures} images seem to show {parts} parts, and each part is held out whole. "
        "If that is wrong, name the parts with --parts."
    )


def _cluster(descriptors: np.ndarray, likeness: float) -> np.ndarray:
    """Average linkage on the correlation of whitened residuals. Whitening mutes what many share, such as lighting."""
    unit = _unit(descriptors.astype(np.float64))
    directions, spreads, _ = np.linalg.svd(unit - unit.mean(axis=0), full_matrices=False)
    variances = spreads**2
    residuals = _unit(directions * np.sqrt(variances / (variances + SHRINKAGE * variances.mean() + 1e-12)))
    distances = squareform(1 - residuals @ residuals.T, checks=False).clip(min=0)
    return hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - likeness, "distance")


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
