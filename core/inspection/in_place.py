"""The in-place comparison: a query passes if it fits the template of some pose, at some placement."""

import base64
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ..imaging import images
from ..imaging.alignment import Freedom
from .appearance import Aligned, Appearance
from .template import CHANNELS, COLOUR_CHANNELS, SIZES, Channel, Template

MOST_PLACEMENTS = 4  # For each pose. Only a query that fails at the first pays for the others.
ALIKE = 0.05  # Placements whose correlations are this close fit equally well.
BLOCK = 40  # Pixels.
ADAPTIVE_MARGIN = 3.5


@dataclass(frozen=True)
class Pose:
    """A template, and the limit of each of its channels."""

    template: Template
    limits: np.ndarray
    adaptive: bool = False  # With one good part, only the query itself can show how much good parts vary.

    def to_json(self) -> dict[str, Any]:
        template, appearance = self.template, self.template.appearance
        pictures = {
            "picture": appearance.picture,
            "low": template.low.transpose(1, 2, 0),
            "high": template.high.transpose(1, 2, 0),
            "outline": template.outline[..., None],
        }
        stored = {name: base64.b64encode(images.encode(pixels)).decode() for name, pixels in pictures.items()}
        numbers = {"axes": appearance.axes.tolist(), "limits": self.limits.tolist()}
        return stored | numbers | {"freedom": asdict(appearance.freedom)}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Pose":
        def planes(name: str) -> np.ndarray:
            return images.load(base64.b64decode(document[name])).transpose(2, 0, 1).copy()

        picture = images.load(base64.b64decode(document["picture"]))
        appearance = Appearance(picture, np.array(document["axes"]), Freedom(**document["freedom"]))
        template = Template(appearance, low=planes("low"), high=planes("high"), outline=planes("outline")[0])
        return cls(template, np.array(document["limits"]))


@dataclass(frozen=True)
class Comparison:
    """A query against one pose, at one placement."""

    pose: Pose
    aligned: Aligned
    channels: Sequence[Channel]

    @classmethod
    def of(cls, pose: Pose, aligned: Aligned) -> "Comparison":
        return cls(pose, aligned, pose.template.channels(aligned, faintest=pose.limits[:COLOUR_CHANNELS].min() / 2))

    @property
    def peaks(self) -> np.ndarray:
        return np.array([channel.peak for channel in self.channels])

    @cached_property
    def limits(self) -> np.ndarray:
        if not self.pose.adaptive:
            return self.pose.limits
        # A large region that differs by over half of the part's contrast is never taken for ordinary variation.
        contrast = self.pose.template.appearance.contrast
        ceilings = np.full(CHANNELS, np.inf)
        ceilings[:COLOUR_CHANNELS] = np.tile(np.where(np.array(SIZES) >= 12, 0.5 * contrast, np.inf), 6)
        limits = self.pose.limits.copy()
        for index, channel in enumerate(self.channels):
            if channel.map and channel.peak >= limits[index]:
                usual = _usual_peak(
                    channel.map(), self.pose.template.outline, share=0.8 if index < COLOUR_CHANNELS else 0.93
                )
                limits[index] = max(limits[index], min(ceilings[index], ADAPTIVE_MARGIN * usual))
        return limits

    @property
    def score(self) -> float:
        """The worst channel, as a multiple of its limit."""
        return float((self.peaks / self.limits).max())

    def differing(self, least_score: float) -> np.ndarray:
        """bool [H, W] in the template's frame: whatever scores at least this."""
        mask = np.zeros(self.aligned.seen.shape, bool)
        for channel, level in zip(self.channels, least_score * self.limits, strict=True):
            if channel.peak >= level:
                mask |= channel.draw(level)
        return mask & self.aligned.watched


def compare(poses: Sequence[Pose], rgb: np.ndarray, ignored: np.ndarray | None = None, level: float = 1) -> Comparison:
    """The first comparison that scores under `level`, or else the best one. `rgb` is at the templates' scale."""
    each_pose = [zip(itertools.repeat(pose), pose.template.appearance.aligner.placements(rgb)) for pose in poses]
    best = None
    for turn in itertools.islice(itertools.zip_longest(*each_pose), MOST_PLACEMENTS):
        for pose, placement in sorted(filter(None, turn), key=lambda pair: -pair[1].correlation):
            comparison = Comparison.of(pose, pose.template.appearance.align(rgb, placement, ignored))
            if comparison.score < level:
                return comparison
            if best is None or _explains_better(comparison, best):
                best = comparison
    assert best
    return best


def _explains_better(new: Comparison, old: Comparison) -> bool:
    """A lower score alone is not enough, since a wrong placement can put the fault out of view."""
    gain = new.aligned.placement.correlation - old.aligned.placement.correlation
    return gain > ALIKE or (gain > -ALIKE and new.score < 0.8 * old.score)


def _usual_peak(values: np.ndarray, outline: np.ndarray, share: float) -> float:
    """The peak that this share of the blocks stay under, of those blocks in which a good part has an edge."""

    def block_peaks(plane: np.ndarray) -> np.ndarray:
        rows, columns = (np.arange(0, side, BLOCK) for side in plane.shape)
        return np.maximum.reduceat(np.maximum.reduceat(plane, rows, axis=0), columns, axis=1)

    peaks = block_peaks(values)[block_peaks(outline) > 0]
    return float(np.quantile(peaks, share)) if len(peaks) >= 10 else 0.0


def scaled(pixels: np.ndarray, scale: float) -> np.ndarray:
    """A uint8 picture at the templates' scale."""
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    return pixels if scale == 1 else cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def scaled_mask(mask: np.ndarray | None, scale: float) -> np.ndarray | None:
    return None if mask is None else scaled(mask.view(np.uint8) * np.uint8(255), scale) > 0
