"""From a product's folder to a checkpoint with named defects and calibrated thresholds."""

import hashlib
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core import enrolled, images, instances, masks
from ...core.errors import InputError
from ...core.exposure import Exposure
from ...core.repository import make_decider
from ...core.scene import Scene
from ...core.search import Search
from ...core.settings import UNKNOWN, Controls, InspectorSettings, ProductSettings
from ...core.tiling import Grid, choose_scale
from .. import calibration
from ..checkpoint import Checkpoint
from ..evaluation.rates import CATCH_IOU
from ..parts import part_namer
from ..progress import track
from ..segmenter.default import default_checkpoint
from ..segmenter.network import Segmenter
from . import splits, thresholds
from .encodings import CachingRunner
from .layouts import read_product
from .learning import Learned, Lesson, learn
from .sample import Sample

# A frame shows something else when its typical cell is this much further from normal than in any image
# of the product, and at least this far.
STRANGER = 1.15
LEAST_STRANGE = 0.6


@dataclass(frozen=True)
class Request:
    yield_: float = 0.95
    parts: str | None = None  # See `part_namer`.
    controls: Controls = field(default_factory=Controls)
    overrides: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0


class Enrolment:
    """Reads and checks the whole product on construction, before any long work."""

    def __init__(self, product: Path, request: Request, segmenter: Path | None, cache: Path) -> None:
        if not 0 < request.yield_ < 1:
            raise InputError(f"the yield must lie between 0 and 1, not {request.yield_}")
        self.request, self.cache, self.samples = request, cache, read_product(product)
        self.counts = Counter(defect for sample in self.samples for defect in sample.defects)
        self.defects = sorted(self.counts)
        if UNKNOWN in self.defects:
            raise InputError(f"{UNKNOWN!r} is the name of whatever was not enrolled: rename that defect")
        if strangers := set(request.overrides) - {*self.defects, UNKNOWN}:
            raise InputError(
                f"there is no defect {strangers.pop()!r}; there are: {', '.join([*self.defects, UNKNOWN])}"
            )
        self.parts, self.window, self.scale = self._look_over()
        self.base = Checkpoint.load(segmenter) if segmenter else default_checkpoint()
        if not isinstance(self.base.network, Segmenter):
            raise InputError(f"{segmenter} is a classifier, not a segmenter")
        self.network = self.base.network
        self.runner = CachingRunner(self.network, cache)

    def run(self) -> Checkpoint:
        torch.manual_seed(self.request.seed)
        held_out = splits.calibrating_parts(self.samples, self.parts, self.request.yield_, self.request.seed)
        calibrating, taught, parts = {}, [], []
        for sample, part in zip(self.samples, self.parts, strict=True):
            if part in held_out and not sample.defects:
                calibrating[sample] = part
            else:
                taught.append(sample)
                parts.append(part)
        lessons, exposure = self._lessons(taught, parts, held_out)
        learned = learn(lessons)
        named, strangest = self._standardise(learned, lessons, taught)
        self.network.probe = learned.probe
        self.runner = CachingRunner(self.network, self.cache)

        scores = np.array([self._score(s, named, exposure, strangest) for s in track(calibrating, "Calibrating")])
        level, supported = thresholds.calibrate(scores, np.array([*calibrating.values()]), self.request.yield_) or (
            None,
            None,
        )
        logits = (
            np.zeros(len(self.defects) + 1) if level is None else thresholds.as_logits(level, named, len(self.defects))
        )
        levels = dict(zip([*self.defects, UNKNOWN], instances.sigmoid(logits).tolist(), strict=True))
        product = ProductSettings(
            self.scale,
            levels | dict(self.request.overrides),
            level is not None,
            exposure,
            strangest,
            self.request.controls,
        )
        report = {
            "segmenter": self.base.manifest["training"].get("segmenter", self.base.manifest["training"]),
            "seed": self.request.seed,
            "marked_images": dict(self.counts),
            "reference_images": sum(not sample.defects for sample in taught),
            "calibration_images": len(calibrating),
            "calibration_parts": len(held_out),
            "requested_yield": self.request.yield_,
            "supported_yield": supported,
            "yield_lower_bound": supported and calibration.lower_bound(supported, len(held_out)),
            "lowered_thresholds": [name for name, level in self.request.overrides.items() if level < levels[name]],
            "expected_catch": self._expected_catch(learned, lessons, taught, product),
            "named_spread": asdict(named),
        }
        settings = replace(
            InspectorSettings.from_json(self.base.manifest["settings"]), window=self.window, product=product
        )
        self.runner.trim()
        return Checkpoint(self.network, {"task": "inspect", "settings": asdict(settings), "training": report})

    def changes(self, old: Path, new: Checkpoint, others: Sequence[Path]) -> list[tuple[Path, str, str]] | None:
        """The product's and the other images whose verdict differs: (image, old, new). None if `old` has no product."""
        before = Checkpoint.load(old)
        if not isinstance(before.network, Segmenter) or not before.network.probe:
            return None
        inspectors: list[Any] = [
            make_decider(before.manifest, CachingRunner(before.network, self.cache)),
            make_decider(new.manifest, self.runner),
        ]

        def verdict(inspector: Any, path: Path) -> str:
            try:
                return inspector.inspect(path, Search()).verdict
            except InputError as error:
                return f"error ({error})"

        paths = list(dict.fromkeys([*(sample.path for sample in self.samples), *others]))
        verdicts = [
            (path, verdict(inspectors[0], path), verdict(inspectors[1], path)) for path in track(paths, "Comparing")
        ]
        return [change for change in verdicts if change[1] != change[2]]

    def _look_over(self) -> tuple[list[str], images.Window | None, float]:
        """Each image's part, the 16-bit window, and the scale that the finest defect usually needs."""
        part_of, by_content, parts, extremes = part_namer(self.request.parts), {}, [], []
        scales: dict[str, list[float]] = {name: [] for name in (*self.defects, UNKNOWN)}
        for sample in track(self.samples, "Reading images"):
            pixels, marks = sample.load()
            size = pixels.shape[0], pixels.shape[1]
            with images.naming(sample.path):
                self.request.controls.ignored(size)
            # Copies of one picture show one part, whatever they are called.
            parts.append(by_content.setdefault(hashlib.sha256(pixels.tobytes()).digest(), part_of(sample.path)))
            extremes.append(
                np.stack([pixels.min(axis=0), pixels.max(axis=0)])
                if pixels.dtype == np.uint16
                else pixels[:1, :1].copy()
            )
            scales[UNKNOWN].append(choose_scale(size, np.inf))
            for name, mask in marks.items():
                scales[name].append(choose_scale(size, masks.thickness(mask)))
        return parts, images.find_window(extremes), max(map(statistics.median_high, scales.values()))

    def _rgb(self, sample: Sample) -> np.ndarray:
        return images.to_rgb(images.load(sample.path), self.window)

    def _scene(self, sample: Sample) -> Scene:
        with images.naming(sample.path):
            return Scene.encode(self.runner, self._rgb(sample), self.scale)

    def _lessons(
        self, samples: Sequence[Sample], parts: Sequence[str], held_out: set[str]
    ) -> tuple[list[Lesson], Exposure]:
        lessons, exposures, numbers = [], [], {part: number for number, part in enumerate(parts)}
        for sample, part, fold in zip(samples, parts, splits.assign_folds(samples, parts), strict=True):
            pixels, marks = sample.load()
            grid = Grid((pixels.shape[0], pixels.shape[1]), self.scale)
            cover = np.zeros((len(self.defects), *grid.cells), np.float32)
            for name, mask in marks.items():
                cover[self.defects.index(name)] = grid.cover(mask)
            lessons.append(Lesson(partial(self._scene, sample), cover, numbers[part], int(fold), part not in held_out))
            exposures.append(
                Exposure.of(images.to_rgb(pixels, self.window), masks.union(marks.values()) if marks else None)
            )
        return lessons, Exposure.weakest(exposures)

    def _standardise(
        self, learned: Learned, lessons: Sequence[Lesson], samples: Sequence[Sample]
    ) -> tuple[thresholds.Spread, float]:
        """Put novelty on a logit's scale. Returns the named defects' normal spread, and `strangest`."""
        peaks, typical, good = [], [], []
        for index, (lesson, sample) in enumerate(zip(lessons, samples, strict=True)):
            scene = lesson.scene()
            surveyed = enrolled.Survey.of(scene, learned.unseen_logits(index, lesson, scene), self.request.controls)
            normal = surveyed.watched & lesson.clear
            if normal.any():
                peaks.append(replace(surveyed, watched=normal).peaks)
                good.append(not sample.defects)
            typical.append(surveyed.strangeness)
        # The clear cells of marked images stand in for good images, though they are stranger near a defect.
        normal = np.reshape(peaks, (-1, len(self.defects) + 1))[good if sum(good) >= 3 else slice(None)]
        if len({lesson.part for lesson in lessons if lesson.reference}) < 2:
            normal, typical = normal[:0], [thresholds.USUAL_NOVELTY.centre]
        usual = thresholds.USUAL_NOVELTY
        if len(np.unique(normal[:, -1])) < 3:
            first = next(index for index, lesson in enumerate(lessons) if lesson.reference)
            usual = replace(usual, centre=self._turned_novelty(learned, lessons[first], samples[first]))
        novelty = thresholds.Spread.of(normal[:, -1], usual)
        named = thresholds.Spread.of(normal[:, :-1].max(axis=1, initial=-np.inf), thresholds.USUAL_NAMED)
        slope, offset = 1 / novelty.width, -novelty.centre / novelty.width - thresholds.DEFAULT_WIDTHS
        learned.probe.novelty_line.copy_(torch.tensor([slope, offset]))
        return named, slope * max(STRANGER * max(typical), LEAST_STRANGE) + offset

    @torch.no_grad()
    def _turned_novelty(self, learned: Learned, lesson: Lesson, sample: Sample) -> float:
        """With too few parts to compare, a reference turned by 180 degrees stands in for another good part."""
        scene = Scene.encode(self.runner, np.rot90(self._rgb(sample), 2).copy(), self.scale)
        logits = scene.assemble(lambda view: learned.probe(torch.from_numpy(view.features))[0][0].numpy())
        return float(logits[-1, np.rot90(lesson.clear, 2)].max())

    def _score(self, sample: Sample, named: thresholds.Spread, exposure: Exposure, strangest: float) -> float:
        surveyed = enrolled.survey(self._scene(sample), self.request.controls)
        if exposure.fault(self._rgb(sample)) or surveyed.strangeness > strangest:
            raise InputError(f"{sample.path} is among the good images, but is blank or shows something else: remove it")
        return float(thresholds.joint_scores(surveyed.peaks[None], named)[0])

    def _expected_catch(
        self, learned: Learned, lessons: Sequence[Lesson], samples: Sequence[Sample], product: ProductSettings
    ) -> dict[str, tuple[int, int]]:
        """Caught and tried for each defect, each image scored without its part."""
        caught: dict[str, list[bool]] = {name: [] for name in self.defects}
        for index, (lesson, sample) in track(enumerate(zip(lessons, samples, strict=True)), "Testing", len(lessons)):
            if sample.defects and lesson.fold >= 0:
                scene = lesson.scene()
                surveyed = enrolled.Survey.of(scene, learned.unseen_logits(index, lesson, scene), product.controls)
                found = [
                    f.mask for f in enrolled.judge(surveyed, product, dict(product.thresholds)) if f.mask is not None
                ]
                for name, truth in sample.load()[1].items():
                    caught[name].append(any(masks.iou(mask, truth) >= CATCH_IOU for mask in found))
        return {name: (sum(tries), len(tries)) for name, tries in caught.items()}
