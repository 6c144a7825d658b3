"""A classifier's open-set rates, with intervals."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import InputError
from .intervals import RESAMPLES, Bootstrap, Estimate
from .rates import sweep


@dataclass(frozen=True)
class Answer:
    """One labelled image. `truth` is its folder, which need not be a known class."""

    image: str
    truth: str
    part: str
    best_class: str
    score: float
    fault: str | None = None  # What is wrong with the frame itself. No threshold accepts such an image.

    def accepted(self, threshold: float) -> bool:
        return not self.fault and self.score >= threshold

    def is_wrong(self, classes: Collection[str], threshold: float) -> bool:
        return self.best_class != self.truth if self.accepted(threshold) else self.truth in classes


class Answers:
    """Answers as arrays. Each metric takes a weight for each image."""

    def __init__(self, answers: Sequence[Answer], classes: Collection[str]) -> None:
        number = {name: index for index, name in enumerate(classes)}
        self.unknown = len(number)
        self.truth = np.array([number.get(answer.truth, self.unknown) for answer in answers])
        self.best = np.array([number[answer.best_class] for answer in answers])
        self.score = np.array([-np.inf if answer.fault else answer.score for answer in answers])
        self.known = self.truth != self.unknown
        self.right = self.truth == self.best
        self._rank = np.unique(self.score, return_inverse=True)[1]
        if not self.known.any():
            raise InputError(f"no folder is named after a class of the model: {', '.join(list(classes)[:20])}")

    def said(self, threshold: float) -> np.ndarray:
        """The number of each answer's class, or `unknown`."""
        return np.where(self.score >= threshold, self.best, self.unknown)

    def f1(self, threshold: float, weights: np.ndarray) -> np.ndarray:
        """The F1 of each class that is present or claimed, in order. "Unknown" counts as a class."""
        said, length = self.said(threshold), self.unknown + 1
        present = np.bincount(self.truth, weights, length)
        claimed = np.bincount(said, weights, length)
        hit = np.bincount(said, weights * (said == self.truth), length)
        occurs = np.union1d(self.truth, said)
        return 2 * hit[occurs] / (present + claimed)[occurs]

    def metrics(self, threshold: float, weights: np.ndarray) -> dict[str, float]:
        accepted = self.score >= threshold
        known = weights * self.known / (weights * self.known).sum()
        found = {
            "macro_f1": self.f1(threshold, weights).mean(),
            "accuracy": known @ self.right,
            "accepted": known @ accepted,
        }
        if not self.known.all():
            unknown = weights * ~self.known / (weights * ~self.known).sum()
            at_rank = np.bincount(self._rank, unknown)
            outscored = (at_rank.cumsum() - at_rank / 2)[self._rank]  # A tie counts half.
            ranked = {"auroc": known @ outscored, "oscr": known @ (outscored * self.right)}
            found = ranked | found | {"false_accept": unknown @ accepted}
        return {name: float(value) for name, value in found.items()}

    def point(self, threshold: float) -> dict[str, float]:
        """The shares accepted at one threshold."""
        accepted = self.score >= threshold
        point = {
            "threshold": float(threshold),
            "accepted": float(accepted[self.known].mean()),
            "right": float((accepted & self.right)[self.known].mean()),
        }
        if not self.known.all():
            point["false_accept"] = float(accepted[~self.known].mean())
        return point

    def curve(self) -> list[dict[str, float]]:
        """The shares accepted, as the threshold moves through the scores."""
        return [self.point(threshold) for threshold in sweep(self.score) if np.isfinite(threshold)]


def summarise(
    answers: Sequence[Answer], classes: Collection[str], threshold: float, resamples: int = RESAMPLES
) -> dict[str, Any]:
    """The counts that a plant asks for, and each metric with its 95% interval."""
    arrays = Answers(answers, classes)
    bootstrap = Bootstrap([[answer.part] for answer in answers], resamples)
    known, accepted = arrays.known, arrays.score >= threshold

    summary: dict[str, Any] = {"known_images": int(known.sum()), "unknown_images": int((~known).sum())}
    if not known.all():
        summary["escapes"] = bootstrap.count(accepted, ~known)
    summary["false_rejects"] = bootstrap.count(~accepted, known)
    summary["wrong_labels"] = bootstrap.count(accepted & ~arrays.right, known)

    # Which images each metric is a mean over.
    groups = {"auroc": (known, ~known), "oscr": (known, ~known), "false_accept": (~known,)}
    resampled = [arrays.metrics(threshold, weights.astype(np.float64)) for weights in bootstrap.weights.T]
    for name in resampled[0]:
        if name == "macro_f1":
            estimate = _macro_f1(arrays, bootstrap, threshold)
        else:
            draws = np.array([metrics[name] for metrics in resampled])
            estimate = bootstrap.around(draws, *groups.get(name, (known,)))
        summary[name] = estimate.interval()
    return summary | {"frame_faults": sum(answer.fault is not None for answer in answers)}


def _macro_f1(arrays: Answers, bootstrap: Bootstrap, threshold: float) -> Estimate:
    """Class by class, so that a class of few parts widens the interval however many images the others have."""
    said = arrays.said(threshold)
    draws = np.array([arrays.f1(threshold, weights) for weights in bootstrap.weights.T])
    involved = [(arrays.truth == number) | (said == number) for number in np.union1d(arrays.truth, said)]
    return Estimate.mean([bootstrap.around(own, among) for own, among in zip(draws.T, involved, strict=True)])


def by_folder(answers: Sequence[Answer], classes: Collection[str], threshold: float) -> list[dict[str, Any]]:
    """For each folder, the share accepted, the share answered rightly, and the count of the others."""
    folders: dict[str, list[Answer]] = {}
    for answer in answers:
        folders.setdefault(answer.truth, []).append(answer)
    rows = []
    for name, group in folders.items():
        wrong = np.array([answer.is_wrong(classes, threshold) for answer in group])
        bootstrap = Bootstrap([[answer.part] for answer in group])
        rows.append(
            {
                "class": name,
                "known": name in classes,
                "images": len(group),
                "accepted": float(np.mean([answer.accepted(threshold) for answer in group])),
                "right": float(np.mean(~wrong)),
                "wrong": bootstrap.count(wrong, np.ones_like(wrong)),
            }
        )
    return rows
