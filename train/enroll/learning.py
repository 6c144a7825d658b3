"""Fit a `Probe`: a bank of normal patches, and perceptrons that tell each defect's patches from the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...core.imaging.tiling import relative
from ...core.inspection.encoding import EncodedImage, EncodedTile
from ...core.inspection.matcher import clear_patches, thinned
from ...core.progress import track
from ..common.loop import minimise
from ..common.splits import FOLDS
from ..common.torch_runner import mixed_precision
from .probe import REPEATS, Probe, distances

BANK = 8192  # However many images there are, so a request's cost is bounded.
CANDIDATES = 60_000
NORMAL_ROWS = 160_000
DEFECT_ROWS = 40_000
STEPS = 600
DROPOUT = 0.2


@dataclass(frozen=True)
class TrainingSample:
    """One image to learn from. It is encoded on demand, so that memory does not grow with the product."""

    encoded: Callable[[], EncodedImage]
    cover: np.ndarray  # [defects, patches down, patches across]
    part: int
    fold: int
    reference: bool  # Whether its unmarked patches may teach what is normal.

    @property
    def clear(self) -> np.ndarray:
        return clear_patches(self.cover.max(axis=0, initial=0)) & self.reference


@dataclass(frozen=True)
class Learned:
    probe: Probe
    distances: Sequence[Sequence[torch.Tensor]]  # For each example's tiles, from the other parts' patches.

    @torch.no_grad()
    def unseen_logits(self, index: int, example: TrainingSample, encoded: EncodedImage) -> np.ndarray:
        """What the product would score a example if it had never seen its part."""
        members = list(self.probe.members)
        members = members if example.fold < 0 else members[example.fold : example.fold + 1]
        stored = iter(self.distances[index])
        return encoded.assemble(lambda tile: self.probe.logits(_features(tile), next(stored), members)[0].numpy())


def learn(examples: Sequence[TrainingSample]) -> Learned:
    defects = len(examples[0].cover)
    bank, owners = _choose_bank(examples)
    probe = Probe(bank.shape[1], defects, len(bank), FOLDS if defects else 0)
    probe.bank.copy_(bank)
    measured = []
    for example in track(examples, "Measuring"):
        encoded, others = example.encoded(), bank[owners != example.part]
        with mixed_precision(bank.device):
            measured.append([distances(_features(tile), others if len(others) else bank) for tile in encoded.tiles])
    probe.usual_distance.copy_(
        torch.cat([tile.flatten(0, 2)[::7] for tiles in measured for tile in tiles]).median(0)[0]
    )
    if defects:
        rows = [row for pair in zip(examples, measured, strict=True) for row in _rows(probe, *pair, len(examples))]
        inputs, targets, weights, folds = map(torch.cat, zip(*rows, strict=True))
        rows.clear()
        typical = inputs[:: max(1, len(inputs) // 20_000)].float()
        probe.mean.copy_(typical.mean(dim=0))
        probe.gain.copy_(1 / (typical.std(dim=0) + 1e-3))
        if len(set(owners.tolist())) == 1:  # A lone part has no others to be measured from.
            probe.gain.view(2, -1)[:, -2 * REPEATS :] = 0
        for fold, member in enumerate(probe.members):
            _fit(probe, member, inputs, targets, weights, folds != fold)
    return Learned(probe.eval(), measured)


def _features(tile: EncodedTile) -> torch.Tensor:
    return torch.from_numpy(tile.features)


def _own(chosen: np.ndarray, tile: EncodedTile, values: torch.Tensor) -> torch.Tensor:
    """The rows of a tile's `values` [1, h, w, C] for the chosen patches that it answers for."""
    return values[0][tile.own_within][torch.from_numpy(chosen[tile.own])]


def _choose_bank(examples: Sequence[TrainingSample]) -> tuple[torch.Tensor, torch.Tensor]:
    """Normal patches and their parts. Half are drawn blindly, and half where the rest cover worst."""
    pieces, owners = [], []
    for example in track(examples, "Encoding"):
        chosen = thinned(example.clear, max(1, CANDIDATES // len(examples)))
        pieces += [_own(chosen, tile, _features(tile)) for tile in example.encoded().tiles]
        owners += [example.part] * int(chosen.sum())
    patches = torch.cat(pieces)
    picked = latest = torch.randperm(len(patches))[: BANK // 2]
    nearness = torch.full((len(patches),), -torch.inf)
    while len(picked) < min(BANK, len(patches)):
        with mixed_precision(patches.device):
            nearness = nearness.maximum(torch.cat([(c @ patches[latest].T).amax(dim=1) for c in patches.split(4096)]))
        nearness[picked] = torch.inf
        worst = nearness.argsort()[: min(BANK // 4, len(patches) - len(picked))]
        latest = worst[torch.randperm(len(worst))[: min(BANK // 16, BANK - len(picked))]]
        picked = torch.cat([picked, latest])
    return patches[picked], torch.tensor(owners)[picked]


def _rows(
    probe: Probe, example: TrainingSample, measured: Sequence[torch.Tensor], examples: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Inputs, targets, sampling weights and folds for a share of a example's patches."""
    target = relative(example.cover)
    target[target < 0.3] = 0
    marked, bare = target.any(axis=0), ~example.cover.any(axis=0) & example.reference
    marked = thinned(marked, max(8, 2 * DEFECT_ROWS // examples))
    share = max(8, NORMAL_ROWS // examples)
    chosen = marked | thinned(bare & ~example.clear, share // 8) | thinned(bare, share)
    for tile, distance in zip(example.encoded().tiles, measured, strict=True):
        targets = torch.from_numpy(target[:, *tile.own][:, chosen[tile.own]].T)
        weights = targets.amax(dim=1) / max(1e-6, float(target.max(axis=0)[marked].sum()))  # Each image weighs alike.
        inputs = _own(chosen, tile, probe.describe(_features(tile), distance)).half()
        yield inputs, targets, weights, torch.full((len(targets),), example.fold)


def _fit(
    probe: Probe,
    member: nn.Module,
    inputs: torch.Tensor,
    targets: torch.Tensor,
    weights: torch.Tensor,
    usable: torch.Tensor,
) -> None:
    positive, negative = ((usable & among).nonzero()[:, 0] for among in (weights > 0, weights == 0))
    if not len(negative):  # This fold holds every reference.
        negative = (weights == 0).nonzero()[:, 0]
    hard = negative

    def score(rows: torch.Tensor, dropout: float) -> torch.Tensor:
        with mixed_precision(inputs.device):
            return member(functional.dropout(probe.standardise(inputs[rows].float()), dropout)).float()

    def loss(step: int) -> torch.Tensor:
        nonlocal hard
        if step % 100 == 99:  # A part fails on its worst patch, so the worst normal patches matter most.
            with torch.no_grad():
                worst = torch.cat([score(rows, 0).amax(dim=1) for rows in negative.split(4096)])
            hard = negative[worst.topk(max(1, len(negative) // 50)).indices]
        drawn = [pool[torch.randint(len(pool), (128,))] for pool in (negative, hard)]
        rows = torch.cat([positive[torch.multinomial(weights[positive], 64, replacement=True)], *drawn])
        return functional.binary_cross_entropy_with_logits(score(rows, DROPOUT), targets[rows])

    minimise(loss, [(member, 3e-3)], STEPS, "defect probe")
