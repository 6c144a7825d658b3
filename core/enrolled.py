"""Inspect a query for an enrolled product's defects.

enrolled   features  ->  logits [1, defects, h, w]; the last channel is the distance from normal
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import images, instances, masks, proposals
from .errors import InputError
from .exposure import Exposure
from .graphs import scores
from .results import GENERAL, TRAINED, Finding
from .scene import UNSEEN, Query, Scene, to_mask
from .settings import UNKNOWN, Controls, ProductSettings


@dataclass(frozen=True)
class Survey:
    """A query's logits, before any threshold."""

    scene: Scene
    logits: np.ndarray  # [defects, cells down, cells across]
    ignored: np.ndarray | None  # In the query's pixels.
    watched: np.ndarray  # The cells that are not ignored.
    trained: np.ndarray | None = None  # The trained segmenter's logits for the named defects.

    @classmethod
    def of(cls, scene: Scene, logits: np.ndarray, controls: Controls) -> "Survey":
        ignored = controls.ignored(scene.grid.size)
        cover = np.zeros(scene.grid.cells) if ignored is None else scene.grid.cover(ignored)
        return cls(scene, logits, ignored, cover <= max(0.75, cover.min()))

    @property
    def peaks(self) -> np.ndarray:
        """For each channel, of either segmenter."""
        peaks = self.logits[:, self.watched].max(axis=1)
        if self.trained is not None:
            peaks[:-1] = np.maximum(peaks[:-1], self.trained[:, self.watched].max(axis=1))
        return peaks

    @property
    def strangeness(self) -> float:
        """How far from normal the typical cell is. A defect moves the peak; another product moves this."""
        return float(np.median(self.logits[-1, self.watched]))


def survey(scene: Scene, controls: Controls) -> Survey:
    logits = scene.assemble(lambda view: scores(scene.run("enrolled", {"features": view.features}), "logits")[0])
    return Survey.of(scene, logits, controls)


def with_trained(surveyed: Survey, scene: Scene, prompts: Sequence[Sequence[float]], offset: float) -> Survey:
    """`scene` is the same image, as the trained segmenter encodes it."""
    return replace(surveyed, trained=proposals.cell_logits(scene, np.array(prompts)) + offset)


def look(
    query: Query,
    window: images.Window | None,
    product: ProductSettings,
    cascade: Sequence[str],
    names: Sequence[str],
    threshold: float | None,
) -> list[Finding]:
    """A finding for each name, or for every defect if there are none.

    A frame that does not show the product gets an `UNKNOWN` finding over all of it, asked for or not.
    """
    if strangers := [name for name in names if name not in product.thresholds]:
        raise InputError(f"no defect called {strangers[0]!r} is enrolled; there are: {', '.join(product.thresholds)}")
    thresholds = {
        name: product.thresholds[name] if threshold is None else threshold for name in names or product.thresholds
    }
    query.check(product.scale)
    rgb = query.rgb(window)
    if not product.exposure.fault(Exposure.of(rgb)):
        surveyed = survey(query.scene(product.scale, window), product.controls)
        if surveyed.strangeness <= product.strangest:
            if TRAINED in cascade and product.prompts:
                scene = query.scene(product.scale, window, TRAINED)
                surveyed = with_trained(surveyed, scene, product.prompts, product.trained_offset)
            if GENERAL not in cascade:
                surveyed.logits[:-1] = UNSEEN
            return judge(surveyed, product, thresholds)
    whole, regions = masks.regions(np.ones(rgb.shape[:2], bool))
    alarm = Finding(
        UNKNOWN,
        True,
        1.0,
        thresholds.pop(UNKNOWN, product.thresholds[UNKNOWN]),
        1.0,
        None,
        None,
        regions,
        whole,
    )
    return [*(Finding(name, False, 0.0, level, 0.0) for name, level in thresholds.items()), alarm]


def judge(surveyed: Survey, product: ProductSettings, thresholds: dict[str, float]) -> list[Finding]:
    """One region gets one name: the surest defect claims its regions first, and `UNKNOWN` last."""
    maps: dict[str, dict[str, np.ndarray]] = {name: {} for name in product.thresholds}
    for segmenter, logits in ((TRAINED, surveyed.trained), (GENERAL, surveyed.logits)):
        for name, channel in zip(maps, () if logits is None else logits, strict=False):
            maps[name][segmenter] = instances.sigmoid(channel) * surveyed.watched
    findings, explained = {}, np.zeros(surveyed.scene.grid.cells, bool)
    for name in sorted(thresholds, key=lambda name: (name == UNKNOWN, -max(m.max() for m in maps[name].values()))):
        for segmenter, seen in maps[name].items():
            chances = instances.unexplained(seen, thresholds[name], explained)
            finding = Finding(
                name, False, float(chances.max()), thresholds[name], float(seen.max()), segmenter=segmenter
            )
            if finding.confidence > 0 and finding.confidence >= finding.threshold:
                finding = _outline(finding, chances, surveyed, product.controls.min_area)
            findings[name] = finding
            if finding.mask is not None:
                explained |= surveyed.scene.grid.cover(finding.mask) > 0
                break
    return [findings[name] for name in thresholds]


def _outline(finding: Finding, chances: np.ndarray, surveyed: Survey, min_area: int) -> Finding:
    """Give a finding its mask. If the line's controls take some of it away, judge what is left."""
    scene = surveyed.scene
    # Every reportable instance is outlined where the controls may discard the best one.
    controlled = min_area > 1 or surveyed.ignored is not None
    hint = instances.hint(chances, finding.threshold if controlled and finding.threshold else instances.SURE)
    drawn = to_mask(scene.grid.restore(scene.outline(hint)))
    mask, regions = masks.regions(drawn if surveyed.ignored is None else drawn & ~surveyed.ignored, min_area)
    if not np.array_equal(mask, drawn):
        finding = replace(finding, confidence=float(chances[scene.grid.cover(mask) > 0].max(initial=0)))
    if regions and finding.confidence >= finding.threshold:
        return replace(finding, found=True, regions=regions, mask=mask)
    return finding
