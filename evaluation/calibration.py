"""Thresholds and confidence bounds from held-out scores."""

import math

import numpy as np
from scipy import stats

OUTLIER_DEVIATIONS = 3.5  # The usual limit for a robust z-score.


def least_count(share: float) -> int:
    """How many held-out scores it takes to promise that `share` of new ones lie on one side."""
    return math.ceil(share / (1 - share) - 1e-9)


def upper_threshold(scores: np.ndarray, share: float) -> float:
    """A value that new scores like these stay under with probability `share`.

    A new score lies under the k-th smallest of n with probability k / (n + 1), whatever their
    distribution. Past the largest, the tail is taken to be exponential.
    """
    ordered = np.sort(scores)
    rank = share * (len(scores) + 1)
    if rank <= len(ordered):
        return float(np.interp(rank, np.arange(1, len(ordered) + 1), ordered))
    tail = ordered[-max(2, len(ordered) // 2) :]
    mean_excess = (tail[1:] - tail[0]).mean()
    return float(ordered[-1] - mean_excess * math.log((1 - share) * (len(ordered) + 1)))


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
    group_means = np.bincount(group, ranks) / sizes
    variance_within = ((ranks - group_means[group]) ** 2).sum() / (len(ranks) - len(sizes))
    correlation = np.clip(1 - variance_within / (ranks.var(ddof=1) + 1e-9), 0, 1)
    typical_size = (sizes**2).sum() / len(ranks)
    return float(len(ranks) / (1 + (typical_size - 1) * correlation))


def upper_threshold_by_part(scores: np.ndarray, parts: np.ndarray, share: float) -> tuple[float, float]:
    """`upper_threshold` for several pictures of each part, and the share that it supports.

    n independent scores support n / (n + 1) at most, and pictures of one part are worth fewer than their number.
    """
    worth = effective_count(scores, parts)
    supported = min(share, worth / (worth + 1))
    rank = supported * (worth + 1) / worth * len(scores)
    return upper_threshold(scores, rank / (len(scores) + 1)), supported


def outliers(scores: np.ndarray) -> np.ndarray:
    """The indices of the scores that lie far above the rest, by the median and its absolute deviation."""
    deviation = stats.median_abs_deviation(scores, scale="normal")  # pyright: ignore[reportArgumentType]
    return np.flatnonzero(scores > np.median(scores) + OUTLIER_DEVIATIONS * deviation)
