"""anomalib's AnomalyDINO beside `enroll`: defective test images that pass. Needs benchmarks/requirements.txt.

The peer gets the same reference and calibration images, at the 448 px of its paper.
"""

import json
from collections.abc import Sequence

import numpy as np
import torch

from looktwice.core.imaging import images
from looktwice.dataset.samples import Sample
from looktwice.evaluation import calibration
from looktwice.train.common import pretrained
from looktwice.train.enroll import yield_budget

from . import common, enrolment

SIZE = 448


def good_images(product: str) -> tuple[list[Sample], list[Sample]]:
    """References and calibration images. Where `enroll` cannot calibrate, the peer gets half for each."""
    good = [sample for sample in enrolment.samples("fit", product) if not sample.defects]
    held_out = enrolment.calibrating(product) or good[1::2]
    return [sample for sample in good if sample not in held_out], held_out


@torch.no_grad()
def peer_scores(product: str) -> tuple[np.ndarray, np.ndarray]:
    """For the calibration images and the test images, computed once."""
    file = common.WORK / f"anomaly-dino-{product}.json"
    if not file.exists():
        from anomalib.models.image.anomaly_dino.torch_model import AnomalyDINOModel  # pyright: ignore

        model, normalise = (
            AnomalyDINOModel(),
            pretrained.Normalise([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        )

        def run(samples: Sequence[Sample]) -> list:
            frames = (images.resize(images.to_rgb(images.load(s.path), None), SIZE, SIZE) for s in samples)
            return [model(normalise(torch.tensor(frame)[None])) for frame in frames]

        references, held_out = good_images(product)
        run(references)
        model.fit()
        model.eval()
        scored = [[float(a.pred_score) for a in run(group)] for group in (held_out, enrolment.samples("test", product))]
        file.write_text(json.dumps(scored))
    held_out, test = json.loads(file.read_bytes())
    return np.array(held_out), np.array(test)


def main() -> None:
    totals = np.zeros(3, int)
    for product in enrolment.WITH_GOOD:
        (held_out, test), ours = peer_scores(product), enrolment.outcomes(product)
        defective = np.array([outcome.defective for outcome in ours])
        we_pass = np.array([outcome.verdict == "pass" for outcome in ours])
        parts = np.array([enrolment.part_of(sample.path) for sample in good_images(product)[1]])
        # In the units of the joint score, for which `calibrate` has its margin.
        held_out, test = held_out / held_out.std(), test / held_out.std()
        level, _ = yield_budget.calibrate(held_out, parts, enrolment.YIELD) or (
            calibration.upper_threshold(held_out, enrolment.YIELD),
            0,
        )
        matched = np.sort(test[~defective])[we_pass[~defective].sum() - 1]
        passes = {
            "looktwice": we_pass,
            "AnomalyDINO": test < level,
            "AnomalyDINO at our measured yield": test <= matched,
        }
        totals += [passed[defective].sum() for passed in passes.values()]
        for name, passed in passes.items():
            print(
                f"{product}, {name}: misses {passed[defective].sum()} of {defective.sum()}, "
                f"yield {passed[~defective].mean():.1%}"
            )
    print("misses in all, in that order:", *totals)


if __name__ == "__main__":
    main()
