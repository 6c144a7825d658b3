"""From products to a checkpoint that holds a trained DINOv, ahead of the general segmenter."""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch

from ...core.errors import InputError
from ...core.settings import Controls, InspectorSettings
from ..checkpoint import Checkpoint
from ..loop import Journal
from ..parts import PartOf
from ..product import splits
from ..product.product import Product
from ..product.sample import Sample
from ..runner import TorchRunner
from ..segmenter.default import GATES, default_checkpoint
from ..segmenter.network import Segmenter
from . import thresholds
from .episodes import Episodes
from .network import Dinov, load_swin
from .optimising import make_accelerator, optimise
from .recipes import Recipe

VALIDATION_PARTS = 6  # One marked part in this many is held out.


def train_segmenter(
    roots: Sequence[Path],
    out: Path,
    recipe: Recipe,
    part_of: PartOf,
    init: Path | None = None,
    withheld: Sequence[str] = (),
) -> Checkpoint | None:
    """Write the checkpoint to `out`, and return it. With several processes, all but the first return None."""
    accelerator = make_accelerator()
    products = [Product(root, part_of, Controls()) for root in roots]
    if strangers := set(withheld) - {name for product in products for name in product.defects}:
        raise InputError(f"no product has a defect called {strangers.pop()!r}")
    usable = [[sample for sample in product.samples if not set(withheld) & set(sample.defects)] for product in products]
    held_out = {s for pair in zip(products, usable, strict=True) for s in _hold_out(*pair, recipe.seed)}
    training = {sample for samples in usable for sample in samples} - held_out
    if not any(sample.defects for sample in training):
        raise InputError("training a segmenter needs marked defects, and these products have none")

    torch.manual_seed(recipe.seed)
    base = Checkpoint.load(init) if init else default_checkpoint()
    segmenter = base.network
    if not isinstance(segmenter, Segmenter) or (init and not segmenter.trained):
        raise InputError(f"--init takes a checkpoint from `train segmenter`, and {init} is not one")
    network = segmenter.trained or Dinov(load_swin(recipe.backbone), recipe.shape)
    episodes, validation = (Episodes(products, s, network.shape.size, s is training) for s in (training, held_out))
    # The budget may change between an interrupt and the resume.
    options = replace(recipe, steps=0, minutes=0), init, withheld, accelerator.num_processes
    journal = Journal.beside(out, options, sorted(sample.path for sample in training))
    progress = optimise(network, episodes, validation if validation.marked else None, recipe, accelerator, journal)
    accelerator.end_training()
    if not accelerator.is_main_process:
        return None

    factors = thresholds.negative_factors(TorchRunner(network.graphs()), products, held_out, recipe.seed)
    trained, general = thresholds.choose_gates(GATES, factors, recipe.preset)
    segmenter.trained, segmenter.probe = network.cpu(), None
    report = {
        "recipe": asdict(replace(recipe, shape=network.shape)),
        "classes": [f"{roots[index].stem}/{name}" for index, name in episodes.marked],
        "training_images": len(training),
        "calibration_pairs": len(factors),
        "calibrated": len(factors) >= thresholds.LEAST_PAIRS,
        **progress,
    }
    seen = {product.digests[sample] for product in products for sample in product.samples if sample in training}
    document = {
        "task": "inspect",
        "settings": asdict(InspectorSettings(general, trained_gates=trained)),
        "training": report,
        "seen": sorted(seen | set(base.manifest.get("seen", ()))),  # `enroll` must not calibrate on these.
    }
    checkpoint = Checkpoint(segmenter, document)
    checkpoint.save(out)
    journal.clear()
    return checkpoint


def _hold_out(product: Product, samples: Sequence[Sample], seed: int) -> list[Sample]:
    """Some parts of each defect, and the good parts that `enroll` will want for its own calibration."""
    parts = [product.parts[sample] for sample in samples]
    chosen = splits.calibrating_parts(samples, parts, 0.95, seed) if samples else set()
    for defect in product.defects:
        showing = sorted({part for sample, part in zip(samples, parts, strict=True) if defect in sample.defects})
        spare = len(showing) // VALIDATION_PARTS - len(chosen.intersection(showing))
        chosen.update(random.Random(seed).sample(sorted(set(showing) - chosen), max(0, spare)))
    return [sample for sample, part in zip(samples, parts, strict=True) if part in chosen]
