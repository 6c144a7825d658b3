"""What looktwice answers."""

from dataclasses import dataclass, field

import numpy as np

GENERAL, TRAINED = "general", "trained"  # The segmenters.


@dataclass(frozen=True)
class Classification:
    """`score` is higher the more surely the image is of a known class.

    `prompted` is the RGB picture that the second pass saw. It comes only when both passes are asked for.
    """

    model: str
    release: str
    known: bool
    best_class: str
    preliminary_class: str
    score: float
    threshold: float
    plain_score: float | None = None  # From the first pass alone.
    passes: int = 2
    prompted: np.ndarray | None = field(default=None, compare=False, repr=False)
    fault: str | None = None  # What is wrong with the frame itself. Such an image is never known.

    @property
    def label(self) -> str | None:
        return self.best_class if self.known else None


@dataclass(frozen=True)
class Region:
    """One connected part of a mask. `box` is x, y, width and height in the upright query's pixels."""

    box: tuple[int, int, int, int]
    area: int
    touches_edge: bool


@dataclass(frozen=True)
class Finding:
    """The answer for one defect. `mask` is bool [H, W], and None unless the defect was found or `all_masks` asked.

    `restored` is what the reverse pass drew on the first support. It comes only when both passes are asked for.
    """

    defect: str
    found: bool
    confidence: float
    threshold: float
    p_forward: float
    p_reverse: float | None = None
    cycle_iou: float | None = None
    regions: tuple[Region, ...] = ()
    mask: np.ndarray | None = field(default=None, compare=False, repr=False)
    segmenter: str = GENERAL
    restored: np.ndarray | None = field(default=None, compare=False, repr=False)
    fault: str | None = None  # What is wrong with the frame itself. `confidence` is then no score.


@dataclass(frozen=True)
class Inspection:
    model: str
    release: str
    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> str:
        """Either "pass" or "fail". A part passes only if something was looked for, and nothing found."""
        clear = self.findings and not any(finding.found or finding.fault for finding in self.findings)
        return "pass" if clear else "fail"

    @property
    def fault(self) -> str | None:
        """What is wrong with the frame itself, if that is why it fails."""
        return next((finding.fault for finding in self.findings if finding.fault), None)


@dataclass(frozen=True)
class Failure:
    """Stands in a stream of answers for an input that got none."""

    error: str
