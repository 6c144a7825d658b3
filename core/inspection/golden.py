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
        all_fit = sum(len(pose.members) for pose in learned) == len(good)
        if marked and not all_fit:
            return None
        found = [
            Pose(
                pose.template,
                poses.limits_for(pose.template, pose.peaks, len(pose.members)),
                adaptive=len(pose.members) == 1,
            )
            for pose in learned
        ]
        lined_up = False
        for rgb, mask in marked if found else ():
            # Apart from its defect, a support is one more good part, and shows how much they vary.
            around = cv2.dilate(mask.view(np.uint8), np.ones((31, 31), np.uint8)) > 0
            comparison = in_place.compare(found, in_place.scaled(rgb, scale), in_place.scaled_mask(around, scale))
            if comparison.aligned.placement.correlation >= poses.SAME_POSE:
                lined_up = True
                limits = np.maximum(
                    comparison.pose.limits,
                    poses.limits_for(comparison.pose.template, comparison.peaks[None], len(good) + 1),
                )
                found = [replace(pose, limits=limits) if pose is comparison.pose else pose for pose in found]
        if not found:
            raise InputError("a golden sample must show some edges to align by, and these are plain: add a support")
        return cls(found, scale, alone=not marked, fixed_shape=lined_up)

    @property
    def nbytes(self) -> int:
        return sum(5 * pose.template.low.nbytes for pose in self.poses)

    def look(self, rgb: np.ndarray, threshold: float | None, explained: Sequence[np.ndarray]) -> list[Finding]:
        """Alone, a finding for each kind of difference. Beside supports, only those that were found."""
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
