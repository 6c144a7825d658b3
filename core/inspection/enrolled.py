"""Inspect a query for an enrolled product's defects.

enrolled   features  ->  logits [1, defects, h, w]; the last channel is the distance from normal
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..imaging import images, masks
from ..imaging.faults import ANOTHER_PRODUCT
from ..imaging.frame_measures import FrameMeasures
from ..results import GENERAL, TRAINED, Finding
from ..runtime.graphs import scores
from . import dinov, instances
from .encoding import UNSEEN, EncodedImage, Query, to_mask
from .settings import UNKNOWN, Controls, ProductSettings


@dataclass(frozen=True)
class ScoreMaps:
    """A query's logits, before any threshold."""

    encoded: EncodedImage
    logits: np.ndarray  # [defects, patches down, patches across]
    ignored: np.ndarray | None  # In the query's pixels.
    watched: np.ndarray  # The patches that are not ignored.
    trained: np.ndarray | None = None  # The trained segmenter's logits for the named defects.

    @classmethod
    def of(cls, encoded: EncodedImage, logits: np.ndarray, controls: Controls) -> "ScoreMaps":
        ignored = controls.ignored(encoded.grid.size)
        cover = np.zeros(encoded.grid.patches) if ignored is None else encoded.grid.cover(ignored)
        return cls(encoded, logits, ignored, cover <= max(0.75, cover.min()))

    @property
    def peaks(self) -> np.ndarray:
        """For each channel, of either segmenter."""
        peaks = self.logits[:, self.watched].max(axis=1)
        if self.trained is not None:
            peaks[:-1] = np.maximum(peaks[:-1], self.trained[:, self.watched].max(axis=1))
        return peaks

    @property
    def median_distance(self) -> float:
        """How far from normal the typical patch is. A defect moves the peak; another product moves this."""
        return float(np.median(self.logits[-1, self.watched]))


def score_maps(encoded: EncodedImage, controls: Controls) -> ScoreMaps:
    logits = encoded.assemble(lambda tile: scores(encoded.run("enrolled", {"features": tile.features}), "logits")[0])
    return ScoreMaps.of(encoded, logits, controls)


def with_trained(
    maps: ScoreMaps, encoded: EncodedImage, prompts: Sequence[Sequence[float]], offset: float
) -> ScoreMaps:
    """`encoded` is the same image, as the trained segmenter encodes it."""
    return replace(maps, trained=dinov.patch_logits(encoded, np.array(prompts)) + offset)


def look(
    query: Query,
    window: images.Window | None,
    product: ProductSettings,
    cascade: Sequence[str],
    names: Sequence[str],
    threshold: float | None,
) -> list[Finding]:
    """A finding for each name, or else for every defect and for whatever the whole-part check finds.

    A faulty frame, or one that does not show the product, gets an `UNKNOWN` finding over all of it, asked for or not.
    """
    known = product.all_thresholds
    if strangers := [name for name in names if name not in known]:
        raise InputError(f"no defect called {strangers[0]!r} is enrolled; there are: {', '.join(known)}")
    asked = {name: known[name] if threshold is None else threshold for name in names or known}
    thresholds = {name: level for name, level in asked.items() if name in product.thresholds}
    whole_part = {name: level for name, level in asked.items() if name not in thresholds}
    if not names:  # One threshold for everything is chosen for the defects, so it can only relax the whole-part check.
        whole_part = {name: max(level, known[name]) for name, level in whole_part.items()}
    query.check(product.scale)
    fault = product.frames.fault(FrameMeasures.of(query.rgb(window)))
    if fault and not fault.certain and (ignored := product.controls.ignored(query.size)) is not None:
        fault = product.frames.fault(FrameMeasures.of(query.rgb(window), ignored=ignored))  # The doubt may lie there.
    if fault and fault.certain:
        return _faulty_frame(fault.name, query, product, thresholds)
    maps = score_maps(query.encoded(product.scale, window), product.controls)
    if maps.median_distance > product.largest_median_distance:
        return _faulty_frame(fault.name if fault else ANOTHER_PRODUCT, query, product, thresholds)
    if TRAINED in cascade and product.prompts:
        encoded = query.encoded(product.scale, window, TRAINED)
        maps = with_trained(maps, encoded, product.prompts, product.trained_offset)
    if GENERAL not in cascade:
        maps.logits[:-1] = UNSEEN
    findings = judge(maps, product, thresholds)
    if product.whole_part and whole_part:
        named = [finding.mask for finding in findings if finding.mask is not None and finding.defect != UNKNOWN]
        compared = product.whole_part.look(
            rgb=query.rgb(window),
            encoded=maps.encoded,
            thresholds=whole_part,
            ignored=maps.ignored,
            min_area=product.controls.min_area,
            explained=named,
        )
        findings += [finding for finding in compared if finding.found or names]
    if fault and not any(finding.found for finding in findings):
        return _faulty_frame(fault.name, query, product, thresholds)
    return findings


def _faulty_frame(fault: str, query: Query, product: ProductSettings, thresholds: dict[str, float]) -> list[Finding]:
    whole, regions = masks.regions(np.ones(query.size, bool))
    alarm = Finding(
        defect=UNKNOWN,
        found=True,
        confidence=1.0,
        threshold=thresholds.get(UNKNOWN, product.thresholds[UNKNOWN]),
        p_forward=1.0,
        regions=regions,
        mask=whole,
        fault=fault,
    )
    others = [
        Finding(defect=name, found=False, confidence=0.0, threshold=level, p_forward=0.0)
        for name, level in thresholds.items()
        if name != UNKNOWN
    ]
    return [*others, alarm]


def judge(maps: ScoreMaps, product: ProductSettings, thresholds: dict[str, float]) -> list[Finding]:
    """One region gets one name: the surest defect claims its regions first, and `UNKNOWN` last."""
    by_name: dict[str, dict[str, np.ndarray]] = {name: {} for name in product.thresholds}
    for segmenter, logits in ((TRAINED, maps.trained), (GENERAL, maps.logits)):
        for name, channel in zip(by_name, () if logits is None else logits, strict=False):
            by_name[name][segmenter] = instances.sigmoid(channel) * maps.watched
    peaks = {name: max(float(seen.max()) for seen in by_name[name].values()) for name in thresholds}
    findings = {}
    explained = np.zeros(maps.encoded.grid.patches, bool)
    for name in sorted(thresholds, key=lambda name: (name == UNKNOWN, -peaks[name])):
        for segmenter, seen in by_name[name].items():
            probabilities = instances.unexplained(seen, thresholds[name], explained)
            finding = Finding(
                defect=name,
                found=False,
                confidence=float(probabilities.max()),
                threshold=thresholds[name],
                p_forward=peaks[name],
                segmenter=segmenter,
            )
            if finding.confidence > 0 and finding.confidence >= finding.threshold:
                finding = _outline(finding, probabilities, maps, product.controls.min_area)
            findings[name] = finding
            if finding.mask is not None:
                explained |= maps.encoded.grid.cover(finding.mask) > 0
                break
    return [findings[name] for name in thresholds]


def _outline(finding: Finding, probabilities: np.ndarray, maps: ScoreMaps, min_area: int) -> Finding:
    """Give a finding its mask. If the line's controls take some of it away, judge what is left."""
    encoded = maps.encoded
    # Every reportable instance is outlined where the controls may discard the best one.
    controlled = min_area > 1 or maps.ignored is not None
    hint = instances.hint(probabilities, finding.threshold if controlled and finding.threshold else instances.SURE)
    drawn = to_mask(encoded.grid.restore(encoded.outline(hint)))
    mask, regions = masks.regions(drawn if maps.ignored is None else drawn & ~maps.ignored, min_area)
    if not np.array_equal(mask, drawn):
        finding = replace(finding, confidence=float(probabilities[encoded.grid.cover(mask) > 0].max(initial=0)))
    if regions and finding.confidence >= finding.threshold:
        return replace(finding, found=True, regions=regions, mask=mask)
    return finding
