"""Enroll each product from `fit`, and score it on `test`: accuracy, the promised yield, and unseen defects.

With --unseen, each defect of two products is left out of enrolment in turn.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from looktwice.cli.options import cache_home
from looktwice.core.inspection import enrolled
from looktwice.core.inspection.differences import NAMES
from looktwice.core.inspection.encoding import Query
from looktwice.core.inspection.inspector import Inspector
from looktwice.core.inspection.request import Request
from looktwice.core.inspection.settings import InspectorSettings
from looktwice.dataset.parts import part_namer
from looktwice.dataset.reading import read_product
from looktwice.dataset.samples import Sample
from looktwice.evaluation.products import answer_product
from looktwice.evaluation.rates import Outcome, summarise
from looktwice.evaluation.reports import print_rates, write_results
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.common import splits
from looktwice.train.enroll import yield_budget
from looktwice.train.enroll.feature_cache import CachingRunner
from looktwice.train.inspection_network import InspectionNetwork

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
        source = common.data("defects") / "fit" / product
        common.looktwice("enroll", source, "--out", folder, *common.parts_option(source))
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
    loaded = Checkpoint.load(checkpoint(product))
    assert isinstance(loaded.network, InspectionNetwork) and loaded.network.probe
    loaded.network.probe.shape["exceptions"] = 0  # They were made from the calibration images.
    inspector = Inspector(
        CachingRunner(loaded.network, cache_home()), InspectorSettings.from_json(loaded.manifest["settings"])
    )
    settings, check = inspector.settings.product, training["whole_part"]
    assert settings
    peaks, otherwise_passes = [], []
    for sample in good:
        encoded = Query(inspector.run, sample.path).encoded(settings.scale, inspector.settings.window)
        peaks.append(enrolled.score_maps(encoded, settings.controls).peaks)
        # The frame checks and the whole-part check keep their limits. The latter has scored its own images held out.
        rejected = any(f.fault or f.defect in NAMES for f in inspector.inspect(sample.path, Request()).findings)
        otherwise_passes.append(not rejected and str(sample.path) not in check["held_out_rejects"])
    scores = yield_budget.joint_scores(np.array(peaks), yield_budget.Spread(**training["named_spread"]))
    whole_part_yield = 1 - len(check["held_out_rejects"]) / check["good_images"]
    parts = np.array([part_of(sample.path) for sample in good])
    generator, results = np.random.default_rng(0), []
    for _ in range(RESPLITS):
        chosen = np.isin(parts, generator.permutation(np.unique(parts))[: training["calibration_parts"]])
        if calibrated := yield_budget.calibrate(scores[chosen], parts[chosen], min(1.0, YIELD / whole_part_yield)):
            passes = np.array(otherwise_passes) & (scores < calibrated[0])
            results.append((calibrated[1] * whole_part_yield, passes[~chosen].mean()))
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
            common.looktwice(
                "enroll", Path(scratch, "product"), "--out", Path(scratch, "out"), *common.parts_option(source)
            )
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
