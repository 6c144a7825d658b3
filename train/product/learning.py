"""Fit a `Probe`: a bank of normal cells, and perceptrons that tell each defect's cells from the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...core.matching import clear_cells, thinned
from ...core.scene import Scene, View
from ...core.tiling import relative
from ..fitting import minimise
from ..progress import track
from ..runner import mixed_precision
from ..segmenter.encoder import WIDTH
from ..segmenter.probe import REPEATS, Probe, distances
from .splits import FOLDS

BANK = 8192  # However many images there are, so a request's cost is bounded.
CANDIDATES = 60_000
NORMAL_ROWS = 160_000
DEFECT_ROWS = 40_000
STEPS = 600
DROPOUT = 0.2


@dataclass(frozen=True)
class Lesson:
    """One image to learn from. It is encoded on demand, so that memory does not grow with the product."""

    scene: Callable[[], Scene]
    cover: np.ndarray  # [defects, cells down, cells across]
    part: int
    fold: int
    reference: bool  # Whether its unmarked cells may teach what is normal.

    @property
    def clear(self) -> np.ndarray:
        return clear_cells(self.cover.max(axis=0, initial=0)) & self.reference


@dataclass(frozen=True)
class Learned:
    probe: Probe
    distances: Sequence[Sequence[torch.Tensor]]  # For each lesson's tiles, from the other parts' cells.

    @torch.no_grad()
    def unseen_logits(self, index: int, lesson: Lesson, scene: Scene) -> np.ndarray:
        """What the product would score a lesson if it had never seen its part."""
        members = list(self.probe.members)
        members = members if lesson.fold < 0 else members[lesson.fold : lesson.fold + 1]
        stored = iter(self.distances[index])
        return scene.assemble(lambda view: self.probe.logits(_features(view), next(stored), members)[0].numpy())


def learn(lessons: Sequence[Lesson]) -> Learned:
    defects = len(lessons[0].cover)
    bank, owners = _choose_bank(lessons)
    probe = Probe(defects, len(bank), FOLDS if defects else 0)
    probe.bank.copy_(bank)
    measured = []
    for lesson in track(lessons, "Measuring"):
        scene, others = lesson.scene(), bank[owners != lesson.part]
        with mixed_precision(bank.device):
            measured.append([distances(_features(view), others if len(others) else bank) for view in scene.views])
    probe.usual_distance.copy_(
        torch.cat([tile.flatten(0, 2)[::7] for tiles in measured for tile in tiles]).median(0)[0]
    )
    if defects:
        rows = [row for pair in zip(lessons, measured, strict=True) for row in _rows(probe, *pair, len(lessons))]
        inputs, targets, weights, folds = map(torch.cat, zip(*rows, strict=True))
        rows.clear()
        typical = inputs[:: max(1, len(inputs) // 20_000)].float()
        probe.mean.copy_(typical.mean(dim=0))
        probe.gain.copy_(1 / (typical.std(dim=0) + 1e-3))
        if len(set(owners.tolist())) == 1:  # A lone part has no others to be measured from.
            probe.gain.view(2, -1)[:, WIDTH : WIDTH + 2 * REPEATS] = 0
        for fold, member in enumerate(probe.members):
            _fit(probe, member, inputs, targets, weights, folds != fold)
    return Learned(probe.eval(), measured)


def _features(view: View) -> torch.Tensor:
    return torch.from_numpy(view.features)


def _own(chosen: np.ndarray, view: View, values: torch.Tensor) -> torch.Tensor:
    """The rows of a tile's `values` [1, h, w, C] for the chosen cells that it answers for."""
    return values[0][view.tile.own_within][torch.from_numpy(chosen[view.tile.own])]


def _choose_bank(lessons: Sequence[Lesson]) -> tuple[torch.Tensor, torch.Tensor]:
    """Normal cells and their parts. Half are drawn blindly, and half where the rest cover worst."""
    pieces, owners = [], []
    for lesson in track(lessons, "Encoding"):
        chosen = thinned(lesson.clear, max(1, CANDIDATES // len(lessons)))
        pieces += [_own(chosen, view, _features(view)) for view in lesson.scene().views]
        owners += [lesson.part] * int(chosen.sum())
    cells = torch.cat(pieces)
    picked = latest = torch.randperm(len(cells))[: BANK // 2]
    nearness = torch.full((len(cells),), -torch.inf)
    while len(picked) < min(BANK, len(cells)):
        with mixed_precision(cells.device):
            nearness = nearness.maximum(torch.cat([(c @ cells[latest].T).amax(dim=1) for c in cells.split(4096)]))
        nearness[picked] = torch.inf
        worst = nearness.argsort()[: min(BANK // 4, len(cells) - len(picked))]
        latest = worst[torch.randperm(len(worst))[: min(BANK // 16, BANK - len(picked))]]
        picked = torch.cat([picked, latest])
    return cells[picked], torch.tensor(owners)[picked]


def _rows(
    probe: Probe, lesson: Lesson, measured: Sequence[torch.Tensor], lessons: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Inputs, targets, sampling weights and folds for a share of a lesson's cells."""
    target = relative(lesson.cover)
    target[target < 0.3] = 0
    marked, bare = target.any(axis=0), ~lesson.cover.any(axis=0) & lesson.reference
    marked = thinned(marked, max(8, 2 * DEFECT_ROWS // lessons))
    share = max(8, NORMAL_ROWS // lessons)
    chosen = marked | thinned(bare & ~lesson.clear, share // 8) | thinned(bare, share)
    for view, distance in zip(lesson.scene().views, measured, strict=True):
        targets = torch.from_numpy(target[:, *view.tile.own][:, chosen[view.tile.own]].T)
        weights = targets.amax(dim=1) / max(1e-6, float(target.max(axis=0)[marked].sum()))  # Each image weighs alike.
        inputs = _own(chosen, view, probe.describe(_features(view), distance)).half()
        yield inputs, targets, weights, torch.full((len(targets),), lesson.fold)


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
        if step % 100 == 99:  # A part fails on its worst cell, so the worst normal cells matter most.
            with torch.no_grad():
                worst = torch.cat([score(rows, 0).amax(dim=1) for rows in negative.split(4096)])
            hard = negative[worst.topk(max(1, len(negative) // 50)).indices]
        drawn = [pool[torch.randint(len(pool), (128,))] for pool in (negative, hard)]
        rows = torch.cat([positive[torch.multinomial(weights[positive], 64, replacement=True)], *drawn])
        return functional.binary_cross_entropy_with_logits(score(rows, DROPOUT), targets[rows])

    minimise(loss, [(member, 3e-3)], STEPS, "Learning the defects")
