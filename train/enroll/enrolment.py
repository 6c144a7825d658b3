"""From a product to a checkpoint with named defects and calibrated thresholds."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core.errors import InputError
from ...core.imaging import images
from ...core.imaging.tiling import pool
from ...core.inspection import differences, enrolled, instances
from ...core.inspection.dinov import Ranking
from ...core.inspection.encoding import EncodedImage
from ...core.inspection.inspector import Inspector
from ...core.inspection.settings import UNKNOWN, Controls, InspectorSettings, ProductSettings
from ...core.progress import console, track
from ...core.results import TRAINED
from ...dataset.parts import check_parts, part_namer
from ...dataset.samples import Sample
from ...evaluation import calibration
from ..checkpoint import Checkpoint
from ..common import splits
from ..common.product import Product
from ..inspection_network import InspectionNetwork
from ..matcher.default import default_checkpoint
from . import held_out, weak_labels, yield_budget
from .feature_cache import CachingRunner
from .feedback import Feedback
from .learning import Learned, learn
from .rows import TrainingSample
from .whole_part import WholePartLearner

# A frame shows something else when its typical patch is this much further from normal than in any image
# of the product, and at least this far.
STRANGER = 1.15
LEAST_STRANGE = 0.6
PROMPTING_IMAGES = 16

TrainingSamples = Mapping[Sample, TrainingSample]


@dataclass(frozen=True)
class EnrolmentConfig:
    yield_: float = 0.95
    parts: str | None = None  # See `part_namer`.
    controls: Controls = field(default_factory=Controls)
    overrides: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0


class Enrolment:
    """Reads and checks a product when it is made. `run` does the long work."""

    def __init__(
        self, source: Path | Sequence[Sample], config: EnrolmentConfig, segmenter: Path | None, cache: Path
    ) -> None:
        if not 0 < config.yield_ < 1:
            raise InputError(f"the yield must lie between 0 and 1, not {config.yield_}")
        self.config, self.cache = config, cache
        part_of = part_namer(config.parts)
        self.product = Product(source, part_of, config.controls)
        check_parts(part_of, (sample.path for sample in self.product.samples))
        if all(self.product.unlocated.values()):
            raise InputError(
                "every image is defective, and has a defect with no mask or box, so nothing shows what is normal: "
                "add good images"
            )
        if taken := set(differences.NAMES) & set(self.product.defects):
            raise InputError(f"{taken.pop()!r} is a name that the whole-part check reports: rename that defect")
        self.names = [*self.product.defects, UNKNOWN]
        if strangers := set(config.overrides) - {*self.names, *differences.NAMES}:
            raise InputError(f"there is no defect {strangers.pop()!r}; there are: {', '.join(self.names)}")
        self.base = Checkpoint.load(segmenter) if segmenter else default_checkpoint()
        if not isinstance(self.base.network, InspectionNetwork):
            raise InputError(f"{segmenter} is a classifier, not a segmenter")
        self.network = self.base.network
        self.settings = InspectorSettings.from_json(self.base.manifest["settings"])
        self.runner = CachingRunner(self.network, cache)

    def run(self) -> Checkpoint:
        product, config = self.product, self.config
        if config.parts is None:
            product.join_repeats(self.runner)
        torch.manual_seed(config.seed)
        calibrating = self._calibrating()
        held_out_parts = set(calibrating.values())
        examples = self._examples([sample for sample in product.parts if sample not in calibrating], held_out_parts)

        learned = learn(list(examples.values()))
        named, largest_median_distance = self._standardise(learned, examples)
        named = self._centre_named(learned, named)
        whole_part = WholePartLearner(product, self.runner, config.controls, config.yield_).learn()
        self.network.probe = learned.probe
        self.network.landmarks = whole_part.graph
        self.runner = CachingRunner(self.network, self.cache)
        prompts, offset = self._prompt_trained(named)

        peaks, largest_median_distance = self._score_held_out(
            list(calibrating), largest_median_distance, prompts, offset
        )
        scores = yield_budget.joint_scores(peaks, named)
        # The good parts that the whole-part check rejects come out of the same budget.
        left = min(config.yield_ / whole_part.yield_, 1.0)
        calibrated = yield_budget.calibrate(scores, np.array([*calibrating.values()]), left)
        logits, supported = np.zeros(len(self.names)), None
        if calibrated:
            logits = yield_budget.as_logits(calibrated[0], named, len(product.defects))
            supported = round(calibrated[1] * whole_part.yield_, 10)
        levels = dict(zip(self.names, instances.sigmoid(logits).tolist(), strict=True))
        levels |= dict.fromkeys(differences.NAMES, differences.THRESHOLD)
        chosen = levels | dict(config.overrides)
        enrolled_as = ProductSettings(
            scale=product.scale,
            thresholds={name: chosen[name] for name in self.names},
            calibrated=bool(calibrated),
            frames=product.frames,
            largest_median_distance=largest_median_distance,
            controls=config.controls,
            prompts=prompts,
            trained_offset=offset,
            whole_part=whole_part.with_thresholds({name: chosen[name] for name in differences.NAMES}),
        )
        settings = replace(self.settings, window=product.window, product=enrolled_as)

        defects = held_out.assess(self._unseen_defects(learned, examples), enrolled_as)
        feedback = Feedback(
            product=product,
            inspector=Inspector(self.runner, settings),
            probe=learned.probe,
            settings=enrolled_as,
            calibration=dict(zip(calibrating, peaks, strict=True)),
        )
        review = feedback.review()
        report = {
            **self._describe_sources(),
            "reference_images": sum(not sample.defects for sample in examples),
            "calibration_images": len(calibrating),
            "calibration_parts": len(held_out_parts),
            "requested_yield": config.yield_,
            "supported_yield": supported,
            "yield_lower_bound": supported and calibration.lower_bound(supported, len(held_out_parts)),
            "lowered_thresholds": [name for name in levels if chosen[name] < levels[name]],
            "whole_part": whole_part.describe(),
            "expected_catch": defects.catch,
            "held_out_defects": [
                scores for sample, scores in defects.scores.items() if str(sample.path) not in review.faulty_frames
            ],
            "named_spread": asdict(named),
            "review": asdict(review),
        }
        self.runner.trim()
        seen = self.base.manifest.get("seen", [])
        document = {"task": "inspect", "settings": asdict(settings), "training": report, "seen": seen}
        return Checkpoint(self.network, document)

    def _describe_sources(self) -> dict[str, Any]:
        """What the model was made from, for its manifest."""
        product, base = self.product, self.base.manifest["training"]
        segmenter = base.get("segmenter", {name: value for name, value in base.items() if name != "image_digests"})
        # A segmenter's images stay trained on. Those of a product that it was enrolled on before do not.
        inherited = [] if "segmenter" in base else base.get("image_digests", [])
        return {
            "segmenter": segmenter,
            "seed": self.config.seed,
            "parts": len(set(product.parts.values())),
            "marked_images": dict(product.counts),
            "boxed_images": dict(Counter(name for sample in product.samples for name in sorted(sample.boxed))),
            "unlocated_images": dict(Counter(name for names in product.unlocated.values() for name in names)),
            "image_digests": sorted({*product.digests.values(), *inherited, *self.base.manifest.get("seen", [])}),
        }

    def _calibrating(self) -> dict[Sample, str]:
        """The good images that set the thresholds, each with its part."""
        parts = self.product.parts
        # A trained segmenter is too sure of the good parts that it has learned from.
        seen = set(self.base.manifest.get("seen", ()))
        learnt = {part for sample, part in parts.items() if self.product.digests[sample] in seen}
        chosen = splits.calibrating_parts(
            list(parts), list(parts.values()), self.config.yield_, self.config.seed, barred=learnt
        )
        return {sample: part for sample, part in parts.items() if part in chosen and not sample.defects}

    def _prompt_trained(self, named: yield_budget.Spread) -> tuple[list[list[float]], float]:
        """The trained segmenter's prompt for each defect, and the offset that brings its logits to the probe's."""
        if not self.settings.trained_gates:
            return [], 0.0
        prompts = []
        for name in track(self.product.defects, "Prompting"):
            shown = [sample for sample in self.product.samples if name in sample.defects]
            located = [sample for sample in shown if name not in self.product.unlocated[sample]]
            marked = (
                (self.product.encoded(self.runner, sample, TRAINED), self._prompting_mask(sample, name))
                for sample in (located or shown)[:PROMPTING_IMAGES]
            )
            prompts.append(Ranking.of(marked).prompt.tolist())
        # Its own threshold passes about as many good parts as the probe's does at two widths.
        return prompts, named.centre + 2 * named.width - instances.logit(self.settings.trained_gates["off"].threshold)

    def _prompting_mask(self, sample: Sample, name: str) -> np.ndarray:
        """The defect's mask or boxes. Without either, it is where the probe sees the defect."""
        if name not in self.product.unlocated[sample]:
            return sample.load()[1][name]
        maps = enrolled.score_maps(self.product.encoded(self.runner, sample), self.config.controls)
        probabilities = instances.sigmoid(maps.logits[self.names.index(name)]) * maps.watched
        return pool(probabilities >= probabilities.max() / 2, maps.encoded.grid.size) > 0

    def _examples(self, samples: Sequence[Sample], held_out_parts: set[str]) -> TrainingSamples:
        product = self.product
        parts = [product.parts[sample] for sample in samples]
        numbers = {part: number for number, part in enumerate(parts)}
        examples = {}
        for sample, part, fold in zip(samples, parts, splits.assign_folds(samples, parts), strict=True):
            cover, unlocated = product.cover(sample), product.unlocated[sample]
            examples[sample] = TrainingSample(
                encoded=partial(product.encoded, self.runner, sample),
                cover=cover,
                part=numbers[part],
                fold=int(fold),
                # A defect with no mask may be anywhere, so no patch of its image is known to be normal.
                reference=part not in held_out_parts and not unlocated,
                bags=weak_labels.make_bags(sample, product.defects, cover, unlocated, self._watched(sample, cover)),
            )
        if not any(example.reference for example in examples.values()):
            raise InputError("nothing is left to show what is normal: add good images of other parts")
        return examples

    def _watched(self, sample: Sample, cover: np.ndarray) -> np.ndarray:
        """The patches that the line's controls leave in view."""
        ignored = self.config.controls.ignored(images.size(sample.path))
        share = np.zeros(cover.shape[1:]) if ignored is None else pool(ignored, (cover.shape[1], cover.shape[2]))
        return share <= max(0.5, share.min())

    def _unseen(
        self, learned: Learned, examples: TrainingSamples, wanted: Container[Sample]
    ) -> Iterator[tuple[Sample, enrolled.ScoreMaps]]:
        """Each wanted example, scored as if its part had never been seen."""
        for index, (sample, example) in enumerate(track(examples.items(), "Testing")):
            if sample in wanted:
                encoded = example.encoded()
                logits = learned.unseen_logits(index, example, encoded)
                yield sample, enrolled.ScoreMaps.of(encoded, logits, self.config.controls)

    def _unseen_defects(
        self, learned: Learned, examples: TrainingSamples
    ) -> Iterator[tuple[Sample, enrolled.ScoreMaps]]:
        """The defective examples that some perceptron has not trained on."""
        wanted = {sample for sample, example in examples.items() if sample.defects and example.fold >= 0}
        return self._unseen(learned, examples, wanted)

    def _standardise(self, learned: Learned, examples: TrainingSamples) -> tuple[yield_budget.Spread, float]:
        """Put novelty on a logit's scale. Returns the named defects' normal spread, and `largest_median_distance`."""
        peaks, typical, good = [], [], []
        for sample, maps in self._unseen(learned, examples, wanted=examples):
            # An image with no mask may show anything, even another product, so it does not widen the limit.
            if not self.product.unlocated[sample]:
                typical.append(maps.median_distance)
            if (clear := maps.watched & examples[sample].clear).any():
                peaks.append(replace(maps, watched=clear).peaks)
                good.append(not sample.defects)
        # The clear patches of marked images stand in for good images, though they are stranger near a defect.
        normal = np.reshape(peaks, (-1, len(self.names)))
        if sum(good) >= 3:
            normal = normal[good]
        references = {sample: example for sample, example in examples.items() if example.reference}
        usual = yield_budget.USUAL_NOVELTY
        if len({example.part for example in references.values()}) < 2:
            normal, typical = normal[:0], [usual.centre]
        if len(np.unique(normal[:, -1])) < 3:
            usual = replace(usual, centre=self._rotated_novelty(learned, *next(iter(references.items()))))
        novelty = yield_budget.Spread.of(normal[:, -1], usual)
        named = yield_budget.Spread.of(normal[:, :-1].max(axis=1, initial=-np.inf), yield_budget.USUAL_NAMED)
        slope = 1 / novelty.width
        offset = -novelty.centre / novelty.width - yield_budget.DEFAULT_WIDTHS
        learned.probe.novelty_line.copy_(torch.tensor([slope, offset]))
        return named, slope * max(STRANGER * max(typical), LEAST_STRANGE) + offset

    def _centre_named(self, learned: Learned, named: yield_budget.Spread) -> yield_budget.Spread:
        """Bring two widths above normal to a probability of 0.5, in so far as the defects have no masks.

        Such images teach nothing that is normal, so good parts score high, and a threshold would round to 1.
        """
        unlocated = [bool(names) for sample, names in self.product.unlocated.items() if sample.defects]
        share = sum(unlocated) / max(1, len(unlocated))
        shift = share * max(0.0, named.centre + 2 * named.width)
        learned.probe.lower_named(shift)
        return replace(named, centre=named.centre - shift)

    @torch.no_grad()
    def _rotated_novelty(self, learned: Learned, sample: Sample, example: TrainingSample) -> float:
        """With too few parts to compare, a reference turned by 180 degrees stands in for another good part."""
        encoded = EncodedImage.encode(self.runner, np.rot90(self.product.rgb(sample), 2).copy(), self.product.scale)
        logits = encoded.assemble(lambda tile: learned.probe(torch.from_numpy(tile.features))[0][0].numpy())
        return float(logits[-1, np.rot90(example.clear, 2)].max())

    def _score_held_out(
        self, samples: Sequence[Sample], largest_median_distance: float, prompts: list[list[float]], offset: float
    ) -> tuple[np.ndarray, float]:
        """Their peaks [images, channels], and a `largest_median_distance` that takes them all for the product."""
        peaks, limit = [], largest_median_distance
        for sample in track(samples, "Calibrating"):
            maps = enrolled.score_maps(self.product.encoded(self.runner, sample), self.config.controls)
            if prompts:
                encoded = self.product.encoded(self.runner, sample, TRAINED)
                maps = enrolled.with_trained(maps, encoded, prompts, offset)
            peaks.append(maps.peaks)
            if maps.median_distance > largest_median_distance:
                console.print(f"{sample.path} is unlike the other good images. If it is not good, remove it.")
                limit = max(limit, maps.median_distance + yield_budget.MARGIN)
        return np.reshape(peaks, (-1, len(self.names))), limit
