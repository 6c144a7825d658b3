"""Put labelled images to a model: folders of classes, a table of pairs, or a product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..client import Failure, InputError, ModelError, pictures
from ..client.base import BaseClient
from ..core.imaging import folders, images, masks
from ..core.progress import track
from ..core.store.repository import Settings
from ..dataset.examples import load_mask
from ..dataset.parts import PartOf
from ..dataset.reading import read_product
from . import calibration, open_set, pairs, products, recalibration, reports

Change = Callable[[Any], Settings]


@dataclass(frozen=True)
class Evaluation:
    """Each method reports, and returns how the settings must change for the `calibrate` share to pass."""

    runner: BaseClient
    model: dict[str, Any]
    part_of: PartOf
    threshold: float | None
    calibrate: float | None
    out: Path | None
    as_json: bool

    def classes(self, root: Path) -> Change | None:
        """A folder that is not named after a class holds unknowns."""
        if "classes" not in self.model:
            raise InputError("this server's release does not list its classes: export the model again")
        labelled = [(path, folder.name) for folder in folders.subfolders(root) for path in folders.list_images(folder)]
        if not {name for _, name in labelled} & set(self.model["classes"]):
            raise InputError(f"{root} needs folders named after the classes: {', '.join(self.model['classes'][:20])}")
        # A new threshold is judged on scores that an early exit round the old one has not cut short.
        both = bool(self.model["share"] and (self.calibrate or self.threshold is not None))
        given = self.runner.classify_many((path for path, _ in labelled), model=self.model["model"], both_passes=both)
        answers = []
        for (path, name), answer in zip(labelled, track(given, "Evaluating", len(labelled)), strict=True):
            if isinstance(answer, Failure):
                raise ModelError(f"{path}: {answer.error}")
            answers.append(open_set.Answer(str(path), name, self.part_of(path), answer.best_class, answer.score))
        threshold = self.model["threshold"] if self.threshold is None else self.threshold
        reports.report_classifications(answers, threshold, self.model, self.out, self.as_json)
        level = self._level([-answer.score for answer in answers if answer.truth in self.model["classes"]], "known")
        return None if level is None else partial(recalibration.with_threshold, threshold=-level)

    def pairs(self, table: Path, good: int, gate: str | None, segmenter: str | None) -> Change | None:
        if self.calibrate and not segmenter and len(self.model.get("segmenters", ())) > 1:
            raise InputError("each segmenter has a threshold of its own: say which to set, with --segmenter")
        listed, inspect = pairs.read_pairs(table), partial(self.runner.inspect, model=self.model["model"], gate=gate)
        answers = pairs.answer_pairs(inspect, listed, self.part_of, good, self.threshold, segmenter)
        outcomes = list(track(answers, "Evaluating", len(listed)))

        def draw(index: int) -> np.ndarray:
            pair = listed[index]
            answer = inspect(
                pair.query, **pairs.examples(pair, good, self.part_of), threshold=self.threshold, segmenter=segmenter
            )
            truth = pair.query_mask and load_mask(pair.query_mask, images.size(pair.query))
            return pictures.compared(pictures.displayable(pair.query), truth, answer)

        reports.report_inspections(outcomes, draw, self.model, self.out, self.as_json)
        negatives = [outcome for outcome in outcomes if outcome.iou is None]
        if (level := self._level([outcome.confidence for outcome in negatives], "negative")) is None:
            return None
        sent = round(float(np.median([outcome.good for outcome in negatives])))
        return lambda settings: recalibration.with_gate(
            settings, negatives[0].segmenter, gate or "default", sent, level
        )

    def product(self, root: Path, segmenter: str | None) -> Change | None:
        samples = read_product(root)
        inspect = partial(self.runner.inspect, model=self.model["model"], threshold=self.threshold, segmenter=segmenter)
        outcomes = list(
            track(products.answer_product(inspect, root.stem, samples, self.part_of), "Evaluating", len(samples))
        )

        def draw(index: int) -> np.ndarray:
            pixels, marks = samples[index].load()
            truth = masks.union(marks.values()) if marks else None
            return pictures.compared(pictures.displayable(pixels), truth, inspect(pixels))

        reports.report_inspections(outcomes, draw, self.model, self.out, self.as_json)
        margin = self._level([outcome.margin for outcome in outcomes if outcome.iou is None], "good")
        return None if margin is None else partial(recalibration.with_margin, margin=margin)

    def _level(self, scores: Sequence[float], kind: str) -> float | None:
        """What the `calibrate` share of new images like these stay under."""
        if not self.calibrate:
            return None
        if len(scores) < (needed := max(2, calibration.least_count(self.calibrate))):
            raise InputError(
                f"a threshold for {self.calibrate:.1%} takes {needed} {kind} images, not {len(scores)}: add more"
            )
        return calibration.upper_threshold(np.array(scores), self.calibrate) + 1e-4
