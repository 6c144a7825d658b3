"""The two-pass rule of Kim, Kim and Ro (AAAI 2024, Algorithm 2), with a rejection score.

The graph `classify` takes `pixels` uint8 [B, S, S, 3] and `prompt` int32 [B] (0 for none, k + 1 for
class k). It returns `logits` [B, classes] and `nearness` [B], the mean cosine to the nearest training
features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import images
from .graphs import Run, scores
from .results import Classification

BATCH = 8
PROMPTED_VOTE = 0.1  # The prompted pass is the less accurate, so it only settles close calls.


@dataclass(frozen=True)
class ClassifierSettings:
    """score = weights . signals + offset, over the three signals that `look_twice` returns."""

    classes: Sequence[str]
    size: int
    window: images.Window | None
    weights: Sequence[float]
    offset: float
    threshold: float


@dataclass(frozen=True)
class Passes:
    preliminary: np.ndarray  # [B] class indices
    best: np.ndarray  # [B] class indices
    signals: np.ndarray  # [B, 3]: the preliminary class's logit, the nearness, and that class's prompted logit


def prepare(source: images.Source, size: int, window: images.Window | None) -> np.ndarray:
    """The whole picture as uint8 [size, size, 3]. It is stretched, since a crop would lose its edges."""
    return images.resize(images.to_rgb(images.load(source), window), size, size)


def look_twice(run: Run, pixels: np.ndarray) -> Passes:
    """Classify a batch, then classify it again under each image's winning prompt."""
    plain = run("classify", {"pixels": pixels, "prompt": np.zeros(len(pixels), np.int32)})
    first = scores(plain, "logits")
    preliminary = first.argmax(axis=1)
    prompted = run("classify", {"pixels": pixels, "prompt": preliminary.astype(np.int32) + 1})
    second = scores(prompted, "logits")
    chosen = np.arange(len(pixels)), preliminary
    signals = [first[chosen], scores(plain, "nearness"), second[chosen]]
    return Passes(preliminary, (first + PROMPTED_VOTE * second).argmax(axis=1), np.stack(signals, axis=1))


class Classifier:
    """Answers with a label or "unknown"."""

    def __init__(self, run: Run, settings: ClassifierSettings, model: str = "", release: str = "") -> None:
        self.run, self.settings, self.model, self.release = run, settings, model, release

    def prepare(self, source: images.Source) -> np.ndarray:
        return prepare(source, self.settings.size, self.settings.window)

    def classify(self, prepared: Sequence[np.ndarray]) -> list[Classification]:
        settings = self.settings
        answers = []
        for start in range(0, len(prepared), BATCH):
            passes = look_twice(self.run, np.stack(prepared[start : start + BATCH]))
            combined = passes.signals @ np.asarray(settings.weights) + settings.offset
            answers += [
                Classification(
                    model=self.model,
                    release=self.release,
                    known=bool(score >= settings.threshold),
                    best_class=settings.classes[int(best)],
                    preliminary_class=settings.classes[int(preliminary)],
                    score=float(score),
                    threshold=settings.threshold,
                )
                for score, best, preliminary in zip(combined, passes.best, passes.preliminary, strict=True)
            ]
        return answers
