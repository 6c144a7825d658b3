"""How a picture of any shape becomes a classifier's square input."""

from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Preprocessing:
    """By default the whole picture is stretched, since a crop would lose a part's edges.

    A classifier that was trained elsewhere keeps its own way: scale to `scaled`, then crop the centre.
    """

    size: int
    scaled: int | None = None
    keep_shape: bool = False  # Whether only the shorter side becomes `scaled`.
    resample: int = Image.Resampling.BICUBIC.value
    round_margin: bool = False  # torchvision rounds an odd margin to even, and transformers rounds it down.
    reduced_jpeg: bool = True  # A large JPEG may be decoded at a fraction of its size, down to twice `size`.

    def apply(self, rgb: np.ndarray) -> np.ndarray:
        """uint8 [size, size, 3]. Scaling and cropping are one step, so that only the crop is resampled."""
        height, width = rgb.shape[:2]
        left, right = self._crop(width, shorter=min(height, width))
        top, bottom = self._crop(height, shorter=min(height, width))
        square = Image.fromarray(rgb).resize((self.size, self.size), self.resample, box=(left, top, right, bottom))
        return np.asarray(square)

    def _crop(self, side: int, shorter: int) -> tuple[float, float]:
        """Where the centre crop starts and ends along one side, in the original picture's pixels."""
        scaled = self.scaled or self.size
        length = int(scaled * side / shorter) if self.keep_shape else scaled
        margin = round((length - self.size) / 2) if self.round_margin else (length - self.size) // 2
        return margin * side / length, (margin + self.size) * side / length
