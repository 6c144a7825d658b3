"""Score a tile's patches against one defect's examples."""

import torch
from torch import nn

from . import evidence
from .encoder import LEARNED, spaces

CHANNELS = 32
DILATIONS = (1, 2, 4, 1)


class Whiten(nn.Module):
    """The `whiten` graph: normal patches to a block-diagonal [C, C], one block a feature space."""

    def forward(self, normal: torch.Tensor) -> tuple[torch.Tensor]:
        plain, learned = (self._block(evidence.shrunk_covariance(space)) for space in spaces(normal.flatten(0, 2)))
        return (torch.cat([nn.functional.pad(plain, (0, LEARNED)), nn.functional.pad(learned, (len(plain), 0))]),)

    def _block(self, covariance: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return evidence.inverse_root(covariance)
        # Far faster, and it differs only by a rotation, which no map can see.
        identity = torch.eye(len(covariance), device=covariance.device)
        return torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), identity, upper=False).T


class Matcher(nn.Module):
    """The `match` graph: a small convolutional head over the maps of `evidence`, in both feature spaces."""

    def __init__(self) -> None:
        super().__init__()
        inputs = 2 * evidence.MAPS + 3 * LEARNED
        self.stem = nn.Sequential(nn.Conv2d(inputs, 2 * CHANNELS, 1), nn.GELU(), nn.Conv2d(2 * CHANNELS, CHANNELS, 1))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.GELU(),
                nn.Conv2d(CHANNELS, CHANNELS, 3, 1, d, d),
                nn.GELU(),
                nn.Conv2d(CHANNELS, CHANNELS, 1),
            )
            for d in DILATIONS
        )
        self.out = nn.Sequential(nn.GELU(), nn.Conv2d(CHANNELS, 1, 1))

    def forward(
        self, features: torch.Tensor, normal: torch.Tensor, defect: torch.Tensor, whitener: torch.Tensor
    ) -> tuple[torch.Tensor]:
        batch, height, width, _ = features.shape
        penalty = evidence.neighbourhood_penalty(features)
        (plain, learned), normals, defects = map(spaces, (features.flatten(1, 2), normal[0, 0], defect[0, 0]))
        # Nothing is learned upstream of the plain space, so training need not trace it.
        with torch.no_grad():
            plain_maps, _, _ = evidence.compare(plain, normals[0], defects[0], whitener[:-LEARNED, :-LEARNED], penalty)
        learned_maps, left, signature = evidence.compare(
            learned, normals[1], defects[1], whitener[-LEARNED:, -LEARNED:], penalty
        )
        maps = torch.cat([plain_maps, learned_maps, 3 * learned, 3 * left, 30 * left * signature], dim=-1)
        hidden = self.stem(maps.reshape(batch, height, width, -1).permute(0, 3, 1, 2))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return (self.out(hidden)[:, 0] - 3,)  # Defects are rare.
