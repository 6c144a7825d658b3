"""What weak labels are worth: enroll from `fit` with less than its masks, and count the escapes on `test`.

python -m benchmarks.weak_labels [--labels good --labels ng --labels boxes --labels masks] [--product NAME]
"""

import json
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from looktwice.cli.options import cache_home
from looktwice.core.imaging import masks
from looktwice.dataset.names import UNNAMED
from looktwice.dataset.samples import Sample
from looktwice.evaluation.products import answer_product
from looktwice.evaluation.rates import CATCH_IOU
from looktwice.train.enroll.enrolment import Enrolment, EnrolmentConfig

from . import common, enrolment
from .trials import row

PRODUCTS = ["ball_screw", "bottle", "magnetic_tile"]


class Labels(StrEnum):
    GOOD = "good"  # The good images alone.
    NG = "ng"  # One folder of defective images, with no names and no masks.
    BOXES = "boxes"
    MASKS = "masks"


def boxes_round(sample: Sample, size: tuple[int, int]) -> dict[str, np.ndarray]:
    drawn = {}
    for name, mask in sample.draw(size).items():
        drawn[name] = np.zeros(size, bool)
        for region in masks.regions(mask)[1]:
            x, y, width, height = region.box
            drawn[name][y : y + height, x : x + width] = True
    return drawn


def weakened(samples: list[Sample], labels: Labels) -> list[Sample]:
    match labels:
        case Labels.GOOD:
            return [sample for sample in samples if not sample.defects]
        case Labels.NG:
            return [Sample(sample.path, (UNNAMED,) if sample.defects else ()) for sample in samples]
        case Labels.BOXES:
            return [replace(each, draw=partial(boxes_round, each), boxed=frozenset(each.defects)) for each in samples]
        case Labels.MASKS:
            return samples


def checkpoint(product: str, labels: Labels) -> Path:
    folder = common.WORK / "weak-labels" / f"{product}-{labels}"
    if not folder.exists():
        named_parts = common.parts_option(common.data("defects") / "fit" / product)
        config = EnrolmentConfig(enrolment.YIELD, parts=common.PARTS if named_parts else None)
        samples = weakened(enrolment.samples("fit", product), labels)
        Enrolment(samples, config, segmenter=None, cache=cache_home()).run().save(folder)
    return folder


def answers(product: str, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """For each test image, how far it is over its nearest threshold, and its mask's IoU. Computed once."""
    file = checkpoint(product, labels) / "answers.json"
    if not file.exists():
        inspect = common.inspect_with(common.cached_inspector(file.parent))
        outcomes = answer_product(inspect, product, enrolment.samples("test", product), enrolment.part_of)
        rows = [(np.inf if each.never_passes else each.margin, each.iou or 0.0) for each in outcomes]
        file.write_text(json.dumps(rows))
    margins, overlaps = np.array(json.loads(file.read_bytes())).T
    return margins, overlaps


def main(
    labels: Annotated[list[Labels] | None, typer.Option()] = None,
    product: Annotated[list[str] | None, typer.Option()] = None,
) -> None:
    """The last column moves each model's thresholds until 95% of the good test images pass, to compare them alike."""
    totals = {}
    row("product", "labels", "false rejects", "escapes", "caught at IoU 0.3", "escapes at the same yield")
    for name in product or PRODUCTS:
        defective = np.array([bool(sample.defects) for sample in enrolment.samples("test", name)])
        for kind in labels or list(Labels):
            margins, overlaps = answers(name, kind)
            good, bad = margins[~defective], margins[defective]
            matched = int((bad <= np.quantile(good, enrolment.YIELD, method="inverted_cdf")).sum())
            totals[kind] = totals.get(kind, 0) + matched
            counts = f"{(good >= 0).sum()} of {len(good)}", f"{(bad < 0).sum()} of {len(bad)}"
            row(name, kind, *counts, (overlaps >= CATCH_IOU).sum(), matched)
    print("Escapes at the same yield:", ", ".join(f"{kind} {count}" for kind, count in totals.items()))
    if {Labels.GOOD, Labels.NG, Labels.MASKS} <= set(totals):
        removed, gap = (totals[Labels.GOOD] - totals[kind] for kind in (Labels.NG, Labels.MASKS))
        print(f"NG folders remove {removed} of the {gap} escapes that masks do.")


if __name__ == "__main__":
    typer.run(main)
