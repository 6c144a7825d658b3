"""Hold the finished model to the labels of its own images, which is what feeding back a wrong verdict asks for.

A good image can still fail: one that calibrates teaches nothing, and some of those must fail at any yield under 100%.
The patches that fail it are then stored as exceptions. An exception only ever lowers a score, and it is made after
calibration, so the promised yield stays true. Whatever cannot be put right is named, with the reason.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ...core.inspection import differences, enrolled, instances
from ...core.inspection.inspector import Inspector
from ...core.inspection.request import Request
from ...core.inspection.settings import ProductSettings
from ...core.progress import track
from ...core.results import Finding, Inspection
from ...dataset.samples import Sample
from ..common.product import Product
from .probe import Probe
from .rows import own_patches, tile_features

NEARLY = 0.25  # A patch this close under a threshold, as a logit, might reach it on another runtime.
ROOM = 1.5  # An exception brings its patch at least this far under.
NEXT_FEW = 32
MOST_IN_AN_IMAGE = 256  # Patches.
MOST_EXCEPTIONS = 2048


@dataclass
class Review:
    """Images by their paths. Each of the last two has the reason why its verdict is not its label's."""

    exceptions: dict[str, list[str]] = field(default_factory=dict)  # Good images, and what they had failed as.
    false_rejects: dict[str, str] = field(default_factory=dict)
    escapes: dict[str, str] = field(default_factory=dict)
    faulty_frames: list[str] = field(default_factory=list)  # Defective images that fail for the frame alone.


@dataclass(frozen=True)
class Alarms:
    """Some patches of one image, and how far each is over its nearest threshold, as a logit."""

    features: torch.Tensor
    excess: torch.Tensor

    @property
    def relief(self) -> torch.Tensor:
        """As exceptions. The excess counts twice, since another picture of the mark gets only part of the relief."""
        return self.excess + self.excess.clamp(min=0) + ROOM


@dataclass(frozen=True)
class Feedback:
    """`inspector` runs on `probe`, which gets the exceptions. `calibration` has each calibrating image's peaks."""

    product: Product
    inspector: Inspector
    probe: Probe
    settings: ProductSettings
    calibration: Mapping[Sample, np.ndarray]

    def review(self) -> Review:
        review = Review()
        answers = {sample: self._answer(sample) for sample in track(self.product.samples, "Checking")}
        failed = [sample for sample, answer in answers.items() if answer.verdict == "fail"]
        if rejected := [sample for sample in failed if not sample.defects]:
            caught = {sample: self._alarms(sample, _strongest) for sample in failed if sample.defects}
            for sample in rejected:
                self._put_right(sample, answers[sample], caught, review)
        for sample, answer in answers.items():
            if sample.defects and answer.fault:
                review.faulty_frames.append(str(sample.path))
            if sample.defects and answer.verdict == "pass":
                review.escapes[str(sample.path)] = self._why_it_passes(sample, answer)
        return review

    def _answer(self, sample: Sample) -> Inspection:
        """Without the masks, which would fill the memory."""
        answer = self.inspector.inspect(sample.path, Request())
        return replace(answer, findings=tuple(replace(finding, mask=None) for finding in answer.findings))

    def _alarms(self, sample: Sample, choose: Callable[[np.ndarray], np.ndarray]) -> Alarms:
        """`choose` picks patches from the map of how far each is over its nearest threshold."""
        encoded = self.product.encoded(self.inspector.run, sample)
        maps = enrolled.score_maps(encoded, self.settings.controls)
        levels = instances.logit(np.array([*self.settings.thresholds.values()]))
        excess = np.where(maps.watched, (maps.logits - levels[:, None, None]).max(axis=0), -np.inf)
        chosen = choose(excess)
        features = [own_patches(chosen, tile, tile_features(tile)) for tile in encoded.tiles]
        excesses = [excess[tile.own][chosen[tile.own]] for tile in encoded.tiles]
        return Alarms(torch.cat(features), torch.tensor(np.concatenate(excesses), dtype=torch.float32))

    def _put_right(self, sample: Sample, answer: Inspection, caught: Mapping[Sample, Alarms], review: Review) -> None:
        path = str(sample.path)
        alarms = self._alarms(sample, _to_excuse)
        if obstacle := self._obstacle(alarms, caught):
            review.false_rejects[path] = f"it fails as {_listed(answer.findings)}, and {obstacle}"
            return
        patches, relief = self.probe.exceptions.cpu(), self.probe.relief.cpu()
        self.probe.set_exceptions(torch.cat([patches, alarms.features]), torch.cat([relief, alarms.relief]))
        again = self._answer(sample)
        if again.verdict == "fail":
            self.probe.set_exceptions(patches, relief)
            review.false_rejects[path] = f"it fails as {_listed(again.findings)}, {_past_excusing(again)}"
        else:
            review.exceptions[path] = [finding.defect for finding in answer.findings if finding.found]

    def _obstacle(self, alarms: Alarms, caught: Mapping[Sample, Alarms]) -> str | None:
        """Why these patches must not become exceptions. No defective image may come to pass through them."""
        if len(alarms.features) > MOST_IN_AN_IMAGE:
            return "too much of it does for an exception. If it is good, add more like it"
        if len(alarms.features) + len(self.probe.exceptions) > MOST_EXCEPTIONS:
            return "there is no room for more exceptions"
        for defective, strongest in caught.items():
            relief = self.probe.closeness(strongest.features, alarms.features) * alarms.relief
            if (relief > (strongest.excess[:, None] - NEARLY).clamp(min=0)).any():
                return f"an exception would pass {defective.path} too. Check both labels"
        return None

    def _why_it_passes(self, sample: Sample, answer: Inspection) -> str:
        scored = [finding for finding in answer.findings if finding.defect in self.settings.thresholds]
        nearest = max(
            scored, key=lambda finding: instances.logit(finding.p_forward) - instances.logit(finding.threshold)
        )
        if nearest.p_forward >= nearest.threshold:
            return f"what it shows of {nearest.defect} is ruled out by --min-area or --ignore"
        reason = f"it scores {nearest.p_forward:.3g} as {nearest.defect}, under the threshold {nearest.threshold:.3g}"
        channel = list(self.settings.thresholds).index(nearest.defect)
        level = instances.logit(nearest.p_forward)
        if rivals := [good for good, peaks in self.calibration.items() if peaks[channel] >= level]:
            highest = max(rivals, key=lambda good: self.calibration[good][channel])
            reason += f", and {len(rivals)} held-out good image(s) score as much, {highest.path.name} the most"
        advice = "Draw its mask, or add more like it" if self.product.unlocated[sample] else "Add more like it"
        return f"{reason}. {advice}"


def _strongest(excess: np.ndarray) -> np.ndarray:
    return excess == excess.max()


def _to_excuse(excess: np.ndarray) -> np.ndarray:
    """Every patch that fails or nearly does, and the next few, which might in another picture of the part."""
    ranked = np.sort(excess, axis=None)[::-1]
    return excess > np.clip(ranked[min(NEXT_FEW, len(ranked) - 1)], -ROOM, -NEARLY)


def _past_excusing(answer: Inspection) -> str:
    """Why an image still fails once its patches are exceptions."""
    if answer.fault:
        return "a fault of the frame itself"
    if any(finding.found and finding.defect in differences.NAMES for finding in answer.findings):
        return "by the whole-part check, which makes no exceptions. Add more like it, or use --ignore on that place"
    return "by the trained segmenter or under your own threshold, which no exception changes"


def _listed(findings: Sequence[Finding]) -> str:
    return ", ".join(finding.fault or finding.defect for finding in findings if finding.found)
