"""New thresholds for a release, from images that should pass, and what they would cost in known defects."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from ..core.classifier import ClassifierSettings
from ..core.errors import InputError
from ..core.store.manifest import Manifest
from ..core.store.repository import Settings, read_settings
from . import calibration, recalibration

ROUNDING = 1e-4  # So that an image which scores exactly the new threshold passes.
LARGE_RISE = 1.0  # As a logit.
MOST_NAMED = 5


class KnownDefect(TypedDict):
    """An image that must not pass, and its scores by the names of `recalibration.thresholds`."""

    image: str
    defects: list[str]
    scores: dict[str, float]


@dataclass(frozen=True)
class GoodImage:
    """An image that should pass. It passes once the thresholds are shifted by more than its `margin`."""

    image: str
    part: str
    margin: float
    fault: str | None = None
    fails_whole_part: bool = False  # That check has limits of its own, which no shift moves.


@dataclass(frozen=True)
class Evidence:
    """What an evaluation found out about a release's thresholds."""

    kind: str  # What this model's good images are called: "good", "known" or "negative".
    good: Sequence[GoodImage]
    defects: Sequence[KnownDefect]
    shift: Callable[[Any, float], Settings]  # One of the functions of `recalibration`.


@dataclass(frozen=True)
class Proposal:
    """New settings that are not yet served."""

    settings: Settings
    explanation: Sequence[str]  # Lines for the user, with the old and new thresholds.
    objection: str | None  # Why it must not be served unless the user confirms it.
    record: dict[str, Any]  # For the new release's manifest.


@dataclass(frozen=True)
class Level:
    """The margin that good images stay under, the images that it comes from, and lines that say so."""

    margin: float
    images: Sequence[GoodImage]
    parts: int
    share: float  # What it passes. This is less than was asked for when other checks reject too many.
    explanation: Sequence[str]


def propose(release: Manifest, evidence: Evidence, share: float) -> Proposal:
    """The thresholds that pass `share` of new parts like the good images of `evidence`."""
    level = _find_level(evidence, share)
    shift = level.margin + ROUNDING
    old = read_settings(release)
    new = evidence.shift(old, shift)
    before, after = recalibration.thresholds(old), recalibration.thresholds(new)
    changed = [name for name in before if before[name] != after[name]]

    training = release.get("training", {})
    remembered = _without_repeats([*release.get("calibration", {}).get("known_defects", ()), *evidence.defects])
    known = [each for each in (*training.get("held_out_defects", ()), *remembered) if each["scores"].keys() & changed]
    is_classifier = isinstance(old, ClassifierSettings)
    caught = [defect for defect in known if _is_caught(defect, before, is_classifier)]
    lost = [defect for defect in caught if not _is_caught(defect, after, is_classifier)]
    what = "unknown images" if is_classifier else "defects"

    explanation = [
        *level.explanation,
        *(f"  {name}: threshold {before[name]:.6g} -> {after[name]:.6g}" for name in changed),
    ]
    if newly_passed := [image for image in level.images if 0 <= image.margin < shift]:
        explanation.append(f"Of these images, {len(newly_passed)} that fail now would pass: {_worst(newly_passed)}")
    if caught:
        explanation.append(f"Of the {len(caught)} {what} known to be caught, {len(caught) - len(lost)} would still be.")
    elif shift > 0:
        explanation.append(f"No {what} are known to be caught, so what this lets through was not measured.")

    objections = []
    if lost:
        objections.append(
            f"the new thresholds would pass {len(lost)} of the {len(caught)} {what} that this release is known to "
            f"catch: {_by_class(lost)}"
        )
    # Real good parts have a long tail, so a small rise that known defects can judge is left to them.
    if (shift > LARGE_RISE or not caught) and (strays := _strays(level.images, level.margin)):
        objections.append(
            f"the new thresholds rest on images that score far from the other {evidence.kind} ones, "
            f"and may be mislabelled: {_worst(strays)}"
        )
    if shift > 0 and not known and training.get("marked_images", {}).keys() & changed:
        objections.append(
            "this release does not hold the scores of the defects that it learned, so the higher thresholds "
            "cannot be checked against them: add defective images, or enroll again"
        )
    record = {
        "requested_share": share,
        "share": level.share,
        "images": len(level.images),
        "parts": level.parts,
        "thresholds": {name: {"old": before[name], "new": after[name]} for name in changed},
        "lost_defects": len(lost),
        "known_defects": remembered,
    }
    return Proposal(settings=new, explanation=explanation, objection="; and ".join(objections) or None, record=record)


def _find_level(evidence: Evidence, share: float) -> Level:
    lines = [f"Left out {image.image}, a frame fault: {image.fault}" for image in evidence.good if image.fault]
    sound = [image for image in evidence.good if not image.fault]
    used = [image for image in sound if not image.fails_whole_part]
    parts = len({image.part for image in used})
    if parts < (needed := max(2, calibration.least_count(share))):
        rejected = len(evidence.good) - len(used)
        raise InputError(
            f"a threshold for {share:.1%} takes {needed} {evidence.kind} images of different parts, not {parts}"
            + (f", without the {rejected} that no threshold would pass" if rejected else "")
            + ": add more"
        )
    # What the whole-part check rejects counts against the share, so more of the other images must pass.
    passable = len(used) / len(sound)
    margins = np.array([image.margin for image in used])
    margin, supported = calibration.upper_threshold_by_part(
        margins, np.array([image.part for image in used]), share / passable
    )
    if passable < 1:
        differing = _first([image.image for image in sound if image.fails_whole_part])
        lines.append(f"The whole-part check fails {len(sound) - len(used)}, whatever these thresholds are: {differing}")
    reached = supported * passable
    short = f", not the {share:.1%} asked for" if reached < share - 1e-6 else ""
    lines.append(f"To pass {reached:.1%}{short}, from {len(used)} {evidence.kind} images of {parts} parts:")
    return Level(margin=margin, images=used, parts=parts, share=reached, explanation=lines)


def _strays(images: Sequence[GoodImage], level: float) -> list[GoodImage]:
    """The outliers that fail today, if the thresholds would rise past all other images on their account."""
    margins = np.array([image.margin for image in images])
    strays = [index for index in calibration.outliers(margins) if margins[index] >= 0]
    if level <= max(0, np.delete(margins, strays).max()):
        return []
    return [images[index] for index in strays]


def _is_caught(defect: KnownDefect, thresholds: Mapping[str, float], is_classifier: bool) -> bool:
    """A classifier rejects under its threshold. An inspection fails when any score reaches its own."""
    reached = any(score >= thresholds[name] for name, score in defect["scores"].items() if name in thresholds)
    return not reached if is_classifier else reached


def _without_repeats(defects: Iterable[KnownDefect]) -> list[KnownDefect]:
    """Calibrating on one folder twice must not count its defects twice."""

    def key(defect: KnownDefect) -> tuple:
        return defect["image"], *((name, round(score, 3)) for name, score in defect["scores"].items())

    return list({key(defect): defect for defect in defects}.values())


def _by_class(defects: Sequence[KnownDefect]) -> str:
    classes = Counter(name for defect in defects for name in defect["defects"])
    counts = ", ".join(f"{count} {name}" for name, count in classes.most_common())
    return f"{counts} ({_first([defect['image'] for defect in defects])})"


def _worst(images: Sequence[GoodImage]) -> str:
    return _first([image.image for image in sorted(images, key=lambda image: -image.margin)])


def _first(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
