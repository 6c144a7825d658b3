"""An enrolled model's answers to a product's labelled images."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..core.imaging import images, masks
from ..core.inspection import differences
from ..core.inspection.settings import UNKNOWN
from ..core.results import Finding, Inspection
from ..dataset.names import GOOD
from ..dataset.parts import PartOf
from ..dataset.samples import Sample
from .matching import Mark, Regions, best_iou
from .rates import Inspect, Outcome, margin, scores

BUILT_IN = (UNKNOWN, *differences.NAMES)  # Findings that no label has taught.


def answer_product(inspect: Inspect, name: str, samples: Iterable[Sample], part_of: PartOf) -> Iterator[Outcome]:
    """One outcome for each image, as served. A finding of any name can catch a defect."""
    for sample in samples:
        pixels, truth = sample.load()
        with images.naming(sample.path):
            answer = inspect(pixels)
        deciding = max(answer.findings, key=lambda finding: (finding.found, _margin(finding)))
        # A frame fault's mask covers the whole image, and has found no defect.
        located = [finding for finding in answer.findings if finding.found and not finding.fault]
        marks = _marks(answer, located, truth, sample)
        named = [mark["named_right"] for mark in marks if mark["named_right"] is not None]
        yield Outcome(
            product=name,
            defect=" + ".join(sample.defects) or GOOD,
            parts=(part_of(sample.path),),
            iou=_image_iou(located, truth, sample),
            confidence=deciding.confidence,
            threshold=deciding.threshold,
            named_right=all(named) if named else None,
            image=str(sample.path),
            margin=max(_margin(finding) for finding in answer.findings if finding.defect not in differences.NAMES),
            segmenter=deciding.segmenter,
            marks=marks,
            findings=scores(answer.findings),
            fault=answer.fault,
        )


def _margin(finding: Finding) -> float:
    """From the peak: a finding that another has explained away comes back when that one's threshold rises."""
    return margin(max(finding.confidence, finding.p_forward), finding.threshold)


def _masks(findings: Sequence[Finding]) -> list[np.ndarray]:
    return [finding.mask for finding in findings if finding.mask is not None]


def _image_iou(located: Sequence[Finding], truth: dict[str, np.ndarray], sample: Sample) -> float | None:
    """With all that is marked. Several classes take several findings to cover, so those count together too."""
    if not truth:
        return None
    reported = _masks(located)
    if len(truth) > 1 and reported:
        reported.append(masks.union(reported))
    return best_iou(reported, masks.union(truth.values()), boxed=bool(sample.boxed))


def _marks(answer: Inspection, located: Sequence[Finding], truth: dict[str, np.ndarray], sample: Sample) -> list[Mark]:
    regions = Regions(_masks(located), masks.union(truth.values())) if truth else None
    marks = []
    for defect in sample.defects:
        iou, instances, found, naming = None, 0, 0, located
        if regions and defect in truth:
            iou = best_iou(_masks(located), truth[defect], boxed=defect in sample.boxed)
            instances, found = regions.count(_separate(sample, defect, truth[defect]))
        if len(sample.defects) > 1:  # Only a finding that lies on this class can name it.
            naming = [each for each in located if defect in truth and _lies_on(each, truth[defect])]
        named_right = _named_right(answer, naming, defect)
        marks.append(Mark(defect=defect, iou=iou, instances=instances, found=found, named_right=named_right))
    return marks


def _separate(sample: Sample, defect: str, mask: np.ndarray) -> Iterator[np.ndarray]:
    """A class's mask, taken apart so that two boxes which touch are still two defects."""
    shapes = [shape for shape in sample.shapes if shape.label == defect]
    if not any(shape.box for shape in shapes):
        yield mask
        return
    size = mask.shape[0], mask.shape[1]
    yield from (shape.draw(size) for shape in shapes if shape.box)
    if outlines := [shape for shape in shapes if not shape.box]:
        yield masks.union(shape.draw(size) for shape in outlines)


def _lies_on(finding: Finding, mask: np.ndarray) -> bool:
    return finding.mask is not None and bool(finding.mask[mask].any())


def _named_right(answer: Inspection, located: Sequence[Finding], defect: str) -> bool | None:
    """Whether the surest finding has this name. None if there is no finding, or the model knows no such name."""
    if not located or not any(finding.defect == defect for finding in answer.findings):
        return None
    surest = max(located, key=lambda finding: (finding.defect not in BUILT_IN, finding.confidence))
    return surest.defect == defect
