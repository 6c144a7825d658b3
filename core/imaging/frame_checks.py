"""Notice a frame that cannot be judged, by comparing its pixels with those of a product's examples.

    reference = FrameReference.of([FrameMeasures.of(rgb) for rgb in examples])
    fault = reference.fault(FrameMeasures.of(frame))

One example is enough. Every limit lies beyond the most extreme example.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from .faults import EXPOSURE_FAULTS, Fault
from .frame_limits import THUMBNAIL_SIDE, FocusLimits, NoiseLimits, PartLimits, SeamLimits, SizeLimits
from .frame_measures import Exposure, FrameMeasures

CRISP = 0.7  # With edges crisper than this, a part's straight edge can look like a seam.
ROW_SEAM = 0.5  # The least `strength` of a seam between rows ...
COLUMN_SEAM = 1.5  # ... and between columns, where frames seldom tear.
MOST_JURORS = 20  # The other examples that each example is compared with.


@dataclass(frozen=True)
class FrameReference:
    """What a product's frames look like. A check whose limits are None is not made."""

    exposure: Exposure  # The highest shadows, and the lowest highlights and contrast.
    size: SizeLimits | None = None
    noise: NoiseLimits | None = None
    focus: FocusLimits | None = None
    rows: SeamLimits | None = None
    columns: SeamLimits | None = None
    part: PartLimits | None = None
    input_side: int | None = None  # For a model that resizes every frame to a square of this side.

    @classmethod
    def of(cls, examples: Sequence[FrameMeasures], input_side: int | None = None) -> "FrameReference":
        rows, columns = [example.rows for example in examples], [example.columns for example in examples]
        crisp = median(example.edges.crispness for example in examples) > CRISP
        if crisp and median(example.edges.stillness for example in examples) > 0.3:
            row_limits, column_limits = SeamLimits.of_drawings(rows), SeamLimits.of_drawings(columns)
        else:
            row_limits = SeamLimits.of(rows, ROW_SEAM, least_reach=0.9 if crisp else 0.3)
            column_limits = replace(SeamLimits.of(columns, COLUMN_SEAM, least_reach=0.9), repeats=1.0)
        # A blur that resizing would hide does no harm.
        useful_side = input_side and min(2 * input_side, max(min(example.size) for example in examples))
        return replace(
            cls.of_photographs(examples),
            size=SizeLimits.of([example.size for example in examples]),
            noise=NoiseLimits.of(examples),
            focus=FocusLimits.of(examples, useful_side),
            rows=row_limits,
            columns=column_limits,
            part=PartLimits.of(examples),
            input_side=input_side,
        )

    @classmethod
    def of_photographs(cls, examples: Sequence[FrameMeasures]) -> "FrameReference":
        """For pictures from many cameras, which may have any size, focus and composition."""
        side = min(THUMBNAIL_SIDE, *(min(example.size) for example in examples))
        return cls(
            exposure=Exposure(
                shadows=max(example.exposure.shadows for example in examples),
                highlights=min(example.exposure.highlights for example in examples),
                contrast=min(example.exposure.contrast for example in examples),
            ),
            size=SizeLimits(height=side, width=side, steady=None),
            noise=replace(NoiseLimits.of(examples), shading=0.0),
        )

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "FrameReference":
        kinds = {
            "exposure": Exposure,
            "size": SizeLimits,
            "noise": NoiseLimits,
            "focus": FocusLimits,
            "rows": SeamLimits,
            "columns": SeamLimits,
            "part": PartLimits,
        }
        limits = {name: kind(**document[name]) for name, kind in kinds.items() if document.get(name)}
        return cls(**{**document, **limits})

    def fault(self, frame: FrameMeasures) -> Fault | None:
        """What is wrong with a frame. A certain fault goes before one that is not."""
        if self.size and self.size.is_thumbnail(frame.size):
            return Fault("too small")
        if name := _exposure_fault(frame.exposure, self.exposure):
            return Fault(name)
        if self.noise and (noise := self.noise.fault(frame)):
            return noise
        if self.size and self.size.is_crop(frame.size) and not self._is_shrunk(frame):
            return Fault("cropped")
        part = self.part_limits(frame.size)
        if part and frame.outline.contrast < part.contrast:
            return Fault("empty")
        seams = (self.rows and self.rows.fault(frame.rows), self.columns and self.columns.fault(frame.columns))
        tears = sorted(filter(None, seams), key=lambda tear: not tear.certain)
        if tears and tears[0].certain:
            return tears[0]
        if self.focus and (blur := self.focus.fault(frame)):
            return blur
        if part and frame.outline.cut > part.cut:
            return Fault("cropped", certain=False)
        return tears[0] if tears else None

    def part_limits(self, size: tuple[int, int]) -> PartLimits | None:
        """An inspection's examples may have been cut out of a far larger frame, of which they then say little."""
        return self.part if self.part and (self.input_side or math.prod(size) <= self.part.pixels) else None

    def _is_shrunk(self, frame: FrameMeasures) -> bool:
        """Whether a small frame seems to be a whole one at a lower resolution, which only a classifier can use."""
        if self.input_side is None:
            return False
        return frame.size == (self.input_side, self.input_side) or bool(self.part and frame.outline.stands_clear)


def find_outliers(examples: Sequence[FrameMeasures]) -> list[Fault | None]:
    """For each example, the certain fault that it has next to most of the others, each taken alone."""
    jurors = range(0, len(examples), math.ceil(len(examples) / MOST_JURORS))
    references = {index: FrameReference.of([examples[index]]) for index in jurors}
    outliers = []
    for index, example in enumerate(examples):
        votes = [reference.fault(example) for juror, reference in references.items() if juror != index]
        against = Counter(fault for fault in votes if fault and fault.certain)
        commonest = max(against, key=against.__getitem__, default=None)
        # A product may well have a smaller or a softer variant, but none that is black.
        majority = 0.5 if commonest and commonest.name in EXPOSURE_FAULTS else 0.8
        outliers.append(commonest if against.total() > majority * len(votes) else None)
    return outliers


def _exposure_fault(frame: Exposure, examples: Exposure) -> str | None:
    if frame.highlights < 0.12 * examples.highlights:
        return "black"
    if frame.shadows >= 250 > examples.shadows + 10:
        return "saturated"
    if frame.contrast < min(4.0, 0.1 * examples.contrast - 1):
        return "blank"
    return None
