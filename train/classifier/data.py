"""A folder per class, streamed from disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision.transforms import RandAugment

from ...core import folders
from ...core.classify import prepare
from ...core.errors import InputError
from ...core.images import Window

MIN_IMAGES = 3

Example = tuple[Path, int]


def find_classes(root: Path, chosen: Sequence[str] | None) -> dict[str, list[Path]]:
    """Each class's images, for the chosen classes or else for every subfolder."""
    available = {folder.name: folder for folder in folders.subfolders(root)}
    names = list(dict.fromkeys(chosen or available))
    if missing := [name for name in names if name not in available]:
        raise InputError(f"{root} has no folder for {', '.join(missing)}; it has {', '.join(available)}")
    if len(names) < 2:
        raise InputError(f"training needs two or more classes, each a folder of images in {root}")
    classes = {name: folders.list_images(available[name]) for name in names}
    for name, paths in classes.items():
        if len(paths) < MIN_IMAGES:
            raise InputError(f"class {name!r} has {len(paths)} images, and needs at least {MIN_IMAGES}")
    return classes


class Images(Dataset[tuple[torch.Tensor, int]]):
    """uint8 [size, size, 3] and a label, prepared as the server prepares them."""

    def __init__(self, examples: Sequence[Example], size: int, window: Window | None, augment: bool = False) -> None:
        self.examples, self.size, self.window = examples, size, window
        self.augment = RandAugment() if augment else None

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.examples[index]
        pixels = prepare(path, self.size, self.window)
        if self.augment:
            pixels = np.asarray(self.augment(Image.fromarray(pixels)))  # pyright: ignore[reportArgumentType]
        return torch.tensor(pixels), label
