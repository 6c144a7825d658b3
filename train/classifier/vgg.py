"""VGG32 (Neal et al., ECCV 2018), the network of the paper's tables."""

import torch
from torch import nn
from torch.nn import functional

WIDTHS = (3, 64, 64, *[128] * 7)
WIDTH = WIDTHS[-1]
BLOCKS = 3


def batch_norms() -> nn.ModuleList:
    return nn.ModuleList(nn.BatchNorm2d(width) for width in WIDTHS[1:])


class Vgg32(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(WIDTHS[index], WIDTHS[index + 1], 3, 2 if index % 3 == 2 else 1, 1, bias=False)
            for index in range(3 * BLOCKS)
        )
        self.norms = batch_norms()

    def block(self, number: int, maps: torch.Tensor, norms: nn.ModuleList | None = None) -> torch.Tensor:
        maps = functional.dropout2d(maps, 0.2, self.training)
        for index in range(3 * number, 3 * number + 3):
            maps = functional.leaky_relu((norms or self.norms)[index](self.convolutions[index](maps)), 0.2)
        return maps

    def forward(self, maps: torch.Tensor, start: int = 0, norms: nn.ModuleList | None = None) -> torch.Tensor:
        """From the input of block `start` to [B, WIDTH]. Made-up inputs bring `norms` of their own."""
        for number in range(start, BLOCKS):
            maps = self.block(number, maps, norms)
        return maps.mean(dim=(2, 3))
