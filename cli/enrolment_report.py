"""What `enroll` prints."""

from collections.abc import Sequence
from pathlib import Path

from ..client.printing import printable
from ..core.store.manifest import Manifest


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
