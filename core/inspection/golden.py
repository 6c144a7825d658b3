"""Golden samples: compare a query in place with a request's good images, with no training and no network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..errors import InputError
from ..results import Finding
from . import differences, in_place, poses
from .in_place import Pose

LONGEST_SIDE = 4096
MOST_PIXELS = 64_000_000  # Of all the good images together, as they are compared.
LINED_UP = 0.3  # With less correlation, a comparison would mark the whole frame and say nothing.
SURELY_LINED_UP = 0.85
LARGER = 1.15


@dataclass(frozen=True)
class GoldenSamples:
    """Beside supports, good images need not show a fixed shape. They are compared only where they seem to."""

    poses: Sequence[Pose]
    scale: float
    alone: bool  # The request has no supports, so this comparison is all that it gets.
    fixed_shape: bool  # The examples line up with each other, so every query must.

    @classmethod
    def of(cls, good: Sequence[np.ndarray], marked: Sequence[tuple[np.ndarray, np.ndarray]]) -> "GoldenSamples | None":
        """From RGB good images, and supports with their masks. None if there is nothing to compare with."""
        pixels = sum(rgb.shape[0] * rgb.shape[1] for rgb in good)
        scale = min(1.0, LONGEST_SIDE / max(max(rgb.shape) for rgb in good), (MOST_PIXELS / pixels) ** 0.5)
        examples = [poses.Good(in_place.scaled(rgb, scale), part) for part, rgb in enumerate(good)]
        learned = poses.learn_poses(examples, least_members=min(2, len(good)) if marked else 1)
        if marked and sum(len(pose.members) for pose in learned) < len(good):
            return None
        if not learned:
            raise InputError("a golden sample must show some edges to align by, and these are plain: add a support")
        samples = cls([_with_limits(pose) for pose in learned], scale, alone=not marked, fixed_shape=False)
        for rgb, mask in marked:
            samples = samples._allowing_for(rgb, mask, parts=len(good) + 1)
        return samples

    def _allowing_for(self, support: np.ndarray, mask: np.ndarray, parts: int) -> "GoldenSamples":
        """Apart from its defect, a support is one more good part, and shows how much they vary."""
        if self._is_larger(support):
            return self
        defect = cv2.dilate(in_place.scaled(mask.view(np.uint8) * np.uint8(255), self.scale), np.ones((31, 31))) > 0
        comparison = in_place.compare(self.poses, in_place.scaled(support, self.scale), ignored=defect)
        if comparison.aligned.placement.correlation < poses.SAME_POSE:
            return self
        nearest = comparison.pose
        limits = np.maximum(nearest.limits, poses.limits_for(nearest.template, comparison.peaks[None], parts))
        widened = [replace(pose, limits=limits) if pose is nearest else pose for pose in self.poses]
        return replace(self, poses=widened, fixed_shape=True)

    def _is_larger(self, rgb: np.ndarray) -> bool:
        """Whether much of an image would lie outside every sample, and so go uncompared."""
        sides = np.sort(rgb.shape[:2]) * self.scale
        return all((sides > LARGER * np.sort(pose.template.outline.shape)).any() for pose in self.poses)

    @property
    def nbytes(self) -> int:
        return sum(5 * pose.template.low.nbytes for pose in self.poses)

    def look(self, rgb: np.ndarray, threshold: float | None, explained: Sequence[np.ndarray]) -> list[Finding]:
        """Alone, a finding for each kind of difference. Beside supports, only those that were found."""
        if self._is_larger(rgb):
            if self.alone:
                raise InputError("the frame is much larger than the golden samples, which must show all that it does")
            return []
        least = differences.THRESHOLD if threshold is None else threshold
        if not self.alone:  # The threshold was chosen for the supports' defects, so it can only relax this check.
            least = max(least, differences.THRESHOLD)
        thresholds = dict.fromkeys(differences.NAMES, least)
        level = differences.least_score(thresholds)
        small = in_place.scaled(rgb, self.scale)
        comparison = in_place.compare(self.poses, small, level=level)
        correlation = comparison.aligned.placement.correlation
        if self.alone and correlation < LINED_UP:
            raise InputError(
                "the frame lines up with no golden sample. It shows another part, another pose or no part; or the "
                "product has no fixed shape, and needs a support or enrolment"
            )
        if not (self.alone or self.fixed_shape or correlation >= SURELY_LINED_UP):
            return []
        found = []
        if comparison.score >= level:
            found = differences.named(comparison, level, small.shape, (rgb.shape[0], rgb.shape[1]))
        answers = differences.findings(found, comparison.score, thresholds, explained)
        return [finding for finding in answers if self.alone or finding.found]


def _with_limits(learned: poses.LearnedPose) -> Pose:
    parts = len(learned.members)
    return Pose(learned.template, poses.limits_for(learned.template, learned.peaks, parts), adaptive=parts == 1)
