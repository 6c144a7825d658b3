"""Training episodes: tiles of marked and good images, cut as the server cuts them."""

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchvision.transforms import v2

from ...core.imaging import images, masks
from ...core.imaging.tiling import Grid, choose_scale, in_pixels, pool, relative
from ...dataset.samples import Sample
from ..common import pretrained
from ..common.product import Product
from .decoder import MASK_STRIDE
from .network import stretch

EPISODE = 4  # Images.
JITTER = v2.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.2)  # With a flip, the paper's augmentation.

Class = tuple[int, str]  # A product's index, and one of its defects.


class Batch(NamedTuple):
    images: torch.Tensor  # Normalised [B, 3, size, size].
    masks: torch.Tensor  # [B, T, n, n]
    classes: torch.Tensor  # [B, T], -1 for an empty slot.
    boxed: torch.Tensor  # [B, T]: whether the mask is made of boxes, and so is no outline.


class Target(NamedTuple):
    number: int  # Of its class.
    mask: torch.Tensor
    boxed: bool


MarkedTile = tuple[torch.Tensor, list[Target]]


class Episodes:
    """Each has two images of one class, a good part if there is one, and any other defect of that product."""

    def __init__(self, products: Sequence[Product], usable: Collection[Sample], size: int, augment: bool) -> None:
        self.products, self.size, self.augment = products, size, augment
        self.normalise = pretrained.Normalise(*pretrained.IMAGENET)
        self.marked: dict[Class, list[Sample]] = defaultdict(list)
        self.good: dict[int, list[Sample]] = defaultdict(list)
        for index, product in enumerate(products):
            for sample in filter(usable.__contains__, product.samples):
                for defect in sample.defects:
                    self.marked[index, defect].append(sample)
                if not sample.defects:
                    self.good[index].append(sample)
        self.classes = {name: number for number, name in enumerate(self.marked)}

    def draw(self, count: int) -> Batch:
        """`count` images, under PyTorch's seed."""
        rng = random.Random(int(torch.randint(2**62, ())))
        tiles = [tile for _ in range(0, count, EPISODE) for tile in self._episode(rng)][:count]
        slots = max(len(targets) for _, targets in tiles)
        side = self.size // MASK_STRIDE
        batch = Batch(
            images=torch.cat([pixels for pixels, _ in tiles]),
            masks=torch.zeros(count, slots, side, side),
            classes=torch.full((count, slots), -1),
            boxed=torch.zeros(count, slots, dtype=torch.bool),
        )
        for row, (_, targets) in enumerate(tiles):
            for slot, target in enumerate(targets):
                batch.masks[row, slot] = target.mask
                batch.classes[row, slot] = target.number
                batch.boxed[row, slot] = target.boxed
        return batch

    def _episode(self, rng: random.Random) -> list[MarkedTile]:
        def any_of(classes: Sequence[Class]) -> tuple[Class, Sample]:
            (chosen,) = rng.choices(classes, [len(self.marked[name]) ** 0.5 for name in classes])
            return chosen, rng.choice(self.marked[chosen])

        (index, defect), support = any_of(list(self.marked))
        product, same = self.products[index], self.marked[index, defect]
        query = rng.choice([sample for sample in same if product.parts[sample] != product.parts[support]] or same)
        siblings = [name for name in self.marked if name[0] == index]
        chosen: list[tuple[str | None, Sample]] = [(defect, support), (defect, query)]
        if self.good[index]:
            chosen.append((None, rng.choice(self.good[index])))
        while len(chosen) < EPISODE:
            (_, other), sample = any_of(siblings)
            chosen.append((other, sample))
        loaded = [(name, *sample.load(), sample.boxed) for name, sample in chosen]
        _, pixels, marks, _ = loaded[0]
        scale = choose_scale(images.size(pixels), masks.thickness(marks[defect]))
        return [self._tile(rng, index, scale, *each) for each in loaded]

    def _tile(
        self,
        rng: random.Random,
        index: int,
        scale: float,
        defect: str | None,
        pixels: np.ndarray,
        marks: dict[str, np.ndarray],
        boxed: Collection[str],
    ) -> MarkedTile:
        """A tile-sized window anywhere that shows some of `defect`."""
        grid = Grid((pixels.shape[0], pixels.shape[1]), scale)
        shown = np.argwhere(marks[defect]) if defect else np.array([[rng.randrange(side) for side in grid.size]])
        window, scaled = [], []
        for point, side, whole, span in zip(
            shown[rng.randrange(len(shown))], grid.size, grid.scaled_size, in_pixels(grid.tiles[0].area), strict=True
        ):
            scaled.append(span.stop - span.start)
            length = min(side, round(scaled[-1] * side / whole))
            start = rng.randint(max(0, point - length + 1), min(point, side - length))
            window.append(slice(start, start + length))
        rgb = images.resize(images.to_rgb(pixels[*window], self.products[index].window), *scaled)
        tile = torch.tensor(rgb).permute(2, 0, 1)
        flip = self.augment and rng.random() < 0.5
        tile = JITTER(tile) if self.augment else tile
        tile = stretch(self.normalise(tile.permute(1, 2, 0)[None]), self.size)
        side = self.size // MASK_STRIDE
        targets = [
            Target(
                self.classes[index, name], torch.from_numpy(relative(pool(mask[*window], (side, side)))), name in boxed
            )
            for name, mask in marks.items()
            if mask[*window].any()
        ]
        if flip:
            return tile.flip(-1), [target._replace(mask=target.mask.flip(-1)) for target in targets]
        return tile, targets
