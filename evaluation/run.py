"""Put labelled images to a model: folders of classes, a table of pairs, or a product."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ..client import Failure, InputError, ModelError, pictures
from ..client.base import BaseClient
from ..client.printing import printable
from ..core.imaging import folders, images, masks
from ..core.progress import console, track
from ..core.store import ensembles, manifest
from ..dataset.classes import list_classes, refuse_shared_images
from ..dataset.examples import load_mask
from ..dataset.names import split_named
from ..dataset.parts import check_parts, part_namer
from ..dataset.reading import ReadOptions, read_dataset
from . import class_reports, open_set, pairs, products, recalibration, reports, unseen
from .output import Output
from .proposal import Evidence, GoodImage, KnownDefect, Proposal, propose
from .rates import Outcome

PRODUCT_FILES = (".json", ".yaml", ".yml", ".xml")  # Any other file is a table of pairs.


@dataclass(frozen=True)
class EvaluationConfig:
    """The options of `looktwice evaluate`. They are checked before any model is opened."""

    cases: Path
    repository: Path | None = None
    model: str | None = None
    good: int = 0
    threshold: float | None = None
    calibrate: float | None = None
    gate: str | None = None
    segmenter: str | None = None
    parts: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    include_trained: bool = False
    out: Path | None = None
    as_json: bool = False

    def __post_init__(self) -> None:
        if not self.cases.exists():
            raise InputError(f"{self.cases} does not exist")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"the threshold must be a finite number, not {self.threshold}")
        if self.calibrate is not None and not (0 < self.calibrate < 1 and self.repository and self.threshold is None):
            raise InputError("--calibrate takes a share between 0 and 1, needs --repository, and replaces --threshold")
        if self.out and self.out.exists() and not self.out.is_dir():
            raise InputError(f"--out takes a folder, and {self.out} is a file")

    @property
    def is_table(self) -> bool:
        return not self.cases.is_dir() and self.cases.suffix.lower() not in PRODUCT_FILES


class Evaluation:
    """One model, measured through a client, so that the rates are those of what is served."""

    def __init__(self, runner: BaseClient, config: EvaluationConfig) -> None:
        self.runner, self.config = runner, config
        self.part_of = part_namer(config.parts)
        self.model = runner.describe(config.model or _likely_model(runner, config.cases))
        self.name: str = self.model["model"]

    def run(self) -> Proposal | None:
        """Print and write the report. With `calibrate`, also return new thresholds, which are not yet served."""
        config = self.config
        if config.out:
            config.out.mkdir(parents=True, exist_ok=True)
        if self.model["task"] == "classify":
            evidence = self._classes()
        elif config.threshold is not None and not 0 <= config.threshold <= 1:
            raise InputError(f"the threshold must be between 0 and 1, not {config.threshold}")
        else:
            evidence = self._pairs() if config.is_table else self._product()
        if not config.calibrate or not config.repository:
            return None
        release = manifest.read(ensembles.current(config.repository, self.name), "release")
        return propose(release, evidence, config.calibrate)

    def _select(self, paths: Iterable[Path]) -> tuple[unseen.Selection, Output]:
        """The images to measure on, and where to report on them."""
        config, paths = self.config, list(paths)
        check_parts(self.part_of, paths)
        trained_on = () if config.include_trained else self.model.get("image_digests", ())
        selection = unseen.select(paths, self.part_of, frozenset(trained_on))
        return selection, Output(self.model, selection.trained_on, config.out, config.as_json)

    def _classes(self) -> Evidence:
        config = self.config
        if "classes" not in self.model:
            raise InputError("this server's release does not list its classes: export the model again")
        classes = self.model["classes"]  # A folder with any other name holds unknowns.
        listed = list_classes(config.cases, splits=config.reading.splits, by_default=("test",))
        _say(listed.describe())
        truth = {path: name for name, paths in listed.classes.items() for path in paths}
        if not set(truth.values()) & set(classes):
            raise InputError(f"{config.cases} needs folders named after the classes: {', '.join(classes[:20])}")
        refuse_shared_images(listed)
        selection, output = self._select(truth)
        paths = list(selection.parts)
        if not any(truth[path] in classes for path in paths):
            raise InputError("the model was trained on all the images of its classes here: give it others")

        # A new threshold is judged on scores that an early exit round the old one has not cut short.
        both_passes = bool(self.model["share"] and (config.calibrate or config.threshold is not None))
        given = self.runner.classify_many(paths, model=self.name, both_passes=both_passes)
        answers = []
        for path, answer in zip(paths, track(given, "Evaluating", len(paths)), strict=True):
            if isinstance(answer, Failure):
                raise ModelError(f"{path}: {answer.error}")
            answers.append(
                open_set.Answer(
                    image=str(path),
                    truth=truth[path],
                    part=selection.part_of(path),
                    best_class=answer.best_class,
                    score=answer.score,
                    fault=answer.fault,
                )
            )
        threshold = self.model["threshold"] if config.threshold is None else config.threshold
        class_reports.report(answers, threshold, output)

        known = [
            GoodImage(image=answer.image, part=answer.part, margin=threshold - answer.score, fault=answer.fault)
            for answer in answers
            if answer.truth in classes
        ]
        unknown = [
            KnownDefect(image=_short(answer.image), defects=[answer.truth], scores={recalibration.SCORE: answer.score})
            for answer in answers
            if answer.truth not in classes and not answer.fault
        ]
        return Evidence(kind="known", good=known, defects=unknown, shift=recalibration.shift_classifier)

    def _pairs(self) -> Evidence:
        config = self.config
        if config.calibrate and not config.segmenter and len(self.model.get("segmenters", ())) > 1:
            raise InputError("each segmenter has a threshold of its own: say which to set, with --segmenter")
        listed = pairs.read_pairs(config.cases)
        selection, output = self._select(pair.query for pair in listed)
        listed = [pair for pair in listed if pair.query in selection]
        inspect = partial(self.runner.inspect, model=self.name, gate=config.gate)

        def answer(chosen: Sequence[pairs.Pair]) -> list[Outcome]:
            answers = pairs.answer_pairs(
                inspect, chosen, selection.part_of, config.good, config.threshold, config.segmenter
            )
            return list(track(answers, "Evaluating", len(chosen)))

        def draw(index: int) -> np.ndarray:
            pair, picture = listed[index], pictures.displayable(listed[index].query)
            if outcomes[index].fault:
                return picture
            shown = pairs.examples(pair, config.good, selection.part_of)
            found = inspect(pair.query, **shown, threshold=config.threshold, segmenter=config.segmenter)
            truth = pair.query_mask and load_mask(pair.query_mask, images.size(pair.query))
            return pictures.compared(picture, truth, found)

        outcomes = answer(listed)
        reports.report(outcomes, draw, output)

        # The supports are defects too, and the only ones that a table of negative pairs has.
        from_supports = answer(pairs.support_pairs(listed)) if config.calibrate else []
        gate = config.gate or "default"
        defects = [
            _known_defect(case, {recalibration.gate_name(case.segmenter, gate, case.good): case.confidence})
            for case in (*outcomes, *from_supports)
            if case.defective and not case.never_passes
        ]
        shift = partial(
            recalibration.shift_gate,
            segmenter=config.segmenter or next(iter(self.model.get("segmenters", ())), ""),
            name=gate,
            good_counts=[case.good for case in outcomes if not case.defective and not case.fault],
        )
        return Evidence(kind="negative", good=_good_images(outcomes), defects=defects, shift=shift)

    def _product(self) -> Evidence:
        config = self.config
        if config.calibrate and config.segmenter and len(self.model.get("segmenters", ())) > 1:
            raise InputError("a product's segmenters share their thresholds: calibrate it without --segmenter")
        dataset = read_dataset(config.cases, config.reading)
        _say(dataset.describe())
        selection, output = self._select(sample.path for sample in dataset.samples)
        samples = [sample for sample in dataset.samples if sample.path in selection]
        inspect = partial(self.runner.inspect, model=self.name, threshold=config.threshold, segmenter=config.segmenter)

        def draw(index: int) -> np.ndarray:
            pixels, marks = samples[index].load()
            truth = masks.union(marks.values()) if marks else None
            return pictures.compared(pictures.displayable(pixels), truth, inspect(pixels))

        answers = products.answer_product(inspect, config.cases.resolve().stem, samples, selection.part_of)
        outcomes = list(track(answers, "Evaluating", len(samples)))
        reports.report(outcomes, draw, output)

        defects = [
            _known_defect(case, {each["defect"]: max(each["confidence"], each["p_forward"]) for each in case.findings})
            for case in outcomes
            if case.defective and not case.never_passes
        ]
        return Evidence(kind="good", good=_good_images(outcomes), defects=defects, shift=recalibration.shift_product)


def _likely_model(runner: BaseClient, cases: Path) -> str:
    """Of the two default names, the classifier's if the folders are named after its classes."""
    available = runner.models()
    if "classify" not in available or not cases.is_dir() or any(cases.glob("*/*.json")):
        return "inspect"
    if "inspect" not in available:
        return "classify"
    classes = runner.describe("classify").get("classes", ())
    parents = [cases, *(folder for folder in folders.subfolders(cases) if split_named(folder.name))]
    names = {folder.name for parent in parents for folder in folders.subfolders(parent)}
    return "inspect" if names.isdisjoint(classes) else "classify"


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        console.print(printable(line))


def _good_images(outcomes: Sequence[Outcome]) -> list[GoodImage]:
    return [
        GoodImage(
            image=case.image,
            part=f"{case.product}/{case.parts[-1]}",
            margin=case.margin,
            fault=case.fault,
            fails_whole_part=case.fails_whole_part,
        )
        for case in outcomes
        if not case.defective
    ]


def _known_defect(case: Outcome, scores: dict[str, float]) -> KnownDefect:
    return KnownDefect(image=_short(case.image), defects=[mark["defect"] for mark in case.marks], scores=scores)


def _short(image: str) -> str:
    """The file and its folder. The rest of the path means nothing where the release is served."""
    return "/".join(Path(image).parts[-2:])
