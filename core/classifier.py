"""The two-pass rule of Kim, Kim and Ro (AAAI 2024, Algorithm 2), with a rejection score and an early exit.

The graph `classify` takes `pixels` uint8 [B, S, S, 3] and `prompt` int32 [B] (0 for none, k + 1 for
class k). It returns `logits` [B, classes] and `nearness` [B, 2], to the nearest training images and to the
nearest class's centre. `seen` is the pixels with their prompts on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .imaging import images
from .imaging.preprocessing import Preprocessing
from .results import Classification
from .runtime.graphs import Run, scores

BATCH = 8
SIGNALS = ("logit", "neighbours", "centre", "softmax")


@dataclass(frozen=True)
class Scale:
    """A score from one pass's `signals`."""

    weights: Sequence[float]
    offset: float

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        return signals @ np.asarray(self.weights) + self.offset


@dataclass(frozen=True)
class ClassifierSettings:
    classes: Sequence[str]
    preprocessing: Preprocessing
    window: images.Window | None
    plain: Scale
    prompted: Scale
    share: float  # The prompted pass's part in the score ...
    vote: float  # ... and in the label.
    doubt: Sequence[float] | None  # It runs only for plain scores between these two. None is always.
    threshold: float
    at_once: int = BATCH  # Images a call of the graph.

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "ClassifierSettings":
        scales = {name: Scale(**document[name]) for name in ("plain", "prompted")}
        return cls(**{**document, **scales, "preprocessing": Preprocessing(**document["preprocessing"])})

    def in_doubt(self, plain: np.ndarray) -> np.ndarray:
        low, high = self.doubt or (-np.inf, np.inf)
        return (plain > low) & (plain < high) & bool(self.share)

    def combine(self, plain: np.ndarray, prompted: np.ndarray) -> np.ndarray:
        return (1 - self.share) * plain + self.share * prompted


def prepare(source: images.Source, preprocessing: Preprocessing, window: images.Window | None) -> np.ndarray:
    least = 2 * preprocessing.size if preprocessing.reduced_jpeg else None
    return preprocessing.apply(images.to_rgb(images.load(source, least), window))


def signals(logits: np.ndarray, nearness: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """[B, 4]: the logit of each image's entry of `classes`, its two nearnesses, and its largest softmax."""
    rows = np.zeros((len(logits), len(SIGNALS)))
    rows[:, 0] = logits[np.arange(len(logits)), classes]
    rows[:, 1:3] = nearness
    rows[:, 3] = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    return rows


class Classifier:
    """Answers with a label or "unknown"."""

    def __init__(self, run: Run, settings: ClassifierSettings, model: str = "", release: str = "") -> None:
        self.run, self.settings, self.model, self.release = run, settings, model, release

    def prepare(self, source: images.Source) -> np.ndarray:
        return prepare(source, self.settings.preprocessing, self.settings.window)

    def classify(
        self, prepared: Sequence[np.ndarray], both_passes: Sequence[bool] | bool = False
    ) -> list[Classification]:
        forced, step = np.broadcast_to(both_passes, len(prepared)), self.settings.at_once
        return [
            answer
            for start in range(0, len(prepared), step)
            for answer in self._look_twice(np.stack(prepared[start : start + step]), forced[start : start + step])
        ]

    def _look_twice(self, pixels: np.ndarray, forced: np.ndarray) -> list[Classification]:
        settings = self.settings
        first, nearness, _ = self._look(pixels, np.zeros(len(pixels)))
        preliminary = first.argmax(axis=1)
        plain = settings.plain(signals(first, nearness, preliminary))
        again, best, combined = settings.in_doubt(plain) | forced, preliminary.copy(), plain.copy()
        shown = {}
        if again.any():
            second, nearness, seen = self._look(pixels[again], preliminary[again] + 1)
            shown = dict(zip(np.flatnonzero(again), seen, strict=True))
            prompted = settings.prompted(signals(second, nearness, preliminary[again]))
            combined[again] = settings.combine(plain[again], prompted)
            best[again] = ((1 - settings.vote) * first[again] + settings.vote * second).argmax(axis=1)
        return [
            Classification(
                model=self.model,
                release=self.release,
                known=bool(combined[index] >= settings.threshold),
                best_class=settings.classes[int(best[index])],
                preliminary_class=settings.classes[int(preliminary[index])],
                score=float(combined[index]),
                threshold=settings.threshold,
                plain_score=float(plain[index]),
                passes=1 + int(again[index]),
                prompted=shown[index] if forced[index] and shown[index].size else None,
            )
            for index in range(len(pixels))
        ]

    def _look(self, pixels: np.ndarray, prompts: np.ndarray) -> tuple[np.ndarray, np.ndarray, Sequence[np.ndarray]]:
        outputs = self.run("classify", {"pixels": pixels, "prompt": prompts.astype(np.int32)})
        return scores(outputs, "logits"), scores(outputs, "nearness"), outputs["seen"]
