"""The options and the report of `enroll`."""

import base64
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from ..client.printing import printable
from ..core import images, masks
from ..core.errors import InputError
from ..core.manifest import Manifest
from ..core.settings import Controls
from .options import mask_source


def controls(ignore: Sequence[str], min_area: int) -> Controls:
    boxes, marks = [], []
    for source in map(mask_source, ignore):
        if isinstance(source, masks.Box):
            boxes.append(astuple(source))
            continue
        with images.naming(source):
            marks.append(masks.decode(source))
            if not marks[-1].any() or marks[-1].shape != marks[0].shape:
                raise InputError("a mask to ignore must mark something, and all must be of one size")
    return Controls(min_area, boxes, base64.b64encode(masks.encode(masks.union(marks))).decode() if marks else None)


def overrides(assignments: Sequence[str]) -> dict[str, float]:
    chosen = {}
    for assignment in assignments:
        name, _, value = assignment.rpartition("=")
        try:
            chosen[name] = float(value)
        except ValueError:
            chosen[name] = -1.0
        if not name or not 0 <= chosen[name] <= 1:
            raise InputError(f"--threshold takes DEFECT=T with T between 0 and 1, not {assignment!r}")
    return chosen


def report(out: Path, document: Manifest, changes: Sequence[tuple[Path, str, str]] | None) -> None:
    training, lines = document["training"], [f"Wrote {out}."]
    if supported := training["supported_yield"]:
        lines.append(
            f"Yield: {supported:.1%}, and at least {training['yield_lower_bound']:.1%} at 95% confidence, from "
            f"{training['calibration_images']} held-out good images of {training['calibration_parts']} parts."
        )
        if supported < training["requested_yield"]:
            lines.append(
                f"That is the most they can support: add good images to reach {training['requested_yield']:.1%}."
            )
        if lowered := training["lowered_thresholds"]:
            lines.append(
                f"Your threshold for {', '.join(lowered)} is under the calibrated one, so that yield will not hold."
            )
    else:
        lines.append(
            "Uncalibrated: too few different good images (11 are needed, and 23 for 95%). Thresholds are the defaults."
        )
    for name, threshold in document["settings"]["product"]["thresholds"].items():
        line = f"  {name}: threshold {threshold:.3g}"
        if name in training["expected_catch"]:
            caught, tried = training["expected_catch"][name]
            catch = f"{caught / tried:.0%} ({caught} of {tried} held out)" if tried else "not known from one part"
            line += f", {training['marked_images'][name]} marked, expected catch {catch}"
        lines.append(line)
    if changes is not None:
        lines.append(f"{len(changes)} verdict(s) differ from the checkpoint that this one replaces.")
        lines += [f"  {path}: {old} -> {new}" for path, old, new in changes]
    print(*map(printable, lines), sep="\n")
