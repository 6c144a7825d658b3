"""How the defective training images fare when each is scored without its own part."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.imaging import masks
from ...core.inspection import enrolled, instances
from ...core.inspection.settings import ProductSettings
from ...dataset.samples import Sample
from ...evaluation.rates import CATCH_IOU

IN_BOX = 0.3  # A mask catches a boxed defect when this share of it lies in the boxes.


@dataclass(frozen=True)
class HeldOutDefects:
    catch: dict[str, tuple[int, int]]  # Caught and tried, for each defect.
    scores: dict[
        Sample, dict[str, Any]
    ]  # Each image's peak probabilities, by which new thresholds can be judged later.


def assess(scored: Iterable[tuple[Sample, enrolled.ScoreMaps]], settings: ProductSettings) -> HeldOutDefects:
    """`scored` has defective images only."""
    channels = list(settings.thresholds)
    caught: dict[str, list[bool]] = {name: [] for name in channels[:-1]}
    scores = {}
    for sample, maps in scored:
        findings = enrolled.judge(maps, settings, dict(settings.thresholds))
        found = [finding.mask for finding in findings if finding.mask is not None]
        _, marks = sample.load()
        for name in sample.defects:
            caught[name].append(_catches(found, marks.get(name), boxed=name in sample.boxed))
        peaks = dict(zip(channels, instances.sigmoid(maps.peaks).tolist(), strict=True))
        scores[sample] = {"image": sample.path.name, "defects": list(sample.defects), "scores": peaks}
    return HeldOutDefects({name: (sum(tries), len(tries)) for name, tries in caught.items()}, scores)


def _catches(found: Sequence[np.ndarray], truth: np.ndarray | None, boxed: bool) -> bool:
    """A catch is judged as closely as the label allows: by the outline, by the box, or by the verdict alone."""
    if truth is None:
        return bool(found)
    if boxed:
        return any(truth[mask].mean() >= IN_BOX for mask in found)
    return any(masks.iou(mask, truth) >= CATCH_IOU for mask in found)
