"""The trained segmenter's gates, set on parts that it has never seen."""

import random
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...core.imaging import masks
from ...core.imaging.tiling import choose_scale
from ...core.inspection import cycle, instances
from ...core.inspection.encoding import EncodedImage
from ...core.inspection.settings import Gate
from ...core.inspection.supports import trained_exemplar
from ...core.progress import track
from ...core.results import TRAINED
from ...core.runtime.graphs import Run
from ...dataset.samples import Sample
from ...evaluation import calibration
from ..common.product import Product

# Kim (2024), section 4.2: on the plain product, for the trained segmenter and then for the general one.
PAPER_TRAINED = Gate((1.0, 1.0, 1.0), 0.18, 0.18)
PAPER_GENERAL = Gate((1.0, 1.0, 1.0), 0.015, 0.015)

YIELD = 0.975  # Its false alarms come on top of the general segmenter's.
LEAST_PAIRS = 20
MOST_PAIRS = 240


def negative_factors(
    run: Run, products: Sequence[Product], training: Collection[Sample], held_out: Collection[Sample], seed: int
) -> np.ndarray:
    """p_f, p_r and the IoU [pairs, 3] on held-out images, each searched for a defect that it lacks."""
    rng, pairs = random.Random(seed), []
    for product in products:
        shown = [(sample, name) for sample in product.samples if sample in training for name in sample.defects]
        for query in filter(held_out.__contains__, product.samples):
            if supports := [(sample, name) for sample, name in shown if name not in query.defects]:
                pairs.append((product, *rng.choice(supports), query))
    factors = []
    for product, support, name, query in track(rng.sample(pairs, min(len(pairs), MOST_PAIRS)), "Calibrating"):
        mask = support.load()[1][name]
        scale = choose_scale((len(mask), mask.shape[1]), masks.thickness(mask))
        marked, searched = (
            EncodedImage.encode(run, product.rgb(sample), scale, TRAINED) for sample in (support, query)
        )
        finding = cycle.look(searched, trained_exemplar(name, scale, [(marked, mask)]), PAPER_TRAINED, 0.0, False)
        factors.append((finding.p_forward, finding.p_reverse, finding.cycle_iou))
    return np.reshape(factors, (-1, 3))


def choose_gates(
    general: Mapping[str, Gate], factors: np.ndarray, preset: str
) -> tuple[dict[str, Gate], dict[str, Gate]]:
    """The trained segmenter's gates and the general one's. The gate "paper" is never calibrated."""
    trained = {"paper": PAPER_TRAINED}
    general = {**general, "paper": PAPER_GENERAL}
    if len(factors) < LEAST_PAIRS:
        trained |= {"default": PAPER_TRAINED, "off": Gate(general["off"].powers, 0.5, 0.5)}
        return trained, general | ({"default": PAPER_GENERAL} if preset == "paper" else {})
    for name in ("default", "off"):
        # As logits, since a probability extrapolated past 1 would be a threshold that no defect reaches.
        logits = instances.logit(general[name].confidence(*factors.T))
        level = float(instances.sigmoid(np.array(calibration.upper_threshold(logits, YIELD) + 1e-3)))
        trained[name] = Gate(general[name].powers, level, level)
    return trained, general
