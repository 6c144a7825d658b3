"""95% intervals that respect physical parts, and that stay honest when every case agrees.

They come from a Bayesian bootstrap over parts. That alone gives a single point when no part differs from the
others, however few they are. So each bound also allows for one part more than was seen: an all-wrong part for the
lower bound, and an all-right part for the upper. For independent yes-or-no cases, this is exactly the
Clopper-Pearson interval.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

RESAMPLES = 2000
LEAST_RESAMPLES = 500
MOST_WEIGHTS = 40_000_000  # Tens of thousands of cases get fewer resamples, to bound the memory.


class Interval(TypedDict):
    value: float
    low: float
    high: float


class Count(Interval):
    """A rate that is `count` out of `of`."""

    count: int
    of: int


@dataclass(frozen=True)
class Estimate:
    """A rate between 0 and 1. In each array, entry 0 is the sample itself and the others are bootstrap draws."""

    draws: np.ndarray
    worst: np.ndarray  # With one more part, whose rate is 0.
    best: np.ndarray  # With one more part, whose rate is 1.

    @classmethod
    def mean(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """The extra part is added once, to the rate that it moves most (as in Fay and Feuer's gamma interval)."""
        draws = np.mean([each.draws for each in estimates], axis=0)
        fall = max((each.draws - each.worst for each in estimates), key=np.sum)
        rise = max((each.best - each.draws for each in estimates), key=np.sum)
        return cls(draws=draws, worst=draws - fall / len(estimates), best=draws + rise / len(estimates))

    def interval(self) -> Interval:
        value = float(self.draws[0])
        low = float(np.quantile(self.worst[1:], 0.025))
        high = float(np.quantile(self.best[1:], 0.975))
        return Interval(value=value, low=float(np.clip(low, 0, value)), high=float(np.clip(high, value, 1)))


class Bootstrap:
    """Random weights for a list of cases. Each part draws a weight, and a case weighs the product of its parts'.

    `parts` lists, for each case, the parts that it depends on. The inspected one comes last.
    """

    def __init__(self, parts: Sequence[Sequence[Hashable]], resamples: int = RESAMPLES) -> None:
        resamples = min(resamples, max(LEAST_RESAMPLES, MOST_WEIGHTS // len(parts)))
        generator = np.random.default_rng(0)
        numbers = {part: number for number, part in enumerate(dict.fromkeys(part for own in parts for part in own))}
        drawn = generator.standard_exponential((len(numbers), 1 + resamples), dtype=np.float32)
        drawn[:, 0] = 1
        self.weights = np.stack([drawn[[numbers[part] for part in own]].prod(axis=0) for own in parts])
        self._inspected = np.array([numbers[own[-1]] for own in parts])
        # The extra part's weights are evenly spaced quantiles, since a bound at the edge rests on them alone.
        quantiles = (np.arange(resamples) + 0.5) / max(1, resamples)
        self._extra = np.append(0.0, -np.log(generator.permutation(quantiles)))

    def mean(self, values: np.ndarray, sizes: np.ndarray) -> Estimate:
        """The mean of `values`, one for each case. A case counts `sizes` times: False or 0 leaves it out."""
        among = sizes > 0
        weights, counted = self.weights[among], sizes[among].astype(np.float64)
        return self.around((counted * values[among]) @ weights / (counted @ weights), sizes)

    def count(self, hits: np.ndarray, tries: np.ndarray) -> Count:
        """The rate of `hits` in `tries`. Both are whole numbers or booleans, one for each case."""
        interval = self.mean(hits / np.maximum(tries, 1), tries).interval()
        return Count(count=int(hits[tries > 0].sum()), of=int(tries.sum()), **interval)

    def around(self, draws: np.ndarray, *groups: np.ndarray) -> Estimate:
        """The estimate from these draws of a rate that is a mean over the cases of each of the `groups`."""
        share = max(map(self._extra_share, groups), key=np.sum)
        return Estimate(draws=draws, worst=draws * (1 - share), best=draws * (1 - share) + share)

    def _extra_share(self, sizes: np.ndarray) -> np.ndarray:
        """The extra part's share of the weight. It is as large as the part that a typical case belongs to."""
        among = sizes > 0
        counted = sizes[among].astype(np.float64)
        part_sizes = np.bincount(self._inspected[among], counted)
        extra = self._extra * (part_sizes**2).sum() / part_sizes.sum()
        return extra / (extra + counted @ self.weights[among])
