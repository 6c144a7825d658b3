"""What `enroll` prints."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..client.printing import printable
from ..core.store.manifest import Manifest


def report(out: Path, document: Manifest, changes: Sequence[tuple[Path, str, str]] | None) -> None:
    training = document["training"]
    lines = [f"Wrote {out}.", *_yield(training)]
    for name, threshold in document["settings"]["product"]["thresholds"].items():
        lines.append(f"  {name}: threshold {threshold:.3g}{_catch(training, name)}")
    lines += _whole_part(training["whole_part"])
    lines += _review(training["review"])
    if changes is not None:
        lines.append(f"{len(changes)} verdict(s) differ from the checkpoint that this one replaces.")
        lines += [f"  {path}: {old} -> {new}" for path, old, new in changes]
    print(*map(printable, lines), sep="\n")


def _yield(training: Mapping[str, Any]) -> Iterator[str]:
    supported = training["supported_yield"]
    if not supported:
        yield (
            "Uncalibrated: too few different good images (11 are needed, and 23 for 95%). Thresholds are the defaults."
        )
        return
    yield (
        f"Yield: {supported:.1%}, and at least {training['yield_lower_bound']:.1%} at 95% confidence, from "
        f"{training['calibration_images']} held-out good images of {training['calibration_parts']} parts."
    )
    if supported < training["requested_yield"]:
        yield f"That is the most they can support: add good images to reach {training['requested_yield']:.1%}."
    if lowered := training["lowered_thresholds"]:
        yield f"Your threshold for {', '.join(lowered)} is under the calibrated one, so that yield will not hold."


def _catch(training: Mapping[str, Any], name: str) -> str:
    """How many images taught a defect, with which kinds of label, and how many were caught when held out."""
    if name not in training["expected_catch"]:
        return ""
    boxed = training["boxed_images"].get(name, 0)
    unlocated = training["unlocated_images"].get(name, 0)
    kinds = {"marked": training["marked_images"][name] - boxed - unlocated, "boxed": boxed, "with no mask": unlocated}
    images = ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
    caught, tried = training["expected_catch"][name]
    catch = f"{caught / tried:.0%} ({caught} of {tried} held out)" if tried else "not known from one part"
    return f", {images}, expected catch {catch}"


def _whole_part(check: Mapping[str, Any]) -> Iterator[str]:
    """What enrolment decided about the product's shape, and which good images that costs."""
    decisions = {
        "fixed": f"the shape is fixed, in {check['poses']} pose(s). Missing, extra and misplaced features fail.",
        "varying": "the shape varies too much to align. Missing features fail, but extra or misplaced ones may pass.",
        "none": "off. The good images show a surface with no fixed shape, so nothing can be missing from it.",
        "too few good parts": "off. It takes good images of 3 different parts, so a missing feature may pass.",
    }
    yield f"Whole-part check: {decisions[check['shape']]}"
    if rejects := check["held_out_rejects"]:
        yield (
            f"  {len(rejects)} of {check['good_images']} good images fail it if held out, and the yield counts that. "
            "Remove any that is not really good, or add more like it:"
        )
        yield from (f"  {path}" for path in rejects)


def _review(review: Mapping[str, Any]) -> Iterator[str]:
    """The product's own images whose verdict is not their label's, or would not have been."""
    if exceptions := review["exceptions"]:
        yield f"{len(exceptions)} good image(s) failed, and now pass as exceptions. Remove any that is not really good."
        yield from (f"  {path}: failed as {', '.join(names)}" for path, names in exceptions.items())
    if false_rejects := review["false_rejects"]:
        yield f"{len(false_rejects)} good image(s) still fail."
        yield from (f"  {path}: {reason}." for path, reason in false_rejects.items())
    if faulty := review["faulty_frames"]:
        yield f"{len(faulty)} defective image(s) fail as faulty frames, whatever they show."
        yield from (f"  {path}" for path in faulty)
    if escapes := review["escapes"]:
        yield f"{len(escapes)} defective image(s) still pass."
        yield from (f"  {path}: {reason}." for path, reason in escapes.items())
