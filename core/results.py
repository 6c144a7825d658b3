"""What looktwice answers."""

from dataclasses import dataclass, field

import numpy as np

GENERAL, TRAINED = "general", "trained"  # The segmenters.


@dataclass(frozen=True)
class Classification:
    """A classifier's answer for one image. `label` is the class, or None for an unknown part.

    Attributes:
        model: The model that answered.
        release: Which export of that model answered.
        known: Whether the image shows a known class: `score` reached `threshold`, and the frame has no fault.
        best_class: The most likely known class, also when the image is unknown.
        preliminary_class: The most likely class after the first pass alone.
        score: Higher the more surely the image is of a known class. It is not a probability.
        threshold: The least score of a known image.
        plain_score: The score after the first pass alone. None from a server whose release does not report it.
        passes: 1 if the first pass was sure, and otherwise 2.
        prompted: The picture that the second pass saw, uint8 RGB [S, S, 3]. None unless `both_passes` was asked for.
        fault: What is wrong with the frame itself, such as "black", or None.
    """

    model: str
    release: str
    known: bool
    best_class: str
    preliminary_class: str
    score: float
    threshold: float
    plain_score: float | None = None
    passes: int = 2
    prompted: np.ndarray | None = field(default=None, compare=False, repr=False)
    fault: str | None = None

    @property
    def label(self) -> str | None:
        """The class, or None if the image is unknown."""
        return self.best_class if self.known else None


@dataclass(frozen=True)
class Region:
    """One connected part of a defect's mask.

    Attributes:
        box: x, y, width and height, in the upright image's pixels.
        area: How many pixels are marked.
        touches_edge: Whether it reaches the frame's border, so that more of it may lie outside.
    """

    box: tuple[int, int, int, int]
    area: int
    touches_edge: bool


@dataclass(frozen=True)
class Finding:
    """The answer for one defect in one image.

    Attributes:
        defect: Its name. "unknown" is anything that an enrolled product has never shown.
        found: Whether the image has it.
        confidence: From 0 to 1. If the reverse pass was skipped, the most that it could have been.
        threshold: The least confidence that counts as found.
        p_forward: How surely the image holds something like the defect.
        p_reverse: How surely that find, used as an example, points back at the support. None if it was not tried.
        cycle_iou: The overlap of what it points back at with the support's own mask. None likewise.
        regions: The mask's connected parts, largest first. Empty unless the defect was found.
        mask: bool [H, W], at the upright image's size. None unless the defect was found or `all_masks` asked for it.
        segmenter: "general" or "trained", whichever gave this answer.
        restored: What the reverse pass drew on the first support, as a bool mask. None without `both_passes`.
        fault: What is wrong with the frame itself, or None. With a fault, `confidence` is not a score.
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
    fault: str | None = None


@dataclass(frozen=True)
class Inspection:
    """An inspector's answer for one image. `verdict` is "pass" or "fail".

    Attributes:
        model: The model that answered.
        release: Which export of that model answered.
        findings: One for each defect that was looked for, found or not, and then whatever the whole-part check found.
    """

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
    """Takes the place of an answer in a stream, for an image that got none. Such a part has not passed.

    Attributes:
        error: Why, in words that are fit to show to an operator.
    """

    error: str
