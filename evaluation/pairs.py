"""A table of support-query pairs, and a model's answers to it."""

import csv
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from ..core.errors import InputError
from ..core.imaging import folders, images
from ..core.imaging.faults import fault_named_in
from ..core.inspection.request import DEFAULT_DEFECT
from ..core.results import Finding
from ..dataset.examples import Support, load_mask
from ..dataset.parts import PartOf
from ..dataset.tables import read_table
from .matching import Mark, Regions, best_iou
from .rates import Inspect, Outcome, margin, scores

COLUMNS = ("product", "defect", "kind", "support_image", "support_mask", "query_image", "query_mask")
KINDS = ("positive", "good", "other_defect")
MOST_SUPPORT_PAIRS = 8  # For each defect.


@dataclass(frozen=True)
class Pair:
    """`query_mask` is None for a negative pair."""

    product: str
    defect: str
    support: Path
    support_mask: Path
    query: Path
    query_mask: Path | None


def read_pairs(table: Path) -> list[Pair]:
    """Paths are relative to the table."""
    try:
        rows = read_table(table.read_text(encoding="utf-8-sig").splitlines(keepends=True), COLUMNS)
    except UnicodeError as error:
        raise InputError(f"{table} is not UTF-8 text: save it as CSV UTF-8") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"cannot read {table}: {error}") from error
    if rows is None:
        raise InputError(f"{table} needs a header with the columns {', '.join(COLUMNS)}")
    if not rows:
        raise InputError(f"{table} has no pairs")
    return [_pair(table, number, row) for number, row in rows.items()]


def choose_good(pair: Pair, count: int, part_of: PartOf) -> list[Path]:
    """Up to `count` images from the `good` folder beside the support's, never of the query's part."""
    folder = pair.support.parent.parent / "good"
    if not count or not folder.is_dir():
        return []
    candidates = folders.list_images(folder)
    random.Random(0).shuffle(candidates)
    by_part = {part_of(path): path for path in candidates}
    return [path for part, path in by_part.items() if part != part_of(pair.query)][:count]


def examples(pair: Pair, good: int, part_of: PartOf) -> dict[str, Any]:
    return {"supports": [Support(pair.support, pair.support_mask)], "good": choose_good(pair, good, part_of)}


def support_pairs(pairs: Sequence[Pair]) -> list[Pair]:
    """Positive pairs made of the supports, for each defect that has none in the table.

    Each support is searched for in the next one of its defect. One that stands alone is searched for in itself.
    """
    has_positive = {(pair.product, pair.defect) for pair in pairs if pair.query_mask}
    by_defect: dict[tuple[str, str], dict[Path, Pair]] = {}
    for pair in pairs:
        if (pair.product, pair.defect) not in has_positive:
            by_defect.setdefault((pair.product, pair.defect), {})[pair.support] = pair
    made = []
    for by_support in by_defect.values():
        shown = list(by_support.values())[:MOST_SUPPORT_PAIRS]
        for pair, following in zip(shown, [*shown[1:], shown[0]], strict=True):
            made.append(replace(pair, query=following.support, query_mask=following.support_mask))
    return made


def answer_pairs(
    inspect: Inspect,
    pairs: Sequence[Pair],
    part_of: PartOf,
    good: int = 0,
    threshold: float | None = None,
    segmenter: str | None = None,
) -> Iterator[Outcome]:
    """Each pair is answered with its mask and all its factors, so that any gate can be applied afterwards."""
    for pair in pairs:
        shown = examples(pair, good, part_of)
        with images.naming(pair.query):
            try:
                findings = inspect(
                    pair.query, **shown, threshold=threshold, segmenter=segmenter, all_masks=True
                ).findings
            except InputError as error:
                if (fault := fault_named_in(str(error))) is None:
                    raise
                findings = (_faulty_frame(fault),)
        finding = findings[0]  # The support's. Any others are differences from the good images.
        marks = [_mark(pair, pair.query_mask, findings)] if pair.query_mask else []
        yield Outcome(
            product=pair.product,
            defect=pair.defect,
            parts=(part_of(pair.support), part_of(pair.query)),
            iou=marks[0]["iou"] if marks else None,
            confidence=finding.confidence,
            threshold=finding.threshold,
            factors=(finding.p_forward, finding.p_reverse or 0.0, finding.cycle_iou or 0.0),
            good=len(shown["good"]),
            image=str(pair.query),
            margin=margin(finding.confidence, finding.threshold),
            segmenter=finding.segmenter,
            marks=marks,
            findings=scores(findings) if len(findings) > 1 else (),
            fault=finding.fault,
        )


def _faulty_frame(fault: str) -> Finding:
    """Stands in for the answer that a one-shot request does not give. No threshold passes it."""
    return Finding(
        defect=DEFAULT_DEFECT,
        found=True,
        confidence=1.0,
        threshold=0.0,
        p_forward=1.0,
        p_reverse=1.0,
        cycle_iou=1.0,
        fault=fault,
    )


def _mark(pair: Pair, query_mask: Path, findings: Sequence[Finding]) -> Mark:
    with images.naming(query_mask):
        truth = load_mask(query_mask, images.size(pair.query))
    drawn = [finding.mask for finding in findings if finding.mask is not None]
    reported = [finding.mask for finding in findings if finding.mask is not None and finding.found]
    instances, found = Regions(reported, truth).count([truth])
    iou = best_iou(reported or drawn, truth, boxed=False)  # An unreported mask counts at a lower threshold.
    return Mark(defect=pair.defect, iou=iou, instances=instances, found=found, named_right=None)


def _pair(table: Path, number: int, row: dict[str, str]) -> Pair:
    def file(column: str) -> Path:
        path = table.parent / PureWindowsPath(row[column]).as_posix()
        if not path.is_file():
            raise InputError(f"{table}, line {number}: {column} {row[column]!r} is not a file")
        return path

    kind = row["kind"].casefold()
    if kind not in KINDS:
        raise InputError(f"{table}, line {number}: kind {row['kind']!r} is not one of {', '.join(KINDS)}")
    return Pair(
        product=row["product"],
        defect=row["defect"],
        support=file("support_image"),
        support_mask=file("support_mask"),
        query=file("query_image"),
        query_mask=file("query_mask") if kind == "positive" else None,
    )
