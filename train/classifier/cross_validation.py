"""What each pass would say of images that the classifier had never seen, from their features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...core.classifier import signals
from ...core.progress import track
from .nearness import Centres, to_neighbours
from .network import PromptedClassifier
from .prompts import GROUPS, are_strangers

HEAD_PENALTY = 0.01  # On the summed loss, so it matters less as images are added.
FOLDS = 10
FEW_FOLDS = 3  # Past this many images times classes, since each fold fits a head:
MUCH_WORK = 1_000_000

Prompted = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # Image indices and classes, to features.


@dataclass(frozen=True)
class Looks:
    """For some images: the `signals` [n, 4] of each pass, and the preliminary class."""

    index: np.ndarray
    plain: np.ndarray
    prompted: np.ndarray
    classes: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Looks"]) -> "Looks":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def fit_head(features: torch.Tensor, labels: torch.Tensor, classes: int) -> nn.Linear:
    """Softmax regression on unit vectors, in which every class weighs the same."""
    head, counts = nn.Linear(features.shape[1], classes, device=features.device), labels.bincount(minlength=classes)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, history_size=10, line_search_fn="strong_wolfe")
    absent = -1e4 * (counts == 0)

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = functional.cross_entropy(head(features) + absent, labels, 1 / counts.clamp(min=1))
        value = value + HEAD_PENALTY / len(labels) * head.weight.square().sum() / 2
        value.backward()
        return value

    with torch.enable_grad():
        optimiser.step(loss)
    return head.requires_grad_(False)


@dataclass(frozen=True)
class CrossValidation:
    """`plain` holds every image's features, and `own` those under its own class's prompt. `labels` is sorted.

    The second pass is compared with `reference`, which is one of the two.
    """

    network: PromptedClassifier
    labels: torch.Tensor
    parts: torch.Tensor  # Images of one physical part share a number, and are held out together.
    plain: torch.Tensor
    own: torch.Tensor
    reference: torch.Tensor
    banked: torch.Tensor
    prompted: Prompted

    def known(self, drawn: torch.Tensor) -> Looks:
        """Each drawn image in turn. That wastes none, and one fixed share would make a far noisier threshold."""
        folds = self._folds(FEW_FOLDS if self.plain.shape[0] * self.network.shape.classes > MUCH_WORK else FOLDS)
        turns = track(folds[drawn].unique().tolist(), "Holding out")
        return Looks.join([self._look(folds != fold, self.banked, drawn[folds[drawn] == fold]) for fold in turns])

    def left_out(self, drawn: torch.Tensor) -> list[tuple[Looks, Looks]]:
        """Known and unknown images, for each group of classes left out in turn.

        Only images that go to a prompt which has never trained on that group count.
        """
        trials, folds = [], self._folds(FEW_FOLDS)
        for group in track(range(GROUPS), "Leaving classes out"):
            stays = self.labels % GROUPS != group
            looks = [
                self._look(stays & (folds != fold), self.banked & stays, drawn[folds[drawn] == fold], group)
                for fold in range(FEW_FOLDS)
            ]
            joined = Looks.join(looks)
            is_known = stays.cpu().numpy()[joined.index]
            if is_known.any() and not is_known.all():
                trials.append(tuple(Looks(*(v[side] for v in vars(joined).values())) for side in (is_known, ~is_known)))
        return trials

    def _folds(self, count: int) -> torch.Tensor:
        return self.parts % count

    @torch.no_grad()
    def _look(self, taught: torch.Tensor, banked: torch.Tensor, asked: torch.Tensor, group: int | None = None) -> Looks:
        """The `asked` images, by a head and centres fitted to the `taught` ones, and a bank less their own parts."""
        network, labels, classes = self.network, self.labels[taught], self.network.shape.classes
        head = None if network.shape.own_head else fit_head(functional.normalize(self.plain[taught]), labels, classes)
        absent = -1e4 * (labels.bincount(minlength=classes) == 0)
        chosen = (network.logits(self.plain[asked], head) + absent).argmax(dim=1)
        if group is not None:
            fair = are_strangers(torch.tensor(group), chosen)
            asked, chosen = asked[fair], chosen[fair]
        second, wrong = self.own[asked], chosen != self.labels[asked]
        if wrong.any():
            second[wrong] = self.prompted(asked[wrong], chosen[wrong])
        passes = []
        for features, everything in ((self.plain[asked], self.plain), (second, self.reference)):
            unit, everything = functional.normalize(features), functional.normalize(everything)
            cosines = (unit @ everything[banked].T).masked_fill(self.parts[asked, None] == self.parts[banked], -1)
            centres = Centres(classes, unit.shape[1]).fit(everything[taught], labels)
            nearness = torch.stack([to_neighbours(cosines, network.shape.neighbours), centres(unit)], dim=1)
            logits = network.logits(features, head) + absent
            passes.append(signals(*(values.cpu().numpy() for values in (logits, nearness, chosen))))
        return Looks(asked.cpu().numpy(), passes[0], passes[1], chosen.cpu().numpy())
