"""Learn a product's whole-part check from its good images: whether it has a fixed shape, and the limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...core.imaging import images
from ...core.inspection import differences, in_place, poses
from ...core.inspection.encoding import EncodedImage
from ...core.inspection.reverse_look import Matches, ReverseLook
from ...core.inspection.settings import Controls
from ...core.inspection.whole_part import WholePart
from ...core.progress import track
from ...core.runtime.graphs import Run
from ...dataset.samples import Sample
from ..common.product import Product
from ..common.torch_runner import TorchRunner
from . import landmarks
from .landmarks import Landmarks

LEAST_PARTS = 3
MOST_IMAGES = 120
LONGEST_SIDE = 1024  # Of a template.
LEAST_FITTING = 0.9  # The share of good images that must fit some pose, or the shape is not fixed.
DRIFTED_COPIES = 8  # Each costs an encoding.
LEAST_LACKING = 0.15  # The reverse look's lowest limit.
BACKSTOP_ROOM = 1.3  # Where the part aligns, the reverse look is only a backstop, and its limit is this much wider.
BUDGET_SHARE = 0.6  # Of the allowed false rejects, for good images that are set aside.
FAR_OUT = 1.5  # An image this far over the others' limits counts as a false reject, and may be set aside.


@dataclass
class LearnedWholePart:
    """`rejected` are the good images that would fail if they were new, and `set_aside` those that still do."""

    shape: str  # "fixed", "varying", "none" or "too few good parts".
    settings: WholePart | None = None
    graph: Landmarks | None = None
    images: int = 0
    rejected: set[Sample] = field(default_factory=set)
    set_aside: set[Sample] = field(default_factory=set)

    @property
    def yield_(self) -> float:
        """The share of new good parts that this check is expected to pass."""
        return 1 - len(self.rejected) / max(1, self.images)

    def with_thresholds(self, thresholds: dict[str, float]) -> WholePart | None:
        return self.settings and replace(self.settings, thresholds=thresholds)

    def describe(self) -> dict[str, object]:
        return {
            "shape": self.shape,
            "poses": len(self.settings.poses) if self.settings else 0,
            "reverse_look": self.graph is not None,
            "good_images": self.images,
            "held_out_rejects": sorted(str(sample.path) for sample in self.rejected),
            "set_aside": sorted(str(sample.path) for sample in self.set_aside),
        }


class WholePartLearner:
    """Each limit is set on scores that an image gets without its own part, so all the good images can take part."""

    def __init__(self, product: Product, run: Run, controls: Controls, yield_: float) -> None:
        self.product, self.run, self.controls, self.yield_ = product, run, controls, yield_
        self.good = poses.spread_over([sample for sample in product.samples if not sample.defects], MOST_IMAGES)
        self.parts = np.unique([product.parts[sample] for sample in self.good], return_inverse=True)[1]
        self.learned = LearnedWholePart("too few good parts", images=len(self.good))

    def learn(self) -> LearnedWholePart:
        learned = self.learned
        if len(set(self.parts.tolist())) < LEAST_PARTS:
            return learned
        scale = min(1.0, LONGEST_SIDE / max(max(images.size(sample.path)) for sample in self.good))
        fitted = self._learn_poses(scale)
        reverse = self._learn_reverse(room=BACKSTOP_ROOM if fitted else 1.0)
        learned.shape = "fixed" if fitted else "varying" if reverse else "none"
        if fitted or reverse:
            learned.settings = WholePart(
                thresholds=dict.fromkeys(differences.NAMES, differences.THRESHOLD),
                scale=scale,
                poses=[pose.to_json() for pose in fitted],
                reverse=reverse,
            )
        return learned

    def _learn_poses(self, scale: float) -> list[in_place.Pose]:
        good = []
        for sample, part in zip(track(self.good, "Aligning"), self.parts, strict=True):
            rgb = self.product.rgb(sample)
            ignored = in_place.scaled_mask(self.controls.ignored((rgb.shape[0], rgb.shape[1])), scale)
            good.append(poses.Good(in_place.scaled(rgb, scale), int(part), ignored))
        found = poses.learn_poses(good, least_members=LEAST_PARTS)
        strays = set(range(len(good))).difference(*(pose.members for pose in found))
        if len(strays) > min(1 - LEAST_FITTING, 1 - self.yield_) * len(good):
            return []
        self.learned.rejected.update(self.good[index] for index in strays)
        self.learned.set_aside.update(self.good[index] for index in strays)
        return [
            in_place.Pose(pose.template, self._limits(pose.members, pose.peaks, poses.least_limits(pose.template)))
            for pose in found
        ]

    def _learn_reverse(self, room: float) -> ReverseLook | None:
        shown = poses.spread_over(np.unique(self.parts, return_index=True)[1].tolist(), landmarks.MOST_PARTS)
        span, cells = 0, []
        for index in track(shown, "Finding landmarks"):
            encoded = self.product.encoded(self.run, self.good[index])
            span = span or landmarks.choose_span(encoded.patches)
            cells.append(landmarks.Cells.of(encoded, span, self.controls.ignored(encoded.grid.size)))
        if not (chosen := landmarks.choose(cells, span)):
            return None
        self.learned.graph, places = chosen
        run = _with_landmarks(self.run, self.learned.graph)
        drifting = poses.spread_over(range(len(self.good)), DRIFTED_COPIES)
        peaks = []
        for index, sample in enumerate(track(self.good, "Looking back")):
            rgb = self.product.rgb(sample)
            pictures = [rgb, poses.drifted(rgb, drifting.index(index))] if index in drifting else [rgb]
            others = self.parts[shown] != self.parts[index]
            matches = [Matches.of(EncodedImage.encode(run, each, self.product.scale)) for each in pictures]
            peaks.append([max(each.lacking[others].min() for each in matches)])
        (limit,) = self._limits(range(len(self.good)), np.array(peaks), np.array([LEAST_LACKING]), room)
        return ReverseLook(limit=float(limit), span=span, places=places.tolist())

    def _limits(self, members: Sequence[int], peaks: np.ndarray, least: np.ndarray, room: float = 1.0) -> np.ndarray:
        """The limits from these images' `peaks` [images, channels], and a note of which images they cost.

        One odd image among the good ones would blind a channel. So a few that lie far out are set aside, as far as
        the yield allows.
        """
        indices = np.array(members)
        parts = self.parts[indices]

        def limits(among: np.ndarray) -> np.ndarray:
            margin = room * poses.margin(len(set(parts[among].tolist())))
            return np.maximum(least, margin * peaks[among].max(axis=0, initial=0))

        def overshoots(among: np.ndarray) -> np.ndarray:
            """[images, channels]: each peak over the limit that the other parts would set."""
            return np.array([peak / limits(among & (parts != part)) for peak, part in zip(peaks, parts, strict=True)])

        kept = np.ones(len(members), bool)
        allowed = math.floor(BUDGET_SHARE * (1 - self.yield_) * len(self.good) + 0.4)
        for _ in range(allowed - len(self.learned.set_aside)):
            scores = np.where(kept, overshoots(kept).max(axis=1), 0)
            if scores.max() >= FAR_OUT:
                kept[scores.argmax()] = False
        over = overshoots(kept)
        far_out = over.max(axis=1) >= FAR_OUT
        self.learned.rejected.update(self.good[index] for index in indices[far_out | ~kept])
        self.learned.set_aside.update(self.good[index] for index in indices[~kept])
        # A channel in which a good image oversteps the others' limit has a long tail, and gets that much more room.
        return limits(kept) * over[kept & ~far_out].max(axis=0, initial=1)


def _with_landmarks(run: Run, graph: Landmarks) -> Run:
    own = TorchRunner({"landmarks": graph.graph()}, "cpu")
    return lambda name, inputs: (own if name == "landmarks" else run)(name, inputs)
