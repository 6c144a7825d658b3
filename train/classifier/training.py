"""From a folder per class to a calibrated open-set classifier."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

from ...core.classifier import BATCH, ClassifierSettings, signals
from ...core.errors import InputError
from ...core.imaging import images
from ...core.progress import console, track
from ...dataset.parts import PartOf
from ...evaluation import calibration
from ..checkpoint import Checkpoint
from ..common.loop import ResumeState, loader_workers
from ..common.torch_runner import best_device, mixed_precision
from . import scoring
from .assembly import assemble
from .base_models import train_base
from .config import ClassifierConfig
from .cross_validation import CrossValidation, Looks, fit_head
from .data import Images
from .prompts import GROUPS, train_prompts
from .text import encode_sentences

NEIGHBOURS = 5
LARGEST_BANK = 50_000
CALIBRATION_IMAGES = 2000
SPARED = 5  # One part in this many is never shown to the prompts, or to a base model trained from scratch.

Classes = Mapping[str, Sequence[Path]]


def train_classifier(
    classes: Classes,
    config: ClassifierConfig,
    sentences: Mapping[str, Sequence[str]],
    unknown: Sequence[Path] = (),
    resume: ResumeState | None = None,
    part_of: PartOf = str,
) -> Checkpoint:
    """`unknown` images only help to choose how much the prompted pass counts."""
    training = Training(classes, config, unknown, part_of)
    text = encode_sentences(config.text_model, [sentences[name] for name in classes]) if config.share != 0 else None
    training.fit_base(resume)
    if text:
        training.fit_prompts(text, resume)
    return training.calibrate()


class Training:
    """The three stages, in order. They stand apart so that benchmarks can try many prompts on one base model."""

    def __init__(
        self, classes: Classes, config: ClassifierConfig, unknown: Sequence[Path] = (), part_of: PartOf = str
    ) -> None:
        if not 0 < config.accept < 1:
            raise InputError(f"the share to accept must lie between 0 and 1, not {config.accept}")
        torch.manual_seed(config.seed)
        self.names, self.config, self.device = list(classes), config, best_device()
        paths = [path for each in classes.values() for path in each]
        counts = torch.tensor([*map(len, classes.values())])
        window = images.find_window(map(_load, track([*paths, *unknown], "Reading images")))
        self.labels = torch.repeat_interleave(counts).to(self.device)
        self.parts = _numbered(map(part_of, paths)).to(self.device)
        place = torch.cat([_places(name, each, part_of) for name, each in classes.items()]).to(self.device)
        self.banked = place < max(1, LARGEST_BANK * len(self.parts.unique()) // len(paths) // len(counts))
        self.spared = (place % SPARED == 1) & (place < SPARED * max(1, CALIBRATION_IMAGES // len(counts)))
        network, preprocessing = assemble(
            config, self.names, int(self.banked.sum()), min(NEIGHBOURS, int(counts.min()) - 1)
        )
        self.network = network.to(self.device)
        self.images = Images(paths, self.labels, preprocessing, window)
        self.unknown = Images(unknown, torch.zeros(len(unknown), dtype=torch.long), preprocessing, window)
        self.steps = 0

    def fit_base(self, resume: ResumeState | None = None) -> None:
        network, config = self.network, self.config
        if config.scratch:
            train_base(network, self.images.only(_indices(~self.spared)), config.scratch, config.seed, resume)
        self.plain = self._encode(self.images, torch.full_like(self.labels, -1))
        unit = functional.normalize(self.plain)
        if not network.shape.own_head:
            network.head = fit_head(unit, self.labels, len(self.names))
        elif config.classifier and (network.logits(self.plain).argmax(dim=1) == self.labels).float().mean() < 0.5:
            raise InputError(
                f"{config.classifier!r} gets most of these images wrong: name the folders after its labels, "
                "or list them in its order with --classes"
            )
        network.bank = unit[self.banked]
        network.centres.fit(unit, self.labels)

    def fit_prompts(self, sentences: Sequence[torch.Tensor], resume: ResumeState | None = None) -> None:
        shown, text = _indices(~self.spared), [group.to(self.device) for group in sentences]
        self.steps = train_prompts(self.network, self.images.only(shown), self.plain[shown], text, self.config, resume)

    def calibrate(self) -> Checkpoint:
        network, config, twice = self.network, self.config, self.config.share != 0
        own = self._encode(self.images, self.labels) if twice else self.plain
        # On spare training images, a VGG32's second pass gained only against the unprompted features.
        reference, mix = (self.plain, scoring.SCRATCH_MIX) if config.scratch else (own, scoring.MIX)
        network.prompted_bank = functional.normalize(reference)[self.banked]
        network.prompted_centres.fit(functional.normalize(reference), self.labels)
        look_again = self._prompted if twice else self._plain
        validation = CrossValidation(
            network, self.labels, self.parts, self.plain, own, reference, self.banked, look_again
        )
        # A model that has trained on an image is too sure of it.
        usable = _indices(self.spared if config.scratch or config.paper else torch.ones_like(self.spared))
        drawn = usable[torch.randperm(len(usable))[:CALIBRATION_IMAGES]]
        if (independent := len(self.parts[drawn].unique())) < (needed := calibration.least_count(config.accept)):
            console.print(
                f"Only {independent} parts could be held out, and accepting {config.accept:.1%} takes {needed}: "
                "the threshold is an extrapolation. Add images of more for one that can be relied on."
            )
        looks = validation.known(drawn)
        training_bias = self._training_bias(looks)

        def passes(looks: Looks) -> scoring.Passes:
            return scoring.Passes(
                looks.plain, looks.prompted - training_bias * ~self.spared.cpu().numpy()[looks.index, None]
            )

        known, plain = passes(looks), scoring.SOFTMAX
        settings = ClassifierSettings(
            self.names, self.images.preprocessing, self.images.window, plain, plain, 0, 0, None, 0
        )
        trials, gain = [], None
        if config.paper:
            settings = scoring.as_in_the_paper(settings, known, config.accept)
        else:
            if twice and len(self.unknown):
                trials = [(known, self._look_at_unknown())]
            elif twice and len(self.names) >= GROUPS:
                trials = [(passes(a), scoring.Passes(b.plain, b.prompted)) for a, b in validation.left_out(drawn)]
            settings, gain = scoring.calibrate(settings, known, trials, config.accept, config.share, mix)
        report = {
            "recipe": asdict(config),
            "prompt_steps": self.steps,
            "training_images": len(self.images),
            "held_out_images": len(drawn),
            "held_out_accuracy": float((looks.classes == self.labels.cpu().numpy()[looks.index]).mean()),
            "accept_lower_bound": calibration.lower_bound(config.accept, independent),
            "prompt_gain": gain and {"auroc": gain[0], "error": gain[1], "real_unknowns": len(self.unknown)},
            "second_pass_rate": float(settings.in_doubt(settings.plain(known.plain)).mean()),
        }
        return Checkpoint(network, {"task": "classify", "settings": asdict(settings), "training": report})

    @torch.no_grad()
    def _encode(self, pictures: Images, classes: torch.Tensor) -> torch.Tensor:
        """Features under each picture's class prompt, or for -1 under none."""
        size = BATCH * (8 if self.device.type == "cuda" or pictures.preprocessing.size <= 64 else 1)
        batches = track(DataLoader(pictures, size, num_workers=loader_workers()), "Encoding")
        with mixed_precision(self.device):
            pairs = zip(batches, classes.split(size), strict=True)
            return torch.cat([self.network.features(pixels.to(self.device), chosen + 1) for pixels, chosen in pairs])

    def _prompted(self, index: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return self._encode(self.images.only(index), classes)

    def _plain(self, index: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        return self.plain[index]

    def _training_bias(self, looks: Looks) -> np.ndarray:
        """How much more the prompts lift each signal on images that they trained on than on spared ones."""
        lift, spared = looks.prompted - looks.plain, self.spared.cpu().numpy()[looks.index]
        if not self.steps or spared.all() or not spared.any():
            return np.zeros(lift.shape[1])
        return (lift[~spared].mean(axis=0) - lift[spared].mean(axis=0)).clip(min=0)

    @torch.no_grad()
    def _look_at_unknown(self) -> scoring.Passes:
        rows = []
        for pixels in track(DataLoader(self.unknown, BATCH), "Looking at the unknown"):
            pixels = pixels.to(self.device)
            with mixed_precision(self.device):
                first = self.network.features(pixels, torch.zeros(len(pixels), dtype=torch.long, device=self.device))
            chosen = self.network.logits(first).argmax(dim=1)
            with mixed_precision(self.device):
                second = self.network.features(pixels, chosen + 1)
            reads = self.network.read(first, 0 * chosen), self.network.read(second, chosen + 1)
            rows.append([signals(*(values.cpu().numpy() for values in (*read, chosen))) for read in reads])
        return scoring.Passes(*map(np.concatenate, zip(*rows, strict=True)))


def _numbered(names: Iterable[str]) -> torch.Tensor:
    numbers: dict[str, int] = {}
    return torch.tensor([numbers.setdefault(name, len(numbers)) for name in names])


def _places(name: str, paths: Sequence[Path], part_of: PartOf) -> torch.Tensor:
    """For each image of a class, its part's place in a random order."""
    parts = _numbered(map(part_of, paths))
    if not parts.any():
        raise InputError(f"by --parts, all of class {name!r} shows one part: add images of another")
    return torch.randperm(int(parts.max()) + 1)[parts]


def _load(path: Path) -> np.ndarray:
    with images.naming(path):
        return images.load(path)


def _indices(chosen: torch.Tensor) -> torch.Tensor:
    return chosen.nonzero()[:, 0]
