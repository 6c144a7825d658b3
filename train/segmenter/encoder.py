"""Patch features: a frozen DINOv2, cut short, and a small learned projection of it."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from .. import pretrained

BACKBONE = "facebook/dinov2-small"
LAYERS = (4, 6, 8, 10)
PLAIN = 384  # A feature is two unit vectors: the backbone's own, then the learned one.
LEARNED = 48
WIDTH = PLAIN + LEARNED
POSITION_DIRECTIONS = 48


def unit(vectors: torch.Tensor) -> torch.Tensor:
    # Clamped, since the exporter takes the addition of a tiny constant for a no-op and drops it.
    return vectors * vectors.square().sum(dim=-1, keepdim=True).clamp(min=1e-12).rsqrt()


def spaces(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return features[..., :PLAIN], features[..., PLAIN:]


class Backbone(nn.Module):
    """uint8 [B, H, W, 3] to the normalised outputs of `LAYERS`, side by side: [B, h, w, 4 x PLAIN]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.normalise = pretrained.Normalise(*pretrained.IMAGENET)
        self.embeddings, self.layers = model.embeddings, model.encoder.layer[: LAYERS[-1]]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        patches = self.embeddings.patch_embeddings.projection(self.normalise(pixels))
        batch, _, height, width = patches.shape
        # Tiles vary in size, and TensorRT has no cubic resize, so the position table is resized linearly.
        positions = self.embeddings.position_embeddings
        side = round((positions.shape[1] - 1) ** 0.5)
        table = positions[:, 1:].mT.reshape(1, PLAIN, side, side)
        patches = patches + functional.interpolate(table, (height, width), mode="bilinear")
        summary = (self.embeddings.cls_token + positions[:, :1]).expand(batch, -1, -1)
        tokens, taken = torch.cat([summary, patches.flatten(2).mT], dim=1), []
        for depth, layer in enumerate(self.layers, 1):
            tokens = layer(tokens)
            if depth in LAYERS:
                taken.append(functional.layer_norm(tokens[:, 1:], (PLAIN,)))
        return torch.cat(taken, dim=-1).reshape(batch, height, width, len(LAYERS) * PLAIN)


class Projection(nn.Module):
    """The backbone's outputs to features [..., WIDTH]."""

    positions: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        # Left in, these directions match a defect to whatever lies at the same place in the query.
        self.register_buffer("positions", torch.zeros(POSITION_DIRECTIONS, PLAIN))
        self.learned = nn.Linear(len(LAYERS) * PLAIN, LEARNED)

    def forward(self, layers: torch.Tensor) -> torch.Tensor:
        plain = summed(layers)
        return torch.cat([unit(plain - plain @ self.positions.T @ self.positions), unit(self.learned(layers))], dim=-1)


def summed(layers: torch.Tensor) -> torch.Tensor:
    return layers.unflatten(-1, (len(LAYERS), PLAIN)).sum(dim=-2)


class Encoder(nn.Module):
    """The `encode` graph."""

    def __init__(self, backbone: Backbone, projection: Projection) -> None:
        super().__init__()
        self.backbone, self.projection = backbone, projection

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.projection(self.backbone(pixels)),)


class Pick(nn.Module):
    """The `pick` graph: one tile of a stack, without leaving the device."""

    def forward(self, features: torch.Tensor, index: torch.Tensor) -> tuple[torch.Tensor]:
        return (features[index],)


class Gather(nn.Module):
    """The `gather` graph: the cells at `index` among those of `first` and then `second`, as [1, 1, n, WIDTH]."""

    def forward(self, first: torch.Tensor, second: torch.Tensor, index: torch.Tensor) -> tuple[torch.Tensor]:
        return (torch.cat([first.reshape(-1, WIDTH), second.reshape(-1, WIDTH)])[index][None, None],)
