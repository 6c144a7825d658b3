"""From a product to a checkpoint with named defects and calibrated thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ...core import enrolled, instances, masks
from ...core.errors import InputError
from ...core.proposals import Ranking
from ...core.results import TRAINED
from ...core.scene import Scene
from ...core.settings import UNKNOWN, Controls, InspectorSettings, ProductSettings
from .. import calibration
from ..checkpoint import Checkpoint
from ..evaluation.rates import CATCH_IOU
from ..parts import part_namer
from ..progress import console, track
from ..segmenter.default import default_checkpoint
from ..segmenter.network import Segmenter
from . import splits, thresholds
from .encodings import CachingRunner
from .learning import Learned, Lesson, learn
from .product import Product
from .sample import Sample

# A frame shows something else when its typical cell is this much further from normal than in any image
# of the product, and at least this far.
STRANGER = 1.15
LEAST_STRANGE = 0.6
PROMPTING_IMAGES = 16

Lessons = Mapping[Sample, Lesson]


@dataclass(frozen=True)
class Request:
    yield_: float = 0.95
    parts: str | None = None  # See `part_namer`.
    controls: Controls = field(default_factory=Controls)
    overrides: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0


class Enrolment:
    def __init__(self, root: Path, request: Request, segmenter: Path | None, cache: Path) -> None:
        if not 0 < request.yield_ < 1:
            raise InputError(f"the yield must lie between 0 and 1, not {request.yield_}")
        self.request, self.cache = request, cache
        self.product = Product(root, part_namer(request.parts), request.controls)
        self.names = [*self.product.defects, UNKNOWN]
        if strangers := set(request.overrides) - set(self.names):
            raise InputError(f"there is no defect {strangers.pop()!r}; there are: {', '.join(self.names)}")
        self.base = Checkpoint.load(segmenter) if segmenter else default_checkpoint()
        if not isinstance(self.base.network, Segmenter):
            raise InputError(f"{segmenter} is a classifier, not a segmenter")
        self.network, self.settings = self.base.network, InspectorSettings.from_json(self.base.manifest["settings"])
        self.runner = CachingRunner(self.network, cache)

    def run(self) -> Checkpoint:
        product, request = self.product, self.request
        torch.manual_seed(request.seed)
        # A trained segmenter is too sure of the good parts that it has learned from.
        seen = set(self.base.manifest.get("seen", ()))
        learnt = {part for sample, part in product.parts.items() if product.digests[sample] in seen}
        held_out = splits.calibrating_parts(
            list(product.parts), [*product.parts.values()], request.yield_, request.seed, learnt
        )
        calibrating = {s: part for s, part in product.parts.items() if part in held_out and not s.defects}
        lessons = self._lessons([sample for sample in product.parts if sample not in calibrating], held_out)
        learned = learn(list(lessons.values()))
        named, strangest = self._standardise(learned, lessons)
        self.network.probe = learned.probe
        self.runner = CachingRunner(self.network, self.cache)

        prompts, offset = self._prompt_trained(named)
        peaks, strangest = self._survey_held_out(list(calibrating), strangest, prompts, offset)
        scores = thresholds.joint_scores(peaks, named)
        calibrated = thresholds.calibrate(scores, np.array([*calibrating.values()]), request.yield_)
        logits, supported = np.zeros(len(self.names)), None
        if calibrated:
            logits, supported = thresholds.as_logits(calibrated[0], named, len(product.defects)), calibrated[1]
        levels = dict(zip(self.names, instances.sigmoid(logits).tolist(), strict=True))
        chosen = levels | dict(request.overrides)
        enrolled_as = ProductSettings(
            product.scale, chosen, bool(calibrated), product.exposure, strangest, request.controls, prompts, offset
        )
        report = {
            "segmenter": self.base.manifest["training"].get("segmenter", self.base.manifest["training"]),
            "seed": request.seed,
            "marked_images": dict(product.counts),
            "reference_images": sum(not sample.defects for sample in lessons),
            "calibration_images": len(calibrating),
            "calibration_parts": len(held_out),
            "requested_yield": request.yield_,
            "supported_yield": supported,
            "yield_lower_bound": supported and calibration.lower_bound(supported, len(held_out)),
            "lowered_thresholds": [name for name in self.names if chosen[name] < levels[name]],
            "expected_catch": self._expected_catch(learned, lessons, enrolled_as),
            "named_spread": asdict(named),
        }
        settings = replace(self.settings, window=product.window, product=enrolled_as)
        self.runner.trim()
        document = {"task": "inspect", "settings": asdict(settings), "training": report, "seen": sorted(seen)}
        return Checkpoint(self.network, document)

    def _prompt_trained(self, named: thresholds.Spread) -> tuple[list[list[float]], float]:
        """The trained segmenter's prompt for each defect, and the offset that brings its logits to the probe's."""
        if not self.settings.trained_gates:
            return [], 0.0
        prompts = []
        for name in track(self.product.defects, "Prompting"):
            shown = [sample for sample in self.product.samples if name in sample.defects][:PROMPTING_IMAGES]
            marked = ((self.product.scene(self.runner, each, TRAINED), each.load()[1][name]) for each in shown)
            prompts.append(Ranking.of(marked).prompt.tolist())
        # Its own threshold passes about as many good parts as the probe's does at two widths.
        return prompts, named.centre + 2 * named.width - instances.logit(self.settings.trained_gates["off"].threshold)

    def _lessons(self, samples: Sequence[Sample], held_out: set[str]) -> Lessons:
        parts = [self.product.parts[sample] for sample in samples]
        numbers = {part: number for number, part in enumerate(parts)}
        return {
            sample: Lesson(
                scene=partial(self.product.scene, self.runner, sample),
                cover=self.product.cover(sample),
                part=numbers[part],
                fold=int(fold),
                reference=part not in held_out,
            )
            for sample, part, fold in zip(samples, parts, splits.assign_folds(samples, parts), strict=True)
        }

    def _unseen(self, learned: Learned, lessons: Lessons) -> Iterator[tuple[Sample, Lesson, enrolled.Survey]]:
        """Each lesson, scored as if its part had never been seen."""
        for index, (sample, lesson) in enumerate(track(lessons.items(), "Testing")):
            scene = lesson.scene()
            logits = learned.unseen_logits(index, lesson, scene)
            yield sample, lesson, enrolled.Survey.of(scene, logits, self.request.controls)

    def _standardise(self, learned: Learned, lessons: Lessons) -> tuple[thresholds.Spread, float]:
        """Put novelty on a logit's scale. Returns the named defects' normal spread, and `strangest`."""
        peaks, typical, good = [], [], []
        for sample, lesson, surveyed in self._unseen(learned, lessons):
            typical.append(surveyed.strangeness)
            if (clear := surveyed.watched & lesson.clear).any():
                peaks.append(replace(surveyed, watched=clear).peaks)
                good.append(not sample.defects)
        # The clear cells of marked images stand in for good images, though they are stranger near a defect.
        normal = np.reshape(peaks, (-1, len(self.names)))[good if sum(good) >= 3 else slice(None)]
        references = {sample: lesson for sample, lesson in lessons.items() if lesson.reference}
        usual = thresholds.USUAL_NOVELTY
        if len({lesson.part for lesson in references.values()}) < 2:
            normal, typical = normal[:0], [usual.centre]
        if len(np.unique(normal[:, -1])) < 3:
            usual = replace(usual, centre=self._turned_novelty(learned, *next(iter(references.items()))))
        novelty = thresholds.Spread.of(normal[:, -1], usual)
        named = thresholds.Spread.of(normal[:, :-1].max(axis=1, initial=-np.inf), thresholds.USUAL_NAMED)
        slope, offset = 1 / novelty.width, -novelty.centre / novelty.width - thresholds.DEFAULT_WIDTHS
        learned.probe.novelty_line.copy_(torch.tensor([slope, offset]))
        return named, slope * max(STRANGER * max(typical), LEAST_STRANGE) + offset

    @torch.no_grad()
    def _turned_novelty(self, learned: Learned, sample: Sample, lesson: Lesson) -> float:
        """With too few parts to compare, a reference turned by 180 degrees stands in for another good part."""
        scene = Scene.encode(self.runner, np.rot90(self.product.rgb(sample), 2).copy(), self.product.scale)
        logits = scene.assemble(lambda view: learned.probe(torch.from_numpy(view.features))[0][0].numpy())
        return float(logits[-1, np.rot90(lesson.clear, 2)].max())

    def _survey_held_out(
        self, samples: Sequence[Sample], strangest: float, prompts: list[list[float]], offset: float
    ) -> tuple[np.ndarray, float]:
        """Their peaks [images, channels], and a `strangest` that takes them all for the product."""
        peaks, limit = [], strangest
        for sample in track(samples, "Calibrating"):
            surveyed = enrolled.survey(self.product.scene(self.runner, sample), self.request.controls)
            if prompts:
                scene = self.product.scene(self.runner, sample, TRAINED)
                surveyed = enrolled.with_trained(surveyed, scene, prompts, offset)
            peaks.append(surveyed.peaks)
            if surveyed.strangeness > strangest:
                console.print(f"{sample.path} is unlike the other good images. If it is not good, remove it.")
                limit = max(limit, surveyed.strangeness + thresholds.MARGIN)
        return np.reshape(peaks, (-1, len(self.names))), limit

    def _expected_catch(
        self, learned: Learned, lessons: Lessons, settings: ProductSettings
    ) -> dict[str, tuple[int, int]]:
        """Caught and tried, for each defect."""
        caught: dict[str, list[bool]] = {name: [] for name in self.product.defects}
        for sample, lesson, surveyed in self._unseen(learned, lessons):
            if sample.defects and lesson.fold >= 0:
                findings = enrolled.judge(surveyed, settings, dict(settings.thresholds))
                found = [finding.mask for finding in findings if finding.mask is not None]
                for name, truth in sample.load()[1].items():
                    caught[name].append(any(masks.iou(mask, truth) >= CATCH_IOU for mask in found))
        return {name: (sum(tries), len(tries)) for name, tries in caught.items()}
