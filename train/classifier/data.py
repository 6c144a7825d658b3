"""A folder per class, streamed from disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision.transforms import RandAugment

from ...core.classifier import prepare
from ...core.imaging import images
from ...core.imaging.preprocessing import Preprocessing

THUMBNAIL = 12


class Images(Dataset[torch.Tensor]):
    """uint8 [size, size, 3], prepared as the server prepares them."""

    def __init__(
        self, paths: Sequence[Path], labels: torch.Tensor, preprocessing: Preprocessing, window: images.Window | None
    ) -> None:
        self.paths, self.labels, self.preprocessing, self.window = paths, labels.cpu(), preprocessing, window
        self._balance = 1 / self.labels.bincount()[self.labels]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        with images.naming(self.paths[index]):
            return torch.tensor(prepare(self.paths[index], self.preprocessing, self.window))

    def thumbnails(self) -> np.ndarray:
        """[images, values]: each picture's pixels, at a small size."""
        return np.stack(
            [images.resize(self[index].numpy(), THUMBNAIL, THUMBNAIL).ravel() for index in range(len(self))]
        )

    def only(self, chosen: torch.Tensor) -> "Images":
        """The images at these indices."""
        paths = [self.paths[index] for index in chosen.tolist()]
        return Images(paths, self.labels[chosen.cpu()], self.preprocessing, self.window)

    def draw(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """RandAugmented pixels and their labels, every class as likely as another."""
        chosen, augment = torch.multinomial(self._balance, count, replacement=True), RandAugment()
        pictures = [augment(Image.fromarray(self[index].numpy())) for index in chosen.tolist()]  # pyright: ignore
        return torch.tensor(np.stack(pictures)), self.labels[chosen]
