"""One class for each frame check: the limits that it learns from examples, and how it holds a frame to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from .faults import Fault
from .frame_measures import FrameMeasures, Seams

MANY = 30  # This many examples are taken to show the whole range of a product's frames.
THUMBNAIL_SIDE = 32
SHARP = 0.22  # Focus is judged at the finest level of the pyramid at which the examples are this sharp.
WHITE = 1.2  # A frame with less `structure` than this is white noise.
TEXTURED = 3.0  # A product whose few examples all have more `structure` than this never looks like white noise.


@dataclass(frozen=True)
class SizeLimits:
    """The least height and width of the examples, and whether a frame may be expected to be about as large."""

    height: int
    width: int
    steady: bool | None  # None if any size will do, short of a thumbnail.

    @classmethod
    def of(cls, sizes: Sequence[tuple[int, int]]) -> "SizeLimits":
        heights, widths = zip(*sizes, strict=True)
        alike = all(min(sides) > 0.9 * max(sides) for sides in (heights, widths))
        # Some products' images are cut to the part, and vary. A few examples may not show that, but their sizes do.
        steady = len(sizes) >= MANY or (alike and (len(sizes) >= 4 or all(map(_is_standard, sizes))))
        return cls(height=min(heights), width=min(widths), steady=steady)

    def is_thumbnail(self, size: tuple[int, int]) -> bool:
        return min(size) < min(THUMBNAIL_SIDE, min(self.height, self.width) / 2)

    def is_crop(self, size: tuple[int, int]) -> bool:
        if self.steady is None or size == (self.width, self.height):  # A frame may come turned on its side.
            return False
        smaller, larger = sorted((size[0] / self.height, size[1] / self.width))
        if self.steady:
            return smaller < 0.85
        # One side that is exactly the examples' shows the same camera.
        return larger < 0.55 or (larger == 1 and smaller < 0.7)


@dataclass(frozen=True)
class FocusLimits:
    """A frame is out of focus when it has less `sharpness` than this, at one level of its pyramid.

    `detail` is the least that the examples have there. If they are `many`, far less than that is a fault by itself.
    With a `side`, frames are compared as if any larger one had been shrunk to that shorter side.
    """

    level: int
    sharpness: float
    detail: float
    side: int | None
    many: bool

    @classmethod
    def of(cls, examples: Sequence[FrameMeasures], side: int | None) -> "FocusLimits | None":
        """None for examples that are too small or too plain to show focus."""
        levels = min(len(example.detail) - _halvings(example, side) for example in examples) - 2
        for level in range(1, levels):
            measured = [(example, level + _halvings(example, side)) for example in examples]
            sharpness = [example.denoised_sharpness(own) for example, own in measured]
            detail = min(example.detail[own] for example, own in measured)
            if (usual := median(sharpness)) >= SHARP and detail > 0.2:
                # Blur brings all surfaces to much the same sharpness, so a very sharp one is allowed a longer fall.
                limit = min(0.55 * usual, 0.27 * math.sqrt(usual), 0.7 * min(sharpness))
                return cls(level=level, sharpness=limit, detail=detail, side=side, many=len(examples) >= MANY)
        return None

    def fault(self, frame: FrameMeasures) -> Fault | None:
        level = self.level + _halvings(frame, self.side)
        if level + 2 >= len(frame.detail):
            return None
        detail_left = frame.detail[level] / self.detail
        if detail_left < 0.6 and frame.denoised_sharpness(level) < self.sharpness:
            return Fault("defocused")
        if detail_left < 0.35 and self.many:
            return Fault("defocused")
        # A wide, soft defect lowers the sharpness too, though it takes no fine detail away.
        return Fault("defocused", certain=False) if frame.sharpness(level) < self.sharpness else None


@dataclass(frozen=True)
class NoiseLimits:
    """The most grain that the examples have, and whether the product is surely unlike white noise."""

    grain: float
    textured: bool
    shading: float = 0.0  # With many examples, a frame with less of this shows none of the product's shape.

    @classmethod
    def of(cls, examples: Sequence[FrameMeasures]) -> "NoiseLimits":
        # At coarser levels, a marked defect leaks past its mask.
        structure = min(example.structure(coarsest=2) for example in examples)
        return cls(
            grain=max(example.grain for example in examples),
            textured=structure > (1.5 * WHITE if len(examples) >= MANY else TEXTURED),
            shading=0.45 * min(example.shading for example in examples) if len(examples) >= MANY else 0.0,
        )

    def fault(self, frame: FrameMeasures) -> Fault | None:
        if self.textured and frame.grain > max(4 * self.grain, 130) and frame.structure() < TEXTURED:
            return Fault("noise")  # The part may still show through.
        if frame.structure() > WHITE:
            return Fault("empty") if frame.shading < self.shading else None
        # Some fine surfaces are all but white noise themselves.
        if not self.textured and frame.grain < max(1.05 * self.grain, 100):
            return None
        return Fault("noise" if frame.grain > 40 else "empty")


@dataclass(frozen=True)
class SeamLimits:
    """The `strength`, `repeats` and `filled` beyond which a frame is torn, and the `reach` that a seam must have."""

    strength: float
    reach: float
    repeats: float
    filled: float

    @classmethod
    def of(cls, examples: Sequence[Seams], least_strength: float, least_reach: float) -> "SeamLimits":
        strongest = max((example.strength for example in examples if example.reach >= least_reach), default=0.0)
        repeats = max(example.repeats for example in examples)
        return cls(
            strength=max(least_strength, 1.5 * strongest),
            reach=least_reach,
            repeats=0.03 if repeats < 0.01 else 1.0,  # Images without noise repeat rows in any number.
            filled=0.03 + 2 * max(example.filled for example in examples),
        )

    @classmethod
    def of_drawings(cls, examples: Sequence[Seams]) -> "SeamLimits":
        """A drawn or thresholded image has seams and repeats of its own, so only a wide filled band counts."""
        filled = 0.2 + max(example.filled for example in examples)
        return cls(strength=0.0, reach=2.0, repeats=1.0, filled=filled)  # No share can exceed 1.

    def fault(self, frame: Seams) -> Fault | None:
        if frame.repeats > self.repeats or frame.filled > self.filled:
            return Fault("torn")
        if frame.strength > self.strength and frame.reach >= self.reach:
            return Fault("torn", certain=frame.strength > 2 * self.strength and frame.reach > 0.65)
        return None


@dataclass(frozen=True)
class PartLimits:
    """For a part that stands clear on a plain background: its least contrast, and how much of a side it may cover."""

    contrast: float
    cut: float
    pixels: int  # In a frame with more than this, the part may be too small a share to measure.

    @classmethod
    def of(cls, examples: Sequence[FrameMeasures]) -> "PartLimits | None":
        """None for a surface that fills the frame."""
        outlines = [example.outline for example in examples]
        if median(each.stands_clear for each in outlines) < 1:
            return None
        return cls(
            contrast=0.3 * min(each.contrast for each in outlines),
            cut=0.08 + max(each.cut_by_drift for each in outlines),
            pixels=2 * max(math.prod(example.size) for example in examples),
        )


def _is_standard(size: tuple[int, int]) -> bool:
    """Whether a camera or a person chose this size. An image that was cut to its part seldom has such a size."""
    height, width = size
    square = height == width and height % 4 == 0
    sensor = height % 8 == width % 8 == 0 and max(size) % 16 == 0
    round_numbers = height % 10 == width % 10 == 0
    return square or sensor or round_numbers


def _halvings(frame: FrameMeasures, side: int | None) -> int:
    """How many levels of its pyramid bring a frame to about `side`, or somewhat more."""
    return max(0, math.floor(math.log2(1.2 * min(frame.size) / side)) - frame.halvings) if side else 0
