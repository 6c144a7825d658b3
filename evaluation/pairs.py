"""A table of support-query pairs, and a model's answers to it."""

import csv
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from ..core.errors import InputError
from ..core.imaging import folders, images, masks
from ..dataset.examples import Support, load_mask
from ..dataset.parts import PartOf
from ..dataset.tables import read_table
from .rates import Inspect, Outcome, margin

COLUMNS = ("product", "defect", "kind", "support_image", "support_mask", "query_image", "query_mask")
KINDS = ("positive", "good", "other_defect")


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


def answer_pairs(
    inspect: Inspect,
    pairs: Sequence[Pair],
    part_of: PartOf,
    good: int = 0,
    threshold: float | None = None,
    segmenter: str | None = None,
) -> Iterator[Outcome]:
    for pair in pairs:
        shown = examples(pair, good, part_of)
        with images.naming(pair.query):
            (finding,) = inspect(pair.query, **shown, threshold=threshold, segmenter=segmenter, all_masks=True).findings
        overlap = None
        if pair.query_mask and finding.mask is not None:
            with images.naming(pair.query_mask):
                overlap = masks.iou(
                    finding.mask, load_mask(pair.query_mask, (len(finding.mask), finding.mask.shape[1]))
                )
        yield Outcome(
            product=pair.product,
            defect=pair.defect,
            parts=(part_of(pair.support), part_of(pair.query)),
            iou=overlap,
            confidence=finding.confidence,
            threshold=finding.threshold,
            factors=(finding.p_forward, finding.p_reverse or 0.0, finding.cycle_iou or 0.0),
            good=len(shown["good"]),
            image=str(pair.query),
            margin=margin([finding]),
            segmenter=finding.segmenter,
        )


def _pair(table: Path, number: int, row: dict[str, str]) -> Pair:
    def file(column: str) -> Path:
        path = table.parent / PureWindowsPath(row[column]).as_posix()
        if not path.is_file():
            raise InputError(f"{table}, line {number}: {column} {row[column]!r} is not a file")
        return path

    kind = row["kind"].casefold()
    if kind not in KINDS:
        raise InputError(f"{table}, line {number}: kind {row['kind']!r} is not one of {', '.join(KINDS)}")
    query_mask = file("query_mask") if kind == "positive" else None
    return Pair(
        row["product"],
        row["defect"],
        file("support_image"),
        file("support_mask"),
        file("query_image"),
        query_mask,
    )
