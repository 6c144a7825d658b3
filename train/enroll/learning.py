"""Fit a `Probe`: a bank of normal patches, and perceptrons that tell each defect's patches from the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...core.inspection.encoding import EncodedImage, EncodedTile
from ...core.inspection.matcher import thinned
from ...core.progress import track
from ..common.loop import minimise
from ..common.splits import FOLDS
from ..common.torch_runner import mixed_precision
from . import weak_labels
from .probe import REPEATS, TEMPERATURE, Probe, distances
from .rows import NO_BAG, NORMAL, Bag, Rows, TrainingSample, gather_rows, own_patches, tile_features

BANK = 8192  # However many images there are, so a request's cost is bounded.
CANDIDATES = 60_000
STEPS = 600
SEARCH_STEPS = 200  # For the perceptrons that only locate weakly labelled defects.
DROPOUT = 0.2
CHUNK = 4096


@dataclass(frozen=True)
class Learned:
    probe: Probe
    distances: Sequence[Sequence[torch.Tensor]]  # For each example's tiles, from the other parts' patches.

    @torch.no_grad()
    def unseen_logits(self, index: int, example: TrainingSample, encoded: EncodedImage) -> np.ndarray:
        """What the product would score an example if it had never seen its part."""
        members = list(self.probe.members)
        if example.fold >= 0 and members:
            members = [members[example.fold]]
        stored = iter(self.distances[index])

        def tile_logits(tile: EncodedTile) -> np.ndarray:
            return self.probe.logits(tile_features(tile), next(stored), members)[0].numpy()

        return encoded.assemble(tile_logits)


def learn(examples: Sequence[TrainingSample]) -> Learned:
    defects = len(examples[0].cover)
    bank, owners = _choose_bank(examples)
    probe = Probe(width=bank.shape[1], defects=defects, bank=len(bank), members=FOLDS if defects else 0)
    probe.bank.copy_(bank)
    measured = [_measure(example, bank, owners) for example in track(examples, "Measuring")]
    some_distances = torch.cat([tile.flatten(0, 2)[::7] for tiles in measured for tile in tiles])
    probe.usual_distance.copy_(some_distances.median(dim=0).values)
    if defects:
        rows = gather_rows(probe, examples, measured)
        _standardise_inputs(probe, rows, lone_part=len(owners.unique()) == 1)
        if any(example.bags for example in examples):
            _locate_defects(probe, rows, [example.bags for example in examples])
        _fit_members(probe, rows, STEPS)
    return Learned(probe.eval(), measured)


def _choose_bank(examples: Sequence[TrainingSample]) -> tuple[torch.Tensor, torch.Tensor]:
    """Normal patches and their parts. Half are drawn at random, and half where the rest cover worst."""
    references = [example for example in examples if example.reference]
    shared_among = sum(example.reference or not example.bags for example in examples)
    pieces, owners = [], []
    for example in track(references, "Encoding"):
        chosen = thinned(example.clear, max(1, CANDIDATES // shared_among))
        pieces += [own_patches(chosen, tile, tile_features(tile)) for tile in example.encoded().tiles]
        owners += [example.part] * int(chosen.sum())
    patches = torch.cat(pieces)

    picked = latest = torch.randperm(len(patches))[: BANK // 2]
    nearness = torch.full((len(patches),), -torch.inf)  # Of each patch to the nearest one picked.
    while len(picked) < min(BANK, len(patches)):
        with mixed_precision(patches.device):
            to_latest = [(chunk @ patches[latest].T).amax(dim=1) for chunk in patches.split(CHUNK)]
            nearness = nearness.maximum(torch.cat(to_latest))
        nearness[picked] = torch.inf
        worst = nearness.argsort()[: min(BANK // 4, len(patches) - len(picked))]
        latest = worst[torch.randperm(len(worst))[: min(BANK // 16, BANK - len(picked))]]
        picked = torch.cat([picked, latest])
    return patches[picked], torch.tensor(owners)[picked]


def _measure(example: TrainingSample, bank: torch.Tensor, owners: torch.Tensor) -> list[torch.Tensor]:
    """Each tile's distances from the normal patches of other parts, if there are any."""
    others = bank[owners != example.part]
    tiles = example.encoded().tiles
    with mixed_precision(bank.device):
        return [distances(tile_features(tile), others if len(others) else bank) for tile in tiles]


def _standardise_inputs(probe: Probe, rows: Rows, lone_part: bool) -> None:
    typical = rows.inputs[:: max(1, len(rows.inputs) // 20_000)].float()
    probe.mean.copy_(typical.mean(dim=0))
    probe.gain.copy_(1 / (typical.std(dim=0) + 1e-3))
    if lone_part:  # Its distances are from itself, and mean nothing, so those inputs are switched off.
        probe.gain.view(2, -1)[:, -2 * REPEATS :] = 0


def _locate_defects(probe: Probe, rows: Rows, bags: Sequence[Sequence[Bag]]) -> None:
    """Choose the positive rows of each image's bags: first by novelty, then by what the other images have taught.

    A perceptron would confirm whatever it was told of its own images, so a bag is scored by the one that never saw it.
    """
    weak_labels.choose_by_novelty(rows, bags)
    _fit_members(probe, rows, SEARCH_STEPS)
    logits = torch.zeros(rows.targets.shape)
    for fold, member in enumerate(probe.members):
        unseen = (rows.bags != NO_BAG) & (rows.folds.clamp(min=0) == fold)
        logits[unseen] = _score_all(probe, member, rows.inputs, unseen.nonzero()[:, 0])
    weak_labels.choose_by_probability(rows, bags, torch.sigmoid(logits / TEMPERATURE))
    probe.reset_members()


def _fit_members(probe: Probe, rows: Rows, steps: int) -> None:
    for fold, member in enumerate(probe.members):
        _fit(probe, member, rows, rows.folds != fold, steps)


def _score(probe: Probe, member: nn.Module, inputs: torch.Tensor, dropout: float = 0.0) -> torch.Tensor:
    with mixed_precision(inputs.device):
        return member(functional.dropout(probe.standardise(inputs.float()), dropout)).float()


@torch.no_grad()
def _score_all(probe: Probe, member: nn.Module, inputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return torch.cat([_score(probe, member, inputs[chunk]) for chunk in index.split(CHUNK)])


def _fit(probe: Probe, member: nn.Module, rows: Rows, usable: torch.Tensor, steps: int) -> None:
    """Each step draws 64 positive rows, 128 negative ones, and 128 of the negatives that score highest."""
    positive = (usable & (rows.weights > 0)).nonzero()[:, 0]
    negative = (usable & (rows.weights == NORMAL)).nonzero()[:, 0]
    if not len(negative):  # This fold holds every reference.
        negative = (rows.weights == NORMAL).nonzero()[:, 0]
    hard = negative

    def loss(step: int) -> torch.Tensor:
        nonlocal hard
        if step % 100 == 99:  # A part fails on its worst patch, so the worst normal patches matter most.
            worst = _score_all(probe, member, rows.inputs, negative).amax(dim=1)
            hard = negative[worst.topk(max(1, len(negative) // 50)).indices]
        negatives = [pool[torch.randint(len(pool), (128,))] for pool in (negative, hard)]
        positives = positive[torch.multinomial(rows.weights[positive], 64, replacement=True)]
        drawn = torch.cat([positives, *negatives])
        logits = _score(probe, member, rows.inputs[drawn], DROPOUT)
        targets = rows.targets[drawn]
        return functional.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weight=~targets.isnan())

    minimise(loss, [(member, 3e-3)], steps, "defect probe")
