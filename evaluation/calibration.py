"""Thresholds and confidence bounds from held-out scores."""

import math

import numpy as np
from scipy import stats


def least_count(share: float) -> int:
    """How many held-out scores it takes to promise that `share` of new ones lie on one side."""
    return math.ceil(share / (1 - share) - 1e-9)


def upper_threshold(scores: np.ndarray, share: float) -> float:
    """A value that new scores like these stay under with probability `share`.

    A new score lies under the k-th smallest of n with probability k / (n + 1), whatever their
    distribution. Past the largest, the tail is taken to be exponential.
    """
    ordered, rank = np.sort(scores), share * (len(scores) + 1)
    if rank <= len(ordered):
        return float(np.interp(rank, np.arange(1, len(ordered) + 1), ordered))
    tail = ordered[-max(2, len(ordered) // 2) :]
    return float(ordered[-1] + (tail[1:] - tail[0]).mean() * -math.log((1 - share) * (len(ordered) + 1)))


def lower_bound(share: float, count: int, confidence: float = 0.95) -> float:
    """The share that `upper_threshold` on `count` independent scores reaches, at this confidence."""
    rank = min(share * (count + 1), count)
    return float(stats.beta.ppf(1 - confidence, rank, count + 1 - rank))


def effective_count(scores: np.ndarray, groups: np.ndarray) -> float:
    """How many independent scores these are worth, when those of one group resemble each other (Kish)."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(scores):
        return float(len(sizes))
    ranks = stats.rankdata(scores)
    within = ((ranks - (np.bincount(group, ranks) / sizes)[group]) ** 2).sum() / (len(ranks) - len(sizes))
    likeness = np.clip(1 - within / (ranks.var(ddof=1) + 1e-9), 0, 1)
    return float(len(ranks) / (1 + ((sizes**2).sum() / len(ranks) - 1) * likeness))
