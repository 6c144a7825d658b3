"""An enrolled model's answers to a product folder."""

from collections.abc import Iterable, Iterator

from ..core.imaging import images, masks
from ..core.inspection.settings import UNKNOWN
from ..dataset.parts import PartOf
from ..dataset.reading import GOOD
from ..dataset.samples import Sample
from .rates import Inspect, Outcome, margin


def answer_product(inspect: Inspect, name: str, samples: Iterable[Sample], part_of: PartOf) -> Iterator[Outcome]:
    """One outcome an image, as served. A mask of any name catches; the surest named finding gives the name.

    Defects have thresholds of their own, so `confidence` here only says whether the image failed.
    """
    for sample in samples:
        pixels, marks = sample.load()
        with images.naming(sample.path):
            findings = inspect(pixels).findings
        found = [finding for finding in findings if finding.mask is not None]
        overlap = named_right = None
        if marks:
            truth = masks.union(marks.values())
            overlap = max((masks.iou(f.mask, truth) for f in found if f.mask is not None), default=0.0)
            if found:
                surest = max(found, key=lambda finding: (finding.defect != UNKNOWN, finding.confidence))
                named_right = surest.defect in marks
        yield Outcome(
            product=name,
            defect=" + ".join(sample.defects) or GOOD,
            parts=(part_of(sample.path),),
            iou=overlap,
            confidence=float(bool(found)),
            threshold=0.5,
            named_right=named_right,
            image=str(sample.path),
            margin=margin(findings),
            segmenter=max(findings, key=lambda finding: margin([finding])).segmenter,
        )
