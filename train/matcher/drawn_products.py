"""Drawn products, encoded once and kept on disk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from ...core.imaging.tiling import PATCH
from ...dataset.synthetic.shots import GOOD, photograph_product
from ..common.torch_runner import mixed_precision
from .encoder import Backbone

KINDS = (0, 0, 0, 1, 1, GOOD)
SIDES = (16, 27)  # Patches.


@dataclass(frozen=True)
class DrawnProduct:
    pixels: torch.Tensor  # uint8 [shots, H, W, 3]
    masks: torch.Tensor  # bool [shots, H, W]
    layers: torch.Tensor  # bfloat16 [shots, h, w, channels], from the backbone
    cover: torch.Tensor  # [shots, h, w]: the marked share of each patch
    kinds: list[int]


@torch.no_grad()
def drawn_product(backbone: Backbone, seed: int, cache: Path) -> DrawnProduct:
    """About 10 MB a product, mapped from `cache`."""
    file = cache / f"{seed}.safetensors"
    if not file.exists():
        rng = np.random.default_rng(seed)
        height, width = rng.integers(*SIDES, 2) * PATCH
        shots = photograph_product(rng, (height, width), KINDS)
        pixels = torch.from_numpy(np.stack([shot.pixels for shot in shots]))
        with mixed_precision(pixels.device):
            layers = backbone(pixels).bfloat16()
        masks, kinds = (
            torch.from_numpy(np.stack([s.mask for s in shots])),
            torch.tensor([s.kind for s in shots]),
        )
        save_file({"pixels": pixels, "masks": masks, "layers": layers, "kinds": kinds}, file.with_suffix(".part"))
        file.with_suffix(".part").rename(file)
    stored = load_file(file)
    cover = functional.avg_pool2d(stored["masks"].float(), PATCH)
    return DrawnProduct(stored["pixels"], stored["masks"], stored["layers"], cover, stored["kinds"].tolist())
