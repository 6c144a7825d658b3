"""Do wrong frames pass, and are real ones stopped? For one-shot, enrolled and classify, on every shared product.

    python -m benchmarks.frames [--mode MODE]... [--product NAME]... [--split fit|test] [--sources N] [--real N]

Enrolled products and classifiers learn from `fit`. One-shot has a single support, and no good images.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from looktwice.core.errors import InputError
from looktwice.core.imaging import images, masks
from looktwice.core.imaging.faults import fault_named_in
from looktwice.core.inspection.inspector import Inspector
from looktwice.core.inspection.request import Request
from looktwice.dataset.classes import find_classes
from looktwice.dataset.examples import make_request
from looktwice.dataset.parts import part_namer
from looktwice.dataset.reading import read_product
from looktwice.dataset.samples import Sample
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.classifier.config import ClassifierConfig
from looktwice.train.classifier.training import train_classifier

from . import common
from .frame_edits import drifted_frames, wrong_frames

MODES = ("one-shot", "enrolled", "classify")
SUPPORTS = 4  # One-shot takes them in turn.
OTHER_PRODUCTS = 3  # For each source image.
NAMED, FAILED, PASSED = "fault named", "failed otherwise", "passed"

Judge = Callable[[np.ndarray, Path], tuple[str, str | None]]  # A frame and its source, to an outcome and a fault.

part_of = part_namer(common.PARTS)


def folders(split: str) -> dict[str, Path]:
    roots = common.data("defects") / split, common.data("products") / split
    found = {folder.name: folder for root in roots for folder in sorted(root.iterdir()) if folder.is_dir()}
    return found | {"boards": common.data("products") / "boards" / split}


def read(folder: Path) -> list[Sample]:
    return read_product(folder / "boxes.json" if (folder / "boxes.json").exists() else folder)


def rgb(sample: Sample) -> np.ndarray:
    return images.to_rgb(images.load(sample.path), None)


def inspected(inspector: Inspector, frame: np.ndarray, request: Request) -> tuple[str, str | None]:
    try:
        answer = inspector.inspect(frame, request)
    except InputError as error:
        if not (fault := fault_named_in(str(error))):
            raise
        return NAMED, fault
    return NAMED if answer.fault else PASSED if answer.verdict == "pass" else FAILED, answer.fault


def one_shot(samples: list[Sample], rng: np.random.Generator) -> Judge:
    inspector = common.cached_inspector()
    marked = [sample for sample in samples if sample.defects]
    requests = {}
    for index in rng.permutation(len(marked)):
        if len(requests) < SUPPORTS:
            support = marked[index]
            requests[part_of(support.path)] = make_request([(support.path, masks.union(support.load()[1].values()))])
    places = {sample.path: place for place, sample in enumerate(samples)}

    def judge(frame: np.ndarray, source: Path) -> tuple[str, str | None]:
        others = [request for part, request in requests.items() if part != part_of(source)]
        return inspected(inspector, frame, others[places[source] % len(others)])

    return judge


def enrolled(product: str) -> Judge:
    fit, checkpoint = folders("fit")[product], common.WORK / "products" / product
    if not checkpoint.exists():
        common.looktwice("enroll", fit, "--out", checkpoint, *common.parts_option(fit))
    inspector = common.cached_inspector(checkpoint)
    return lambda frame, _: inspected(inspector, frame, Request())


def classify(product: str) -> Judge:
    """Its classes are the product's folders of defects. The prompted pass, which takes long to train, is left out."""
    checkpoint = common.WORK / "classifiers" / product
    if not checkpoint.exists():
        folder = folders("fit")[product] / "images"
        namer = part_namer(common.PARTS if common.parts_option(folder) else None)
        train_classifier(find_classes(folder), ClassifierConfig(share=0), {}, part_of=namer).save(checkpoint)
    classifier = Checkpoint.load(checkpoint).decider()

    def judge(frame: np.ndarray, _: Path) -> tuple[str, str | None]:
        (answer,) = classifier.classify([classifier.prepare(frame)])
        return NAMED if answer.fault else PASSED if answer.known else FAILED, answer.fault

    return judge


def cases(
    samples: list[Sample], strangers: list[list[Sample]], options: argparse.Namespace
) -> Iterator[tuple[str, str, np.ndarray, Path]]:
    """Each frame's kind, its variant, its pixels and the image that it was made from."""
    rng = np.random.default_rng(0)
    for index in rng.permutation(len(samples))[: options.real]:
        yield "real", "", rgb(samples[index]), samples[index].path
    # An edit of a good part tells the most, since nothing else would fail it.
    sources = [sample for sample in samples if not sample.defects] or samples
    for index in rng.permutation(len(sources))[: options.sources]:
        source = sources[index]
        frame = rgb(source)
        others = [sample for sample in sources if part_of(sample.path) != part_of(source.path)]
        for edit in (*wrong_frames(frame, rgb(others[rng.integers(len(others))]), rng), *drifted_frames(frame, rng)):
            yield *edit, source.path
        for product in rng.permutation(len(strangers))[:OTHER_PRODUCTS]:
            stranger = strangers[product][rng.integers(len(strangers[product]))]
            # At the product's own size, so that the size does not give it away.
            yield (
                "another product",
                stranger.path.parts[-4],
                images.resize(rgb(stranger), *frame.shape[:2]),
                source.path,
            )


def run(mode: str, options: argparse.Namespace) -> None:
    products = {name: read(folder) for name, folder in folders(options.split).items()}
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for product in options.product or products:
        if mode == "one-shot":
            judge = one_shot(products[product], np.random.default_rng(0))
        elif product == "boards":  # Each shows another circuit, and they have no classes.
            continue
        else:
            judge = enrolled(product) if mode == "enrolled" else classify(product)
        strangers = [samples for name, samples in products.items() if name != product]
        for kind, variant, frame, source in cases(products[product], strangers, options):
            outcome, fault = judge(frame, source)
            outcomes[kind][outcome] += 1
            if outcome == (NAMED if kind in ("real", "drift") else PASSED):
                print(f"{mode}, {product}, {source.name}: {kind} {variant}: {fault or outcome}", flush=True)
    print(f"\n| {mode} | frames | {NAMED} | {FAILED} | {PASSED} |\n| --- | --- | --- | --- | --- |")
    for kind, counts in outcomes.items():
        print(f"| {kind} | {counts.total()} | {counts[NAMED]} | {counts[FAILED]} | {counts[PASSED]} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--product", action="append")
    parser.add_argument("--split", default="test", choices=("fit", "test"))
    parser.add_argument("--sources", type=int, default=2, help="images of each product to make edits of")
    parser.add_argument("--real", type=int, help="real images of each product to try; by default all")
    options = parser.parse_args()
    for mode in options.mode or MODES:
        run(mode, options)


if __name__ == "__main__":
    main()
