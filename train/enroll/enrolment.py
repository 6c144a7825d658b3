"""From a product to a checkpoint with named defects and calibrated thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ...core.errors import InputError
from ...core.imaging import masks
from ...core.inspection import enrolled, instances
from ...core.inspection.dinov import Ranking
from ...core.inspection.encoding import EncodedImage
from ...core.inspection.settings import UNKNOWN, Controls, InspectorSettings, ProductSettings
from ...core.progress import console, track
from ...core.results import TRAINED
from ...dataset.parts import part_namer
from ...dataset.samples import Sample
from ...evaluation import calibration
from ...evaluation.rates import CATCH_IOU
from ..checkpoint import Checkpoint
from ..common import splits
from ..common.product import Product
from ..inspection_network import InspectionNetwork
from ..matcher.default import default_checkpoint
from . import yield_budget
from .feature_cache import CachingRunner
from .learning import Learned, TrainingSample, learn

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
    def __init__(self, root: Path, config: EnrolmentConfig, segmenter: Path | None, cache: Path) -> None:
        if not 0 < config.yield_ < 1:
            raise InputError(f"the yield must lie between 0 and 1, not {config.yield_}")
        self.config, self.cache = config, cache
        self.product = Product(root, part_namer(config.parts), config.controls)
        self.names = [*self.product.defects, UNKNOWN]
        if strangers := set(config.overrides) - set(self.names):
            raise InputError(f"there is no defect {strangers.pop()!r}; there are: {', '.join(self.names)}")
        self.base = Checkpoint.load(segmenter) if segmenter else default_checkpoint()
        if not isinstance(self.base.network, InspectionNetwork):
            raise InputError(f"{segmenter} is a classifier, not a segmenter")
        self.network, self.settings = self.base.network, InspectorSettings.from_json(self.base.manifest["settings"])
        self.runner = CachingRunner(self.network, cache)

    def run(self) -> Checkpoint:
        product, config = self.product, self.config
        torch.manual_seed(config.seed)
        # A trained segmenter is too sure of the good parts that it has learned from.
        seen = set(self.base.manifest.get("seen", ()))
        learnt = {part for sample, part in product.parts.items() if product.digests[sample] in seen}
        held_out = splits.calibrating_parts(
            list(product.parts), [*product.parts.values()], config.yield_, config.seed, learnt
        )
        calibrating = {s: part for s, part in product.parts.items() if part in held_out and not s.defects}
        examples = self._examples([sample for sample in product.parts if sample not in calibrating], held_out)
        learned = learn(list(examples.values()))
        named, largest_median_distance = self._standardise(learned, examples)
        self.network.probe = learned.probe
        self.runner = CachingRunner(self.network, self.cache)

        prompts, offset = self._prompt_trained(named)
        peaks, largest_median_distance = self._score_held_out(
            list(calibrating), largest_median_distance, prompts, offset
        )
        scores = yield_budget.joint_scores(peaks, named)
        calibrated = yield_budget.calibrate(scores, np.array([*calibrating.values()]), config.yield_)
        logits, supported = np.zeros(len(self.names)), None
        if calibrated:
            logits, supported = yield_budget.as_logits(calibrated[0], named, len(product.defects)), calibrated[1]
        levels = dict(zip(self.names, instances.sigmoid(logits).tolist(), strict=True))
        chosen = levels | dict(config.overrides)
        enrolled_as = ProductSettings(
            product.scale,
            chosen,
            bool(calibrated),
            product.exposure,
            largest_median_distance,
            config.controls,
            prompts,
            offset,
        )
        report = {
            "segmenter": self.base.manifest["training"].get("segmenter", self.base.manifest["training"]),
            "seed": config.seed,
            "marked_images": dict(product.counts),
            "reference_images": sum(not sample.defects for sample in examples),
            "calibration_images": len(calibrating),
            "calibration_parts": len(held_out),
            "requested_yield": config.yield_,
            "supported_yield": supported,
            "yield_lower_bound": supported and calibration.lower_bound(supported, len(held_out)),
            "lowered_thresholds": [name for name in self.names if chosen[name] < levels[name]],
            "expected_catch": self._expected_catch(learned, examples, enrolled_as),
            "named_spread": asdict(named),
        }
        settings = replace(self.settings, window=product.window, product=enrolled_as)
        self.runner.trim()
        document = {"task": "inspect", "settings": asdict(settings), "training": report, "seen": sorted(seen)}
        return Checkpoint(self.network, document)

    def _prompt_trained(self, named: yield_budget.Spread) -> tuple[list[list[float]], float]:
        """The trained segmenter's prompt for each defect, and the offset that brings its logits to the probe's."""
        if not self.settings.trained_gates:
            return [], 0.0
        prompts = []
        for name in track(self.product.defects, "Prompting"):
            shown = [sample for sample in self.product.samples if name in sample.defects][:PROMPTING_IMAGES]
            marked = ((self.product.encoded(self.runner, each, TRAINED), each.load()[1][name]) for each in shown)
            prompts.append(Ranking.of(marked).prompt.tolist())
        # Its own threshold passes about as many good parts as the probe's does at two widths.
        return prompts, named.centre + 2 * named.width - instances.logit(self.settings.trained_gates["off"].threshold)

    def _examples(self, samples: Sequence[Sample], held_out: set[str]) -> TrainingSamples:
        parts = [self.product.parts[sample] for sample in samples]
        numbers = {part: number for number, part in enumerate(parts)}
        return {
            sample: TrainingSample(
                encoded=partial(self.product.encoded, self.runner, sample),
                cover=self.product.cover(sample),
                part=numbers[part],
                fold=int(fold),
                reference=part not in held_out,
            )
            for sample, part, fold in zip(samples, parts, splits.assign_folds(samples, parts), strict=True)
        }

    def _unseen(
        self, learned: Learned, examples: TrainingSamples
    ) -> Iterator[tuple[Sample, TrainingSample, enrolled.ScoreMaps]]:
        """Each example, scored as if its part had never been seen."""
        for index, (sample, example) in enumerate(track(examples.items(), "Testing")):
            encoded = example.encoded()
            logits = learned.unseen_logits(index, example, encoded)
            yield sample, example, enrolled.ScoreMaps.of(encoded, logits, self.config.controls)

    def _standardise(self, learned: Learned, examples: TrainingSamples) -> tuple[yield_budget.Spread, float]:
        """Put novelty on a logit's scale. Returns the named defects' normal spread, and `largest_median_distance`."""
        peaks, typical, good = [], [], []
        for sample, example, maps in self._unseen(learned, examples):
            typical.append(maps.median_distance)
            if (clear := maps.watched & example.clear).any():
                peaks.append(replace(maps, watched=clear).peaks)
                good.append(not sample.defects)
        # The clear patches of marked images stand in for good images, though they are stranger near a defect.
        normal = np.reshape(peaks, (-1, len(self.names)))[good if sum(good) >= 3 else slice(None)]
        references = {sample: example for sample, example in examples.items() if example.reference}
        usual = yield_budget.USUAL_NOVELTY
        if len({example.part for example in references.values()}) < 2:
            normal, typical = normal[:0], [usual.centre]
        if len(np.unique(normal[:, -1])) < 3:
            usual = replace(usual, centre=self._rotated_novelty(learned, *next(iter(references.items()))))
        novelty = yield_budget.Spread.of(normal[:, -1], usual)
        named = yield_budget.Spread.of(normal[:, :-1].max(axis=1, initial=-np.inf), yield_budget.USUAL_NAMED)
        slope, offset = 1 / novelty.width, -novelty.centre / novelty.width - yield_budget.DEFAULT_WIDTHS
        learned.probe.novelty_line.copy_(torch.tensor([slope, offset]))
        return named, slope * max(STRANGER * max(typical), LEAST_STRANGE) + offset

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

    def _expected_catch(
        self, learned: Learned, examples: TrainingSamples, settings: ProductSettings
    ) -> dict[str, tuple[int, int]]:
        """Caught and tried, for each defect."""
        caught: dict[str, list[bool]] = {name: [] for name in self.product.defects}
        for sample, example, maps in self._unseen(learned, examples):
            if sample.defects and example.fold >= 0:
                findings = enrolled.judge(maps, settings, dict(settings.thresholds))
                found = [finding.mask for finding in findings if finding.mask is not None]
                for name, truth in sample.load()[1].items():
                    caught[name].append(any(masks.iou(mask, truth) >= CATCH_IOU for mask in found))
        return {name: (sum(tries), len(tries)) for name, tries in caught.items()}
