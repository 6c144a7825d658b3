"""From products to a checkpoint that holds a trained DINOv, ahead of the general segmenter."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch

from ...core.errors import InputError
from ...core.inspection.settings import Controls, InspectorSettings
from ...core.progress import console
from ...dataset.parts import PartOf, check_parts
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
    sources: Mapping[Path, Sequence[Sample]],
    out: Path,
    config: DinovConfig,
    part_of: PartOf,
    init: Path | None = None,
    withheld: Sequence[str] = (),
) -> Checkpoint | None:
    """Train on each product's samples, write the checkpoint to `out`, and return it.

    With several processes, all but the first return None.
    """
    accelerator = make_accelerator()
    check_parts(part_of, (sample.path for samples in sources.values() for sample in samples))
    products = [Product(samples, part_of, Controls()) for samples in sources.values()]
    if strangers := set(withheld) - {name for product in products for name in product.defects}:
        raise InputError(f"no product has a defect called {strangers.pop()!r}")
    unlocated = sum(bool(names) for product in products for names in product.unlocated.values())
    if unlocated and accelerator.is_main_process:
        console.print(f"Leaving out {unlocated} image(s) with a defect that has no mask or box. `enroll` can use them.")
    training, held_out = set(), set()
    for product in products:
        usable = _usable(product, withheld)
        held_out.update(_hold_out(product, usable, config.seed))
        training.update(sample for sample in usable if sample not in held_out)
    if not any(sample.defects for sample in training):
        raise InputError("training a segmenter needs defects with masks or boxes, and these products have none")

    torch.manual_seed(config.seed)
    base = Checkpoint.load(init) if init else default_checkpoint()
    segmenter = base.network
    if not isinstance(segmenter, InspectionNetwork) or (init and not segmenter.trained):
        raise InputError(f"--init takes a checkpoint from `train segmenter`, and {init} is not one")
    network = segmenter.trained or Dinov(load_swin(config.backbone), config.shape)
    episodes = Episodes(products, training, network.shape.size, augment=True)
    validation = Episodes(products, held_out, network.shape.size, augment=False)
    # The budget may change between an interrupt and the resume.
    options = replace(config, steps=0, minutes=0), init, withheld, accelerator.num_processes
    resume = ResumeState.beside(out, options, sorted(sample.path for sample in training))
    progress = optimise(network, episodes, validation if validation.marked else None, config, accelerator, resume)
    accelerator.end_training()
    if not accelerator.is_main_process:
        return None

    factors = gates.negative_factors(TorchRunner(network.graphs()), products, training, held_out, config.seed)
    trained, general = gates.choose_gates(GATES, factors, config.preset)
    digests = {sample: product.digests[sample] for product in products for sample in product.samples}
    inherited = base.manifest.get("seen", ())
    segmenter.trained = network.cpu()
    segmenter.probe = segmenter.landmarks = None
    report = {
        "recipe": asdict(replace(config, shape=network.shape)),
        "classes": [f"{list(sources)[index].stem}/{name}" for index, name in episodes.marked],
        "training_images": len(training),
        "calibration_pairs": len(factors),
        "calibrated": len(factors) >= gates.LEAST_PAIRS,
        "image_digests": sorted({*(digests[sample] for sample in training | held_out), *inherited}),
        **progress,
    }
    document = {
        "task": "inspect",
        "settings": asdict(InspectorSettings(general, trained_gates=trained)),
        "training": report,
        # `enroll` must not calibrate on these.
        "seen": sorted({*(digests[sample] for sample in training), *inherited}),
    }
    checkpoint = Checkpoint(segmenter, document)
    checkpoint.save(out)
    resume.clear()
    return checkpoint


def _usable(product: Product, withheld: Sequence[str]) -> list[Sample]:
    """Whatever is not marked in a training image is taught as normal, so one with an unmarked defect cannot be used."""
    return [
        sample
        for sample in product.samples
        if not product.unlocated[sample] and not set(withheld) & set(sample.defects)
    ]


def _hold_out(product: Product, samples: Sequence[Sample], seed: int) -> list[Sample]:
    """Some parts of each defect, and the good parts that `enroll` will want for its own calibration."""
    parts = [product.parts[sample] for sample in samples]
    chosen = splits.calibrating_parts(samples, parts, 0.95, seed) if samples else set()
    for defect in product.defects:
        showing = sorted({part for sample, part in zip(samples, parts, strict=True) if defect in sample.defects})
        spare = len(showing) // VALIDATION_PARTS - len(chosen.intersection(showing))
        chosen.update(random.Random(seed).sample(sorted(set(showing) - chosen), max(0, spare)))
    return [sample for sample, part in zip(samples, parts, strict=True) if part in chosen]
