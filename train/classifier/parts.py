"""Which of a classifier's images show one physical part, and what each part is used for."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...core.errors import InputError
from ..common.repeats import group_repeats

LARGEST_BANK = 50_000
CALIBRATION_IMAGES = 2000
SPARED = 5  # One part in this many is never shown to the prompts, or to a base model trained from scratch.

# A whole picture's feature tells parts apart less well than a grid of patches does. A repeat that is missed makes the
# threshold too strict, so once sure repeats prove to be common, likely ones are grouped too. Chosen on the fitting
# split's tiles and steel, and on CIFAR10 training images.
SURE = 0.6
LIKELY = 0.3
COMMON = 0.06  # The share of the images that are sure repeats.
SAME_PIXELS = 0.9  # For thumbnails, which stand in for features that have not been trained yet.


@dataclass(frozen=True)
class Parts:
    """One entry for each image."""

    numbers: torch.Tensor  # Images of one part share a number.
    banked: torch.Tensor  # Whether its feature is kept, to measure nearness by.
    spared: torch.Tensor

    @classmethod
    def of(cls, names: Iterable[Hashable], labels: torch.Tensor, classes: Sequence[str]) -> "Parts":
        """From each image's part and class. `labels` is sorted."""
        numbers = _numbered(names)
        by_class = numbers.split(labels.bincount().tolist())
        place = torch.cat([_places(name, parts) for name, parts in zip(classes, by_class, strict=True)])
        banked_parts = LARGEST_BANK * len(numbers.unique()) // len(numbers) // len(classes)
        spared_parts = CALIBRATION_IMAGES // len(classes)
        return cls(
            numbers=numbers.to(labels.device),
            banked=(place < max(1, banked_parts)).to(labels.device),
            spared=((place % SPARED == 1) & (place < SPARED * max(1, spared_parts))).to(labels.device),
        )

    @property
    def count(self) -> int:
        return len(self.numbers.unique())


def find_parts(features: np.ndarray, labels: np.ndarray, digests: Sequence[str], thumbnails: bool) -> list[int]:
    """For each image, the index of the first one that seems to show its part."""
    if thumbnails:
        return _group_by_class(features, labels, digests, SAME_PIXELS)
    sure = _group_by_class(features, labels, digests, SURE)
    repeats = len(set(digests)) - len(set(sure))
    return (
        _group_by_class(features, labels, digests, LIKELY, sure=False)
        if repeats >= COMMON * len(set(digests))
        else sure
    )


def _group_by_class(
    features: np.ndarray, labels: np.ndarray, digests: Sequence[str], likeness: float, sure: bool = True
) -> list[int]:
    """Exact copies are one part anyway, unless they are all that their class has."""
    first = np.arange(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        _, distinct, copy_of = np.unique([digests[i] for i in members], return_index=True, return_inverse=True)
        if len(distinct) > 1:
            originals = members[np.sort(distinct)]
            first[originals] = originals[group_repeats(features[originals], likeness, sure)]
            first[members] = first[members[distinct[copy_of]]]
    return first.tolist()


def _numbered(names: Iterable[Hashable]) -> torch.Tensor:
    numbers: dict[Hashable, int] = {}
    return torch.tensor([numbers.setdefault(name, len(numbers)) for name in names])


def _places(name: str, parts: torch.Tensor) -> torch.Tensor:
    """For each image of a class, its part's place in a random order."""
    numbers = _numbered(parts.tolist())
    if not numbers.any():
        raise InputError(f"by --parts, all of class {name!r} shows one part: add images of another")
    return torch.randperm(int(numbers.max()) + 1)[numbers]
