"""How near a feature is to the training images."""

import torch
from torch import nn
from torch.nn import functional

SHRINKAGE = 5.0  # Mean variances added to each direction's. Chosen on spare CIFAR10 and TinyImageNet training images.


def to_neighbours(cosines: torch.Tensor, count: int) -> torch.Tensor:
    """The mean of each row's largest."""
    return cosines.topk(count, dim=1).values.mean(dim=1)


class Centres(nn.Module):
    """Minus the Mahalanobis distance to the nearest class mean, under one shrunk covariance (Lee et al., 2018)."""

    whitener: torch.Tensor
    means: torch.Tensor  # Whitened.

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("whitener", torch.zeros(width, width))
        self.register_buffer("means", torch.zeros(classes, width))

    def fit(self, features: torch.Tensor, labels: torch.Tensor) -> "Centres":
        """To unit vectors. A class with no image is put out of reach."""
        counts = labels.bincount(minlength=len(self.means))[:, None]
        means = features.new_zeros(self.means.shape).index_add(0, labels, features) / counts.clamp(min=1)
        covariance = (features - means[labels]).T.cov(correction=0)
        spread = SHRINKAGE * covariance.diagonal().mean().clamp(min=1e-7)
        shrunk = torch.eye(len(covariance), device=features.device) + covariance / spread
        self.whitener = torch.linalg.cholesky(torch.linalg.inv(shrunk)).contiguous()
        self.means = torch.where(counts > 0, means @ self.whitener, 1.0)
        return self

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        white = features @ self.whitener
        squares = white.square().sum(dim=1, keepdim=True) - 2 * white @ self.means.T + self.means.square().sum(dim=1)
        return -functional.relu(squares.amin(dim=1)).sqrt()
