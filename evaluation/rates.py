"""An inspection model's rates: escapes, false rejects and recall, and the catch, yield and PES of Kim (2024)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from ..core.inspection import differences
from ..core.inspection.instances import logit
from ..core.results import GENERAL, Finding, Inspection
from .intervals import RESAMPLES, Bootstrap, Count, Estimate
from .matching import Mark

CATCH_IOU = 0.3
MEAN = "mean over products"

Inspect = Callable[..., Inspection]  # `Client.inspect` or `Embedded.inspect`.


class Score(TypedDict):
    """The numbers of one finding."""

    defect: str
    found: bool
    confidence: float
    threshold: float
    p_forward: float


@dataclass(frozen=True)
class Outcome:
    """One labelled image, or one pair, and the model's answer to it.

    `confidence` and `threshold` are those of the finding that decided. `verdict` is derived from the other fields,
    so a pair can be judged again with `dataclasses.replace` and another confidence or threshold.
    """

    product: str
    defect: str  # "good", or the image's classes joined with " + ". For a pair, the support's class.
    parts: tuple[str, ...]  # The physical parts that the case depends on. The inspected one comes last.
    iou: float | None  # With the true mask. None when there is no true mask.
    confidence: float
    threshold: float
    factors: tuple[float, ...] = ()  # A pair's p_f, p_r and cycle IoU.
    good: int = 0  # How many good images were sent.
    named_right: bool | None = None  # For a defective image that failed.
    image: str = ""
    margin: float = 0.0  # How far the defects' thresholds would have to rise, as a logit, for none to be found.
    segmenter: str = GENERAL
    marks: Sequence[Mark] = ()  # One for each class of defect that the image shows.
    findings: Sequence[Score] = ()  # When the answer is not one confidence against one threshold.
    fault: str | None = None  # What is wrong with the frame itself. `confidence` is then no score.
    verdict: str = ""

    def __post_init__(self) -> None:
        if self.findings:
            verdict = "fail" if any(finding["found"] for finding in self.findings) else "pass"
        elif self.fault:
            verdict = "error"
        else:
            verdict = "fail" if self.confidence >= self.threshold else "pass"
        object.__setattr__(self, "verdict", verdict)

    @property
    def reported(self) -> bool:
        """Whether the part is kept from passing."""
        return self.verdict != "pass"

    @property
    def defective(self) -> bool:
        return bool(self.marks) or self.iou is not None

    @property
    def fails_whole_part(self) -> bool:
        return any(finding["found"] and finding["defect"] in differences.NAMES for finding in self.findings)

    @property
    def never_passes(self) -> bool:
        """Whether it is rejected whatever the defects' thresholds are."""
        return bool(self.fault) or self.fails_whole_part

    def by_class(self) -> list["Outcome"]:
        """The same case once for each class that it shows, judged on that class alone."""
        return [
            replace(self, defect=mark["defect"], iou=mark["iou"], named_right=mark["named_right"], marks=[mark])
            for mark in self.marks
        ] or [self]


def scores(findings: Sequence[Finding]) -> list[Score]:
    return [
        Score(
            defect=finding.defect,
            found=finding.found,
            confidence=finding.confidence,
            threshold=finding.threshold,
            p_forward=finding.p_forward,
        )
        for finding in findings
    ]


def margin(confidence: float, threshold: float) -> float:
    """How far a confidence is over its threshold, as a logit."""
    return float(logit(confidence) - logit(threshold))


class Cases:
    """Outcomes as arrays. Methods take `reported`, a verdict for each case, so that other thresholds can be tried."""

    def __init__(self, outcomes: Sequence[Outcome], resamples: int = RESAMPLES) -> None:
        self.product = np.array([case.product for case in outcomes])
        self.products = list(dict.fromkeys(case.product for case in outcomes))
        self.defective = np.array([case.defective for case in outcomes])
        self.masked = np.array([case.iou is not None for case in outcomes])
        self.iou = np.array([case.iou or 0.0 for case in outcomes])
        self.instances = np.array([sum(mark["instances"] for mark in case.marks) for case in outcomes])
        self.found = np.array([sum(mark["found"] for mark in case.marks) for case in outcomes])
        self.confidence = np.array([case.confidence for case in outcomes])
        self.reported = np.array([case.reported for case in outcomes])
        self.named = np.array([case.named_right is not None for case in outcomes])
        self.named_right = np.array([bool(case.named_right) for case in outcomes])
        self.bootstrap = Bootstrap([[(case.product, part) for part in case.parts] for case in outcomes], resamples)

    def counts(self) -> dict[str, Count]:
        """What a plant asks, over all the cases. A rate that no case defines is left out."""
        hits_and_tries = {
            "escapes": (~self.reported, self.defective),
            "false_rejects": (self.reported, ~self.defective),
            "recall": (self.found, self.instances),
        }
        return {name: self.bootstrap.count(*pair) for name, pair in hits_and_tries.items() if pair[1].any()}

    def estimates(self, reported: np.ndarray, chosen: np.ndarray) -> dict[str, Estimate]:
        """Each of the paper's rates that the chosen cases define."""
        mean, rates = self.bootstrap.mean, {}
        if (masked := chosen & self.masked).any():
            rates["catch"] = mean(reported & (self.iou >= CATCH_IOU), masked)
            rates["miou"] = mean(reported * self.iou, masked)
        if (good := chosen & ~self.defective).any():
            rates["yield"] = mean(~reported, good)
        if masked.any() and good.any():
            rates["pes"] = Estimate.mean([rates["catch"], rates["yield"]])
        if (named := chosen & self.named).any():
            rates["named"] = mean(self.named_right, named)
        return rates

    def mean_estimates(self, reported: np.ndarray) -> dict[str, Estimate]:
        """Each rate's mean over the products that define it."""
        each = [self.estimates(reported, self.product == product) for product in self.products]
        names = dict.fromkeys(name for rates in each for name in rates)
        return {name: Estimate.mean([rates[name] for rates in each if name in rates]) for name in names}

    def rates(self, reported: np.ndarray, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """The draws of `estimates`, for paired comparisons. Entry 0 is the rate itself."""
        return {name: estimate.draws for name, estimate in self.estimates(reported, chosen).items()}

    def mean_rates(self, reported: np.ndarray) -> dict[str, np.ndarray]:
        """The draws of `mean_estimates`."""
        return {name: estimate.draws for name, estimate in self.mean_estimates(reported).items()}


def summarise(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """A row for each class of each product, one for each product, and one for all products if there are several.

    An image with two classes is in both their rows, and once in its product's.
    """
    rows = []
    products = list(dict.fromkeys(outcome.product for outcome in outcomes))
    for product in products:
        own = [outcome for outcome in outcomes if outcome.product == product]
        by_class = [each for outcome in own for each in outcome.by_class()]
        for defect in sorted({outcome.defect for outcome in by_class}):
            rows.append(_row(product, defect, [outcome for outcome in by_class if outcome.defect == defect]))
        rows.append(_row(product, None, own))
    if len(products) > 1:
        rows.append(_row(MEAN, None, outcomes))
    return rows


def _row(product: str, defect: str | None, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    cases = Cases(outcomes)
    rates = {name: estimate.interval() for name, estimate in cases.mean_estimates(cases.reported).items()}
    faults = sum(outcome.fault is not None for outcome in outcomes)
    heading = {"product": product, "defect": defect, "cases": len(outcomes)}
    return heading | cases.counts() | rates | {"frame_faults": faults}


def curve(outcomes: Sequence[Outcome]) -> list[dict[str, float]]:
    """The mean rates over products, as one threshold for all moves through the confidences."""
    cases = Cases(outcomes, resamples=0)
    never_passes = np.array([outcome.never_passes for outcome in outcomes])
    points = []
    for threshold in sweep(cases.confidence):
        rates = cases.mean_rates(never_passes | (cases.confidence >= threshold))
        points.append({"threshold": float(threshold)} | {name: float(draws[0]) for name, draws in rates.items()})
    return points


def sweep(values: np.ndarray) -> np.ndarray:
    """The thresholds at which to draw a curve: some hundreds of the values, in order."""
    return np.unique(np.quantile(values, np.linspace(0, 1, 501), method="nearest"))
