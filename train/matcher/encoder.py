"""Patch features: a frozen DINOv2, cut short, and a small learned projection of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ...core.imaging.tiling import PATCH
from ..common import pretrained

LEARNED = 48  # A feature is two unit vectors: the backbone's own, then a learned one of this width.
POSITION_DIRECTIONS = 48


@dataclass(frozen=True)
class BackboneSpec:
    """A DINOv2 as the inspection networks use it. A checkpoint's manifest stores this."""

    name: str
    layers: Sequence[int]  # The blocks whose outputs are read, counted from 1. Later ones are dropped.
    width: int
    patch: int

    @property
    def feature_width(self) -> int:
        return self.width + LEARNED


DINOV2_SMALL = BackboneSpec("facebook/dinov2-small", layers=(4, 6, 8, 10), width=384, patch=14)


def unit(vectors: torch.Tensor) -> torch.Tensor:
    # Clamped, since the exporter takes the addition of a tiny constant for a no-op and drops it.
    return vectors * vectors.square().sum(dim=-1, keepdim=True).clamp(min=1e-12).rsqrt()


def spaces(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The backbone's part of each feature, and the learned part."""
    return features[..., :-LEARNED], features[..., -LEARNED:]


class Backbone(nn.Module):
    """uint8 [B, H, W, 3] to the normalised outputs of the chosen layers, side by side: [B, h, w, layers x width]."""

    def __init__(self, model: Any, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec
        self.normalise = pretrained.Normalise(*pretrained.IMAGENET)
        self.embeddings, self.layers = model.embeddings, model.encoder.layer[: spec.layers[-1]]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        image = self.normalise(pixels)
        if self.spec.patch != PATCH:  # Tiles are cut on one grid, whatever the backbone.
            size = [side // PATCH * self.spec.patch for side in image.shape[2:]]
            image = functional.interpolate(image, size, mode="bilinear")
        patches = self.embeddings.patch_embeddings.projection(image)
        batch, _, height, width = patches.shape
        # Tiles vary in size, and TensorRT has no cubic resize, so the position table is resized linearly.
        positions = self.embeddings.position_embeddings
        side = round((positions.shape[1] - 1) ** 0.5)
        table = positions[:, 1:].mT.reshape(1, self.spec.width, side, side)
        patches = patches + functional.interpolate(table, (height, width), mode="bilinear")
        summary = (self.embeddings.cls_token + positions[:, :1]).expand(batch, -1, -1)
        tokens, taken = torch.cat([summary, patches.flatten(2).mT], dim=1), []
        for depth, layer in enumerate(self.layers, 1):
            tokens = layer(tokens)
            if depth in self.spec.layers:
                taken.append(functional.layer_norm(tokens[:, 1:], (self.spec.width,)))
        return torch.cat(taken, dim=-1).reshape(batch, height, width, len(taken) * self.spec.width)


class Projection(nn.Module):
    """The backbone's outputs to features [..., feature width]."""

    positions: torch.Tensor

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        # Left in, these directions match a defect to whatever lies at the same place in the query.
        self.register_buffer("positions", torch.zeros(POSITION_DIRECTIONS, spec.width))
        self.learned = nn.Linear(len(spec.layers) * spec.width, LEARNED)

    def forward(self, layers: torch.Tensor) -> torch.Tensor:
        plain = summed(layers, self.positions.shape[1])
        return torch.cat([unit(plain - plain @ self.positions.T @ self.positions), unit(self.learned(layers))], dim=-1)


def summed(layers: torch.Tensor, width: int) -> torch.Tensor:
    return layers.unflatten(-1, (-1, width)).sum(dim=-2)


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


class Read(nn.Module):
    """The `read` graph: the backbone's part of gathered patches, as [n, width], for decisions to read."""

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor]:
        return (spaces(features)[0][0, 0],)


class Gather(nn.Module):
    """The `gather` graph: the patches at `index` among those of `first` and then `second`, as [1, 1, n, C]."""

    def forward(self, first: torch.Tensor, second: torch.Tensor, index: torch.Tensor) -> tuple[torch.Tensor]:
        return (torch.cat([first.flatten(0, 2), second.flatten(0, 2)])[index][None, None],)
