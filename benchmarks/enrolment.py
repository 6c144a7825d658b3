"""Enroll each product from `fit`, and score it on `test`: accuracy, the promised yield, and unseen defects.

With --unseen, each defect of two products is left out of enrolment in turn.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from looktwice.core.imaging import images
from looktwice.core.inspection import enrolled
from looktwice.core.inspection.encoding import EncodedImage
from looktwice.dataset.parts import part_namer
from looktwice.dataset.reading import read_product
from looktwice.dataset.samples import Sample
from looktwice.evaluation.products import answer_product
from looktwice.evaluation.rates import Outcome, summarise
from looktwice.evaluation.reports import print_rates, write_results
from looktwice.train.common import splits
from looktwice.train.enroll import yield_budget

from . import common

WITH_GOOD = ("ball_screw", "bottle", "magnetic_tile", "toothbrush")
YIELD = 0.95
RESPLITS = 200

part_of = part_namer(common.PARTS)


def samples(split: str, product: str) -> list[Sample]:
    return read_product(common.data("defects") / split / product)


def calibrating(product: str) -> list[Sample]:
    """The good images that `enroll` holds out."""
    fit = samples("fit", product)
    parts = splits.calibrating_parts(fit, [part_of(sample.path) for sample in fit], YIELD, seed=0)
    return [sample for sample in fit if not sample.defects and part_of(sample.path) in parts]


def checkpoint(product: str) -> Path:
    folder = common.WORK / "products" / product
    if not folder.exists():
        common.looktwice("enroll", common.data("defects") / "fit" / product, "--out", folder, "--parts", common.PARTS)
    return folder


def outcomes(product: str) -> list[Outcome]:
    """Computed once."""
    file = checkpoint(product) / "results.json"
    if not file.exists():
        inspect = common.inspect_with(common.cached_inspector(checkpoint(product)))
        answers = list(answer_product(inspect, product, samples("test", product), part_of))
        write_results(file.parent, answers, summarise(answers), [])
    return [Outcome(**case) for case in json.loads(file.read_bytes())["cases"]]


def resplit(product: str) -> None:
    """Calibrate again on as many parts as `enroll` did, drawn from all that the model has not learned from."""
    training = json.loads((checkpoint(product) / "manifest.json").read_bytes())["training"]
    if not training["supported_yield"]:
        print(f"{product}: uncalibrated, so nothing was promised")
        return
    good = calibrating(product) + [sample for sample in samples("test", product) if not sample.defects]
    inspector = common.cached_inspector(checkpoint(product))
    settings = inspector.settings.product
    assert settings
    encoded_images = (
        EncodedImage.encode(inspector.run, images.to_rgb(images.load(s.path), None), settings.scale) for s in good
    )
    summaries = [
        (s.peaks, s.median_distance)
        for s in (enrolled.score_maps(encoded, settings.controls) for encoded in encoded_images)
    ]
    scores = yield_budget.joint_scores(
        np.array([peaks for peaks, _ in summaries]), yield_budget.Spread(**training["named_spread"])
    )
    familiar = np.array([median_distance <= settings.largest_median_distance for _, median_distance in summaries])
    parts, generator, results = (
        np.array([part_of(sample.path) for sample in good]),
        np.random.default_rng(0),
        [],
    )
    for _ in range(RESPLITS):
        chosen = np.isin(parts, generator.permutation(np.unique(parts))[: training["calibration_parts"]])
        if calibrated := yield_budget.calibrate(scores[chosen], parts[chosen], YIELD):
            results.append((calibrated[1], (familiar & (scores < calibrated[0]))[~chosen].mean()))
    promised, reached = np.mean(results, axis=0)
    print(f"{product}: promised {promised:.1%}, reached {reached:.1%}, over {len(results)} resplits")


def foreign(product: str) -> None:
    inspect = common.inspect_with(common.cached_inspector(checkpoint(product)))
    others = [samples("test", other)[index] for other in (*WITH_GOOD, "steel") if other != product for index in (0, -1)]
    verdicts = [inspect(sample.path).verdict for sample in others]
    print(f"{product}: {verdicts.count('fail')} of {len(verdicts)} frames of other products fail")


def unseen(product: str) -> None:
    source = common.data("defects") / "fit" / product
    for defect in sorted(folder.name for folder in (source / "masks").iterdir()):
        with tempfile.TemporaryDirectory() as scratch:
            for folder in source.glob("*/*"):
                if folder.name != defect:
                    link = Path(scratch, "product", folder.relative_to(source))
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(folder)
            common.looktwice("enroll", Path(scratch, "product"), "--out", Path(scratch, "out"), "--parts", common.PARTS)
            inspect = common.inspect_with(common.cached_inspector(Path(scratch, "out")))
        verdicts = [inspect(sample.path).verdict for sample in samples("test", product) if defect in sample.defects]
        print(f"{product} without {defect}: {verdicts.count('fail')} of {len(verdicts)} still fail", flush=True)


def main() -> None:
    if "--unseen" in sys.argv:
        unseen("bottle")
        unseen("magnetic_tile")
        return
    print_rates(summarise([outcome for product in WITH_GOOD for outcome in outcomes(product)]), as_json=False)
    print_rates(summarise(outcomes("steel")), as_json=False)
    for product in WITH_GOOD:
        resplit(product)
        foreign(product)


if __name__ == "__main__":
    main()
