"""From products to a checkpoint that holds a trained DINOv, ahead of the general segmenter."""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch

from ...core.errors import InputError
from ...core.inspection.settings import Controls, InspectorSettings
from ...dataset.parts import PartOf
from ...dataset.samples import Sample
from ..checkpoint import Checkpoint
from ..common import splits
from ..common.loop import ResumeState
from ..common.product import Product
from ..common.torch_runner import TorchRunner
from ..inspection_network import InspectionNetwork
from ..matcher.default import GATES, default_checkpoint
from . import gates
from .config import DinovConfig
from .episodes import Episodes
from .network import Dinov, load_swin
from .optimising import make_accelerator, optimise

VALIDATION_PARTS = 6  # One marked part in this many is held out.


def train_segmenter(
    roots: Sequence[Path],
    out: Path,
    config: DinovConfig,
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
    held_out = {s for pair in zip(products, usable, strict=True) for s in _hold_out(*pair, config.seed)}
    training = {sample for samples in usable for sample in samples} - held_out
    if not any(sample.defects for sample in training):
        raise InputError("training a segmenter needs marked defects, and these products have none")

    torch.manual_seed(config.seed)
    base = Checkpoint.load(init) if init else default_checkpoint()
    segmenter = base.network
    if not isinstance(segmenter, InspectionNetwork) or (init and not segmenter.trained):
        raise InputError(f"--init takes a checkpoint from `train segmenter`, and {init} is not one")
    network = segmenter.trained or Dinov(load_swin(config.backbone), config.shape)
    episodes, validation = (Episodes(products, s, network.shape.size, s is training) for s in (training, held_out))
    # The budget may change between an interrupt and the resume.
    options = replace(config, steps=0, minutes=0), init, withheld, accelerator.num_processes
    resume = ResumeState.beside(out, options, sorted(sample.path for sample in training))
    progress = optimise(network, episodes, validation if validation.marked else None, config, accelerator, resume)
    accelerator.end_training()
    if not accelerator.is_main_process:
        return None

    factors = gates.negative_factors(TorchRunner(network.graphs()), products, held_out, config.seed)
    trained, general = gates.choose_gates(GATES, factors, config.preset)
    segmenter.trained, segmenter.probe = network.cpu(), None
    report = {
        "recipe": asdict(replace(config, shape=network.shape)),
        "classes": [f"{roots[index].stem}/{name}" for index, name in episodes.marked],
        "training_images": len(training),
        "calibration_pairs": len(factors),
        "calibrated": len(factors) >= gates.LEAST_PAIRS,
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
    resume.clear()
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
