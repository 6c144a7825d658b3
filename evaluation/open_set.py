"""Open-set metrics, with intervals."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import InputError
from .rates import RESAMPLES, interval


@dataclass(frozen=True)
class Answer:
    """One labelled image. `truth` is its folder, which need not be a known class."""

    image: str
    truth: str
    part: str
    best_class: str
    score: float


class Answers:
    """Answers as arrays. Each metric takes a weight for each image."""

    def __init__(self, answers: Sequence[Answer], classes: Collection[str]) -> None:
        number = {name: index for index, name in enumerate(classes)}
        self.unknown = len(number)
        self.truth = np.array([number.get(answer.truth, self.unknown) for answer in answers])
        self.best = np.array([number[answer.best_class] for answer in answers])
        self.score = np.array([answer.score for answer in answers])
        self.known, self.right = self.truth != self.unknown, self.truth == self.best
        self.levels, self._level = np.unique(self.score, return_inverse=True)
        if not self.known.any():
            raise InputError(f"no folder is named after a class of the model: {', '.join(list(classes)[:20])}")

    def metrics(self, threshold: float, weights: np.ndarray) -> dict[str, float]:
        accepted, known = self.score >= threshold, weights * self.known / (weights * self.known).sum()
        said = np.where(accepted, self.best, self.unknown)
        true, claimed, hit = (
            np.bincount(labels, share, self.unknown + 1)
            for labels, share in ((self.truth, weights), (said, weights), (said, weights * (said == self.truth)))
        )
        present = true + claimed > 0
        found = {
            "macro_f1": np.mean(2 * hit[present] / (true + claimed)[present]),
            "accuracy": known @ self.right,
            "accepted": known @ accepted,
        }
        if not self.known.all():
            unknown = weights * ~self.known / (weights * ~self.known).sum()
            at_level = np.bincount(self._level, unknown)
            outscored = (at_level.cumsum() - at_level / 2)[self._level]  # A tie counts half.
            ranked = {"auroc": known @ outscored, "oscr": known @ (outscored * self.right)}
            found = ranked | found | {"false_accept": unknown @ accepted}
        return {name: float(value) for name, value in found.items()}

    def curve(self) -> list[dict[str, float]]:
        """The shares accepted, as the threshold moves through the scores."""
        return [
            {"threshold": float(level), "accepted": float(taken[self.known].mean())}
            | {"right": float((taken & self.right)[self.known].mean())}
            | ({} if self.known.all() else {"false_accept": float(taken[~self.known].mean())})
            for level in np.unique(np.quantile(self.score, np.linspace(0, 1, 501), method="nearest"))
            for taken in [self.score >= level]
        ]


def summarise(
    answers: Sequence[Answer], classes: Collection[str], threshold: float, resamples: int = RESAMPLES
) -> dict[str, Any]:
    """Each metric with its 95% interval, from a Bayesian bootstrap over parts."""
    arrays, generator = Answers(answers, classes), np.random.default_rng(0)
    parts, part = np.unique([answer.part for answer in answers], return_inverse=True)
    draws = [arrays.metrics(threshold, np.ones(len(answers)))]
    draws += [arrays.metrics(threshold, generator.exponential(size=len(parts))[part]) for _ in range(resamples)]
    rates = {name: interval(np.array([draw[name] for draw in draws])) for name in draws[0]}
    return {"known_images": int(arrays.known.sum()), "unknown_images": int((~arrays.known).sum())} | rates


def by_folder(answers: Sequence[Answer], classes: Collection[str], threshold: float) -> list[dict[str, Any]]:
    """For each folder, the share accepted and the share answered rightly."""
    folders: dict[str, list[Answer]] = {}
    for answer in answers:
        folders.setdefault(answer.truth, []).append(answer)
    return [
        {
            "class": name,
            "known": name in classes,
            "images": len(group),
            "accepted": float(np.mean([answer.score >= threshold for answer in group])),
            "right": float(np.mean([not is_wrong(answer, classes, threshold) for answer in group])),
        }
        for name, group in folders.items()
    ]


def is_wrong(answer: Answer, classes: Collection[str], threshold: float) -> bool:
    return answer.best_class != answer.truth if answer.score >= threshold else answer.truth in classes
