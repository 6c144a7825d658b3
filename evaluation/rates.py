"""Catch, yield, PES and mIoU, with intervals that respect physical parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.inspection.instances import logit
from ..core.results import GENERAL, Finding, Inspection

CATCH_IOU = 0.3
RESAMPLES = 1000
MEAN = "mean over products"

Inspect = Callable[..., Inspection]  # `Client.inspect` or `Embedded.inspect`.


@dataclass(frozen=True)
class Outcome:
    """One case, answered with all its masks so that any threshold can be applied afterwards."""

    product: str
    defect: str
    parts: tuple[str, ...]  # The physical parts that the case depends on.
    iou: float | None  # With the true mask. None for a negative case.
    confidence: float
    threshold: float
    factors: tuple[float, ...] = ()  # p_f, p_r and the cycle IoU.
    good: int = 0  # How many good images were sent.
    named_right: bool | None = None  # For a defective image that failed.
    image: str = ""
    margin: float = 0.0  # How far the surest finding is over its threshold, as a logit.
    segmenter: str = GENERAL

    @property
    def reported(self) -> bool:
        return self.confidence >= self.threshold


def margin(findings: Sequence[Finding]) -> float:
    return max(float(logit(finding.confidence) - logit(finding.threshold)) for finding in findings)


class Cases:
    """Outcomes as arrays. Row 0 of `weights` is the sample itself, and the others are bootstrap draws."""

    def __init__(self, outcomes: Sequence[Outcome], resamples: int = RESAMPLES) -> None:
        self.product = np.array([o.product for o in outcomes])
        self.defect = np.array([o.defect for o in outcomes])
        self.positive = np.array([o.iou is not None for o in outcomes])
        self.iou = np.array([o.iou or 0.0 for o in outcomes])
        self.confidence = np.array([o.confidence for o in outcomes])
        self.reported = np.array([o.reported for o in outcomes])
        self.named = np.array([o.named_right is not None for o in outcomes])
        self.named_right = np.array([bool(o.named_right) for o in outcomes])
        self.products = list(dict.fromkeys(o.product for o in outcomes))
        # A Bayesian bootstrap: each part draws a weight, and a case weighs the product of its parts'.
        generator = np.random.default_rng(0)
        parts = sorted({(o.product, part) for o in outcomes for part in o.parts})
        drawn = {part: np.append(1.0, generator.exponential(size=resamples)) for part in parts}
        self.weights = np.stack([np.prod([drawn[o.product, p] for p in o.parts], axis=0) for o in outcomes], axis=1)

    def rates(self, reported: np.ndarray, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """Each rate that the chosen cases define, for every row of `weights`."""

        def mean(values: np.ndarray, among: np.ndarray) -> np.ndarray:
            return self.weights[:, among] @ values[among] / self.weights[:, among].sum(axis=1)

        rates = {}
        if (positives := chosen & self.positive).any():
            rates["catch"] = mean(reported & (self.iou >= CATCH_IOU), positives)
            rates["miou"] = mean(reported * self.iou, positives)
        if (negatives := chosen & ~self.positive).any():
            rates["yield"] = mean(~reported, negatives)
        if positives.any() and negatives.any():
            rates["pes"] = (rates["catch"] + rates["yield"]) / 2
        if (named := chosen & self.named).any():
            rates["named"] = mean(self.named_right, named)
        return rates

    def mean_rates(self, reported: np.ndarray) -> dict[str, np.ndarray]:
        each = [self.rates(reported, self.product == product) for product in self.products]
        names = dict.fromkeys(name for rates in each for name in rates)
        return {name: np.mean([rates[name] for rates in each if name in rates], axis=0) for name in names}


def interval(draws: np.ndarray) -> dict[str, float]:
    """A rate and its 95% interval."""
    low, high = np.quantile(draws[1:], [0.025, 0.975])
    return {"value": float(draws[0]), "low": float(low), "high": float(high)}


def summarise(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """A row for each defect, each product, and the mean over products."""
    cases, rows = Cases(outcomes), []

    def add(product: str, defect: str | None, count: int, rates: dict[str, np.ndarray]) -> None:
        rows.append({"product": product, "defect": defect, "cases": count} | {k: interval(v) for k, v in rates.items()})

    for product in cases.products:
        mine = cases.product == product
        for defect in [*dict.fromkeys(cases.defect[mine].tolist()), None]:
            chosen = mine if defect is None else mine & (cases.defect == defect)
            add(product, defect, int(chosen.sum()), cases.rates(cases.reported, chosen))
    if len(cases.products) > 1:
        add(MEAN, None, len(outcomes), cases.mean_rates(cases.reported))
    return rows


def curve(outcomes: Sequence[Outcome]) -> list[dict[str, float]]:
    """The mean rates over products, as one threshold for all moves through the confidences."""
    cases = Cases(outcomes, resamples=0)
    thresholds = np.unique(np.quantile(cases.confidence, np.linspace(0, 1, 501), method="nearest"))
    return [
        {"threshold": float(threshold)}
        | {name: float(value[0]) for name, value in cases.mean_rates(cases.confidence >= threshold).items()}
        for threshold in thresholds
    ]
