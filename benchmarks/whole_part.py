"""Wrongly made parts: the edited plates with and without each look, and circuit boards against their golden images.

With --fit it scores edits of the `fit` plates, and the `fit` boards. Settings were chosen on those.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from looktwice.core.imaging import folders, images, masks
from looktwice.core.inspection.golden import GoldenSamples
from looktwice.core.inspection.inspector import Inspector
from looktwice.core.inspection.request import Request
from looktwice.dataset.examples import make_request
from looktwice.dataset.parts import part_namer
from looktwice.evaluation.pairs import choose_good, read_pairs

from . import common, edits


def load(path: Path) -> np.ndarray:
    return images.to_rgb(images.load(path), None)


def plates(split: str) -> dict[str, list[np.ndarray]]:
    """Images by kind. The `good` and the `harmless` ones must pass, and all others fail."""

    def load_all(folder: Path) -> list[np.ndarray]:
        return [load(path) for path in folders.list_images(folder)]

    good = load_all(common.data("products") / split / "metal_plate" / "images" / "good")
    if split == "test":
        return {
            folder.name: load_all(folder) for folder in folders.subfolders(common.data("products") / "edited_plates")
        } | {"good": good}
    rng, chosen = np.random.default_rng(0), good[1::6]
    wrong = {kind: [edits.edited(rng, rgb, kind) for rgb in chosen] for kind in edits.WRONG}
    return wrong | {"harmless": [edits.drifted(rng, rgb) for rgb in chosen]}


def ablations(inspector: Inspector) -> Iterator[tuple[str, Inspector]]:
    product = inspector.settings.product
    assert product and product.whole_part
    for name, check in {
        "neither": None,
        "reverse look alone": replace(product.whole_part, poses=[]),
        "in place alone": replace(product.whole_part, reverse=None),
        "both (the default)": product.whole_part,
    }.items():
        yield name, Inspector(inspector.run, replace(inspector.settings, product=replace(product, whole_part=check)))


def report_plates(split: str) -> None:
    checkpoint = common.WORK / "products" / "metal_plate"
    if not checkpoint.exists():
        common.looktwice("enroll", common.data("products") / "fit" / "metal_plate", "--out", checkpoint)
    kinds = plates(split)
    for name, inspector in ablations(common.cached_inspector(checkpoint)):
        print(f"{name}: images that fail")
        for kind, pictures in kinds.items():
            answers = [inspector.inspect(rgb, Request()) for rgb in pictures]
            said = [
                finding.fault or finding.defect for answer in answers for finding in answer.findings if finding.found
            ]
            counts = ", ".join(f"{said.count(each)} {each}" for each in dict.fromkeys(said))
            print(
                f"  {kind}: {sum(answer.verdict == 'fail' for answer in answers)} of {len(answers)} ({counts})",
                flush=True,
            )


def report_boards(split: str) -> None:
    """A boxed defect is found if a reported region touches its box. A region that touches no box is a stray."""
    root, inspector = common.data("products") / "boards" / split, common.cached_inspector()
    document = json.loads((root / "boxes.json").read_bytes())
    found = strays = 0
    for entry in document["images"]:
        name = Path(entry["file_name"]).name
        answer = inspector.inspect(root / "images" / name, make_request(good=[root / "golden" / name]))
        reported = masks.union(
            [
                np.zeros((entry["height"], entry["width"]), bool),
                *(f.mask for f in answer.findings if f.mask is not None),
            ]
        )
        boxed = np.zeros_like(reported)
        for annotation in document["annotations"]:
            if annotation["image_id"] == entry["id"]:
                x, y, width, height = map(round, annotation["bbox"])
                found += bool(reported[y : y + height, x : x + width].any())
                boxed[y : y + height, x : x + width] = True
        count, labels = cv2.connectedComponents(reported.view(np.uint8))
        strays += count - 1 - np.count_nonzero(np.unique(labels[boxed]))
    print(f"boards: {found} of {len(document['annotations'])} defects found, and {strays} stray regions")


def report_good_pairs(split: str, count: int = 12) -> None:
    """How often the comparison with 4 good images fails a good query of a one-shot pair."""
    pairs, part_of = read_pairs(common.data("defects") / split / "pairs.csv"), part_namer(common.PARTS)
    for product in dict.fromkeys(pair.product for pair in pairs):
        chosen = [pair for pair in pairs if pair.product == product and pair.query.parent.name == "good"][:count]
        compared = failed = 0
        for pair in chosen:
            marked = load(pair.support), masks.load(pair.support_mask, images.size(pair.support))
            if golden := GoldenSamples.of([load(path) for path in choose_good(pair, 4, part_of)], [marked]):
                compared += 1
                failed += bool(golden.look(load(pair.query), None, []))
        print(f"{product}: of {len(chosen)} good queries, {compared} were compared in place, and {failed} failed")


def main() -> None:
    split = "fit" if "--fit" in sys.argv else "test"
    report_plates(split)
    report_boards(split)
    report_good_pairs(split)


if __name__ == "__main__":
    main()
