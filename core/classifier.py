"""The two-pass rule of Kim, Kim and Ro (AAAI 2024, Algorithm 2), with a rejection score and an early exit.

The graph `classify` takes `pixels` uint8 [B, S, S, 3] and `prompt` int32 [B] (0 for none, k + 1 for
class k). It returns `logits` [B, classes] and `nearness` [B, 2], to the nearest training images and to the
nearest class's centre. `seen` is the pixels with their prompts on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .imaging import images
from .imaging.frame_checks import FrameReference
from .imaging.frame_measures import FrameMeasures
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
    frames: FrameReference | None = None

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "ClassifierSettings":
        scales = {name: Scale(**document[name]) for name in ("plain", "prompted")}
        preprocessing = Preprocessing(**document["preprocessing"])
        frames = document.get("frames") and FrameReference.from_json(document["frames"])
        return cls(**{**document, **scales, "preprocessing": preprocessing, "frames": frames})

    def in_doubt(self, plain: np.ndarray) -> np.ndarray:
        low, high = self.doubt or (-np.inf, np.inf)
        return (plain > low) & (plain < high) & bool(self.share)

    def combine(self, plain: np.ndarray, prompted: np.ndarray) -> np.ndarray:
        return (1 - self.share) * plain + self.share * prompted


class Prepared(np.ndarray):
    """A network's input, uint8 [S, S, 3], with the name of what is wrong with the frame that it came from."""

    fault: str | None = None


def prepare(source: images.Source, preprocessing: Preprocessing, window: images.Window | None) -> np.ndarray:
    """The network's input for an image."""
    return preprocessing.apply(_decode(source, preprocessing, window))


def _decode(source: images.Source, preprocessing: Preprocessing, window: images.Window | None) -> np.ndarray:
    least_side = 2 * preprocessing.size if preprocessing.reduced_jpeg else None
    return images.to_rgb(images.load(source, least_side), window)


def measure(
    source: images.Source, preprocessing: Preprocessing, window: images.Window | None
) -> tuple[np.ndarray, FrameMeasures]:
    """An image as RGB, before it is resized for the network, and its measures."""
    source = images.read_bytes(source) if images.is_path(source) else source
    rgb = _decode(source, preprocessing, window)
    size = images.size(source) if isinstance(source, bytes) else None
    return rgb, FrameMeasures.of(rgb, size=size)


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
        """Decode, check and resize an image for `classify`."""
        settings = self.settings
        if settings.frames is None:
            return prepare(source, settings.preprocessing, settings.window)
        rgb, measures = measure(source, settings.preprocessing, settings.window)
        prepared = settings.preprocessing.apply(rgb).view(Prepared)
        if fault := settings.frames.fault(measures):
            prepared.fault = fault.name
        return prepared

    def classify(
        self, prepared: Sequence[np.ndarray], both_passes: Sequence[bool] | bool = False
    ) -> list[Classification]:
        """An answer for each image from `prepare`. A faulty frame keeps its score, and is unknown whatever that is."""
        forced = np.broadcast_to(both_passes, len(prepared))
        answers: list[Classification] = []
        for start in range(0, len(prepared), self.settings.at_once):
            batch = slice(start, start + self.settings.at_once)
            answers += self._look_twice(np.stack([np.asarray(each) for each in prepared[batch]]), forced[batch])
        return [
            replace(answer, known=False, fault=each.fault) if isinstance(each, Prepared) and each.fault else answer
            for answer, each in zip(answers, prepared, strict=True)
        ]

    def _look_twice(self, pixels: np.ndarray, forced: np.ndarray) -> list[Classification]:
        settings = self.settings
        first, nearness, _ = self._look(pixels, np.zeros(len(pixels)))
        preliminary = first.argmax(axis=1)
        plain = settings.plain(signals(first, nearness, preliminary))

        # An image that gets no second pass keeps the first one's class and score.
        again = settings.in_doubt(plain) | forced
        best = preliminary.copy()
        combined = plain.copy()
        shown = {}
        if again.any():
            second, nearness, seen = self._look(pixels[again], preliminary[again] + 1)
            shown = dict(zip(np.flatnonzero(again), seen, strict=True))
            prompted = settings.prompted(signals(second, nearness, preliminary[again]))
            combined[again] = settings.combine(plain[again], prompted)
            votes = (1 - settings.vote) * first[again] + settings.vote * second
            best[again] = votes.argmax(axis=1)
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
