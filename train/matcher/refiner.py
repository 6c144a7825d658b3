"""From a hint on the patch grid to a mask in pixels."""

import torch
from torch import nn
from torch.nn import functional

from ...core.imaging.tiling import PATCH


def _convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.ReLU())


def _like(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(source, target.shape[2:], mode="bilinear")


def _local_mean(image: torch.Tensor) -> torch.Tensor:
    """Over 5 x 5 patches."""
    patches = functional.avg_pool2d(image, PATCH)
    return _like(functional.avg_pool2d(patches, 5, 1, 2, count_include_pad=False), image)


class Refiner(nn.Module):
    """A small U-Net that corrects the hint. It sees local contrast only, so exposure does not matter."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4, 16, 4, 2, 1)
        self.hint = nn.Conv2d(1, 16, 1)
        self.fine = _convolution(16, 16)
        self.middle = nn.Sequential(_convolution(16, 32, stride=2), _convolution(32, 32))
        self.coarse = nn.Sequential(_convolution(32, 32, stride=2), _convolution(32, 32), _convolution(32, 32, 1, 3))
        self.rise = nn.Sequential(_convolution(32, 32), nn.Conv2d(32, 16, 1))
        self.out = nn.Sequential(_convolution(16, 16), nn.Conv2d(16, 1, 1))

    def logits(self, pixels: torch.Tensor, hint: torch.Tensor) -> torch.Tensor:
        """uint8 [B, H, W, 3] and 0..1 [B, H / PATCH, W / PATCH] to [B, H, W]."""
        level = (pixels.float().permute(0, 3, 1, 2) + 12).log()
        contrast = level - _local_mean(level)
        grey = contrast.mean(dim=1, keepdim=True)
        fine = self.stem(torch.cat([3 * contrast, grey / (_local_mean(grey.abs()) + 0.01) / 2], dim=1))
        spread = _like(hint[:, None], fine)
        fine = self.fine((fine + self.hint(spread)).relu())
        middle = self.middle(fine)
        middle = self.rise(middle + _like(self.coarse(middle), middle))
        return _like(self.out(fine + _like(middle, fine)).float() + 6 * (spread - 0.5), level)[:, 0]

    def forward(self, pixels: torch.Tensor, hint: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.logits(pixels, hint).sigmoid(),)
