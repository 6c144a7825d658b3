"""From a folder per class to a calibrated open-set classifier."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

from ...core.classifier import BATCH, ClassifierSettings, signals
from ...core.errors import InputError
from ...core.imaging import images, levels
from ...core.progress import console, track
from ...dataset.digests import digest
from ...dataset.parts import PartOf, check_parts
from ...evaluation import calibration
from ..checkpoint import Checkpoint
from ..common import frames
from ..common.loop import ResumeState, loader_workers
from ..common.repeats import describe_repeats
from ..common.torch_runner import best_device, mixed_precision
from . import scoring
from .assembly import assemble, input_size
from .base_models import train_base
from .config import ClassifierConfig
from .cross_validation import CrossValidation, Looks, fit_head
from .data import Images
from .parts import CALIBRATION_IMAGES, Parts, find_parts
from .prompts import GROUPS, train_prompts
from .text import encode_sentences

NEIGHBOURS = 5
STORED_UNKNOWNS = 500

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
        given = [path for each in classes.values() for path in each]
        check_parts(part_of, given)
        self.named_parts = part_of is not str
        digests, window = _read(given, unknown)
        classes, self.frames = frames.of_classes(classes, window, input_size(config))
        paths = [path for each in classes.values() for path in each]
        self.digests = [digests[path] for path in paths]
        counts = torch.tensor([len(each) for each in classes.values()])
        self.labels = torch.repeat_interleave(counts).to(self.device)
        self.parts = Parts.of(map(part_of, paths), self.labels, self.names)
        neighbours = min(NEIGHBOURS, int(counts.min()) - 1)
        network, preprocessing = assemble(config, self.names, int(self.parts.banked.sum()), neighbours)
        self.network = network.to(self.device)
        self.images = Images(paths, self.labels, preprocessing, window)
        self.unknown = Images(unknown, torch.zeros(len(unknown), dtype=torch.long), preprocessing, window)
        self.steps = 0

    def fit_base(self, resume: ResumeState | None = None) -> None:
        network, config = self.network, self.config
        if config.scratch:
            self._join_repeats(None)
            train_base(network, self.images.only(_indices(~self.parts.spared)), config.scratch, config.seed, resume)
        self.plain = self._encode(self.images, torch.full_like(self.labels, -1))
        if not config.scratch:
            self._join_repeats(self.plain)
        unit = functional.normalize(self.plain)
        if not network.shape.own_head:
            network.head = fit_head(unit, self.labels, len(self.names))
        elif config.classifier and (network.logits(self.plain).argmax(dim=1) == self.labels).float().mean() < 0.5:
            raise InputError(
                f"{config.classifier!r} gets most of these images wrong: name the folders after its labels, "
                "or list them in its order with --classes"
            )
        network.bank = unit[self.parts.banked]
        network.shape = replace(network.shape, bank=len(network.bank))
        network.centres.fit(unit, self.labels)

    def _join_repeats(self, features: torch.Tensor | None) -> None:
        """Unless the user has named the parts, make one part of the pictures that seem to show one."""
        if self.named_parts:
            return
        described = self.images.thumbnails() if features is None else features.cpu().numpy()
        found = find_parts(described, self.labels.cpu().numpy(), self.digests, thumbnails=features is None)
        if len(set(found)) < len(found):
            self.parts = Parts.of(found, self.labels, self.names)
            console.print(describe_repeats(len(found), self.parts.count))

    def fit_prompts(self, sentences: Sequence[torch.Tensor], resume: ResumeState | None = None) -> None:
        shown = _indices(~self.parts.spared)
        text = [group.to(self.device) for group in sentences]
        self.steps = train_prompts(self.network, self.images.only(shown), self.plain[shown], text, self.config, resume)

    def calibrate(self) -> Checkpoint:
        config, twice = self.config, self.config.share != 0
        validation = self._cross_validation()
        drawn, independent = self._draw_held_out()
        looks = validation.known(drawn)
        training_bias = self._training_bias(looks)

        def passes(looks: Looks) -> scoring.Passes:
            trained_on = ~self.parts.spared.cpu().numpy()[looks.index, None]
            return scoring.Passes(looks.plain, looks.prompted - training_bias * trained_on)

        known = passes(looks)
        unknown = self._look_at_unknown() if len(self.unknown) else None
        settings = ClassifierSettings(
            classes=self.names,
            preprocessing=self.images.preprocessing,
            window=self.images.window,
            plain=scoring.SOFTMAX,
            prompted=scoring.SOFTMAX,
            share=0,
            vote=0,
            doubt=None,
            threshold=0,
            frames=self.frames,
        )
        trials, gain = [], None
        if config.paper:
            settings = scoring.as_in_the_paper(settings, known, config.accept)
        else:
            if twice and unknown:
                trials = [(known, unknown)]
            elif twice and len(self.names) >= GROUPS:
                for stays, left_out in validation.left_out(drawn):
                    trials.append((passes(stays), scoring.Passes(left_out.plain, left_out.prompted)))
            mix = scoring.SCRATCH_MIX if config.scratch else scoring.MIX
            settings, gain = scoring.calibrate(settings, known, trials, config.accept, config.share, mix)
        report = {
            "recipe": asdict(config),
            "prompt_steps": self.steps,
            "training_images": len(self.images),
            "parts": self.parts.count,
            "held_out_images": len(drawn),
            "held_out_accuracy": float((looks.classes == self.labels.cpu().numpy()[looks.index]).mean()),
            "accept_lower_bound": calibration.lower_bound(config.accept, independent),
            "prompt_gain": gain and {"auroc": gain[0], "error": gain[1], "real_unknowns": len(self.unknown)},
            "second_pass_rate": float(settings.in_doubt(settings.plain(known.plain)).mean()),
            "held_out_defects": self._unknown_scores(settings, unknown) if unknown else [],
            "image_digests": sorted(set(self.digests)),
        }
        return Checkpoint(self.network, {"task": "classify", "settings": asdict(settings), "training": report})

    def _cross_validation(self) -> CrossValidation:
        """Also stores in the network what its second pass is compared with."""
        network, twice = self.network, self.config.share != 0
        own = self._encode(self.images, self.labels) if twice else self.plain
        # On spare training images, a VGG32's second pass gained only against the unprompted features.
        reference = self.plain if self.config.scratch else own
        network.prompted_bank = functional.normalize(reference)[self.parts.banked]
        network.prompted_centres.fit(functional.normalize(reference), self.labels)
        return CrossValidation(
            network=network,
            labels=self.labels,
            parts=self.parts.numbers,
            plain=self.plain,
            own=own,
            reference=reference,
            banked=self.parts.banked,
            prompted=self._prompted if twice else self._plain,
        )

    def _draw_held_out(self) -> tuple[torch.Tensor, int]:
        """The indices of the images that set the threshold, and how many parts they show."""
        config, spared = self.config, self.parts.spared
        # A model that has trained on an image is too sure of it.
        usable = _indices(spared if config.scratch or config.paper else torch.ones_like(spared))
        drawn = usable[torch.randperm(len(usable))[:CALIBRATION_IMAGES]]
        independent = len(self.parts.numbers[drawn].unique())
        needed = calibration.least_count(config.accept)
        if independent < needed:
            console.print(
                f"Only {independent} parts could be held out, and accepting {config.accept:.1%} takes {needed}: "
                "the threshold is an extrapolation. Add images of more for one that can be relied on."
            )
        return drawn, independent

    def _unknown_scores(self, settings: ClassifierSettings, unknown: scoring.Passes) -> list[dict[str, object]]:
        """What some of the real unknowns score, by which a new threshold can be judged later."""
        scored = list(zip(self.unknown.paths, scoring.served(settings, unknown).tolist(), strict=True))
        return [
            {"image": path.name, "defects": ["unknown"], "scores": {"score": score}}
            for path, score in scored[:: math.ceil(len(scored) / STORED_UNKNOWNS)]
        ]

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
        lift = looks.prompted - looks.plain
        spared = self.parts.spared.cpu().numpy()[looks.index]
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


def _read(paths: Sequence[Path], unknown: Sequence[Path]) -> tuple[dict[Path, str], images.Window | None]:
    """Read every image before the long work. Returns the known ones' digests, and the window of their levels."""
    digests, ranges = {}, []
    for path in track(paths, "Reading images"):
        pixels = _load(path)
        digests[path] = digest(pixels)
        ranges.append(images.level_range(pixels))
    for path in unknown:
        _load(path)
    return digests, levels.choose_window(ranges)


def _load(path: Path) -> np.ndarray:
    with images.naming(path):
        return images.load(path)


def _indices(chosen: torch.Tensor) -> torch.Tensor:
    return chosen.nonzero()[:, 0]
