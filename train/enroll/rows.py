"""The patches that the defect probe trains on, one row each, and what is known of every row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...core.imaging.tiling import relative
from ...core.inspection.encoding import EncodedImage, EncodedTile
from ...core.inspection.matcher import clear_patches, thinned
from .probe import Probe, novelty

NORMAL_ROWS = 160_000
DEFECT_ROWS = 40_000
CANDIDATE_ROWS = 80_000  # For all weak labels together.
LEAST_TARGET = 0.3  # A patch that its mask covers less than this is neither defect nor normal.

NORMAL = 0.0  # In place of a weight: a negative row.
UNUSED = -1.0  # In place of a weight: a candidate that is not taken for the defect. It is never a negative.
NO_BAG = -1


@dataclass(frozen=True)
class Bag:
    """A weak label: some of the patches in `region`, a box or the whole image, show a defect."""

    region: np.ndarray  # bool [patches down, patches across]
    target: np.ndarray  # [defects]: 1 for its defect, NaN for others that it may be too, and else 0.
    boxed: bool


@dataclass(frozen=True)
class TrainingSample:
    """One image to learn from. It is encoded on demand, so that memory does not grow with the product."""

    encoded: Callable[[], EncodedImage]
    cover: np.ndarray  # [defects, patches down, patches across]: the share of each patch under a mask or a box.
    part: int
    fold: int
    reference: bool  # Whether its unmarked patches may teach what is normal.
    bags: Sequence[Bag] = ()

    @property
    def clear(self) -> np.ndarray:
        """The patches that are surely normal."""
        return clear_patches(self.cover.max(axis=0, initial=0)) & self.reference

    @property
    def outlined(self) -> np.ndarray:
        """`cover` without the boxes."""
        outlined = self.cover.copy()
        for bag in self.bags:
            outlined[bag.target == 1] = 0
        return outlined


@dataclass(frozen=True)
class Rows:
    """Tensors with one entry for each patch."""

    inputs: torch.Tensor  # float16 [rows, probe inputs]
    targets: torch.Tensor  # [rows, defects]. NaN is no target.
    weights: torch.Tensor  # How often to draw a positive row, or NORMAL, or UNUSED.
    folds: torch.Tensor
    bags: torch.Tensor  # The bag's number among those of all the samples, or NO_BAG.
    novelty: torch.Tensor

    @classmethod
    def join(cls, pieces: Sequence["Rows"]) -> "Rows":
        columns = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*map(torch.cat, columns))


def tile_features(tile: EncodedTile) -> torch.Tensor:
    return torch.from_numpy(tile.features)


def own_patches(chosen: np.ndarray, tile: EncodedTile, values: torch.Tensor) -> torch.Tensor:
    """The rows of a tile's `values` [1, h, w, ...] for the chosen patches that it answers for."""
    return values[0][tile.own_within][torch.from_numpy(chosen[tile.own])]


def gather_rows(probe: Probe, samples: Sequence[TrainingSample], distances: Sequence[Sequence[torch.Tensor]]) -> Rows:
    """A share of each sample's patches. `distances` are those of each sample's tiles from the normal patches."""
    candidates = CANDIDATE_ROWS // max(1, sum(len(sample.bags) for sample in samples))
    pieces, first_bag = [], 0
    for sample, measured in zip(samples, distances, strict=True):
        pieces += _sample_rows(probe, sample, measured, len(samples), first_bag, max(16, candidates))
        first_bag += len(sample.bags)
    return Rows.join(pieces)


def _sample_rows(
    probe: Probe, sample: TrainingSample, measured: Sequence[torch.Tensor], samples: int, first_bag: int, most: int
) -> Iterator[Rows]:
    encoded = sample.encoded()
    tile_novelty = map(novelty, measured)
    novelty_map = encoded.assemble(lambda _: next(tile_novelty)[0].numpy())

    # Each selection is a bag's number, the chosen patches, their targets [defects, h, w], and their weights.
    selections = [(NO_BAG, *_labelled_patches(sample, samples))]
    for number, bag in enumerate(sample.bags, first_bag):
        targets = np.broadcast_to(bag.target[:, None, None], sample.cover.shape)
        unused = np.full(bag.region.shape, UNUSED, np.float32)
        selections.append((number, _candidates(bag.region, novelty_map, most), targets, unused))

    for tile, distance in zip(encoded.tiles, measured, strict=True):
        described = probe.describe(tile_features(tile), distance)
        for number, chosen, targets, weights in selections:
            own = chosen[tile.own]
            count = int(own.sum())
            yield Rows(
                inputs=own_patches(chosen, tile, described).half(),
                targets=torch.from_numpy(targets[:, *tile.own][:, own].T),
                weights=torch.from_numpy(weights[tile.own][own]),
                folds=torch.full((count,), sample.fold),
                bags=torch.full((count,), number),
                novelty=torch.from_numpy(novelty_map[tile.own][own]),
            )


def _labelled_patches(sample: TrainingSample, samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some of the patches that are under a mask or surely normal, with a map of targets and one of weights."""
    targets = relative(sample.outlined)
    targets[targets < LEAST_TARGET] = 0
    marked = thinned(targets.any(axis=0), max(8, 2 * DEFECT_ROWS // samples))

    unmarked = ~sample.cover.any(axis=0) & sample.reference
    share = max(8, NORMAL_ROWS // samples)
    beside_a_mark = thinned(unmarked & ~sample.clear, share // 8)
    chosen = marked | beside_a_mark | thinned(unmarked, share)

    # Each image weighs alike, however large its defects are.
    strongest = targets.max(axis=0)
    return chosen, targets, strongest / max(1e-6, float(strongest[marked].sum()))


def _candidates(region: np.ndarray, novelty_map: np.ndarray, most: int) -> np.ndarray:
    """At most `most` patches of a bag: the most novel half, and a random half, since a faint defect is not novel."""
    ranked = np.argsort(np.where(region, -novelty_map, np.inf), axis=None, kind="stable")
    novel = np.zeros(region.shape, bool)
    novel.flat[ranked[: most // 2]] = True
    return (novel & region) | thinned(region & ~novel, most // 2)
