"""The `landmarks` graph of `core.inspection.reverse_look`, and the choice of its landmarks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...core.imaging.tiling import LEAST_SIDE
from ...core.inspection.encoding import EncodedImage
from ..common.torch_runner import Graph
from ..matcher.encoder import unit

CELLS = 400  # An image is pooled to about this many cells, since a coarse view shows shape better.
DIMENSIONS = 96
LANDMARKS = 128  # For each good part.
MOST_PARTS = 24
# A part has features of its own if a tenth of its cells are this much nearer to other good parts than to the rest of
# their own image. Objects of the fitting split come to 0.61 at most, and textures to 0.74 at least.
DISTINCTIVE = 0.67


class Landmarks(nn.Module):
    projection: torch.Tensor
    features: torch.Tensor
    usual: torch.Tensor  # Each landmark's distance to its match on other good parts.

    def __init__(self, width: int, span: int, parts: int, landmarks: int) -> None:
        super().__init__()
        self.shape = {"span": span, "parts": parts, "landmarks": landmarks}
        self.register_buffer("projection", torch.zeros(width, min(width, DIMENSIONS)))
        self.register_buffer("features", torch.zeros(parts * landmarks, min(width, DIMENSIONS)))
        self.register_buffer("usual", torch.zeros(parts, landmarks))

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        cells, places = pooled(features, self.shape["span"])
        cells = cells @ self.projection
        closeness, nearest = (2 * self.features @ cells.T - cells.square().sum(dim=1)).max(dim=1)
        distances = (self.features.square().sum(dim=1) - closeness).clamp(min=1e-4).sqrt()
        return distances.view_as(self.usual) - self.usual, places[nearest].view(*self.usual.shape, 2)

    def graph(self) -> Graph:
        features = torch.rand(1, 20, 24, len(self.projection)), {1: "tile_rows", 2: "tile_columns"}
        return Graph(self, {"features": features}, ("excess", "places"))


def pooled(features: torch.Tensor, span: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A tile's features [1, h, w, C] as overlapping cells [n, C] of `span` patches a side, and their centres [n, 2]."""
    stride = max(1, span // 2)
    cells = functional.avg_pool2d(features.permute(0, 3, 1, 2), span, stride)[0]
    rows, columns = (torch.arange(side, device=features.device) * stride + span / 2 for side in cells.shape[1:])
    centres = torch.stack(torch.broadcast_tensors(columns[None], rows[:, None]), dim=-1)
    return unit(cells.flatten(1).T), centres.flatten(0, 1)


@dataclass(frozen=True)
class Cells:
    """A whole image's cells, and their centres in patches."""

    features: torch.Tensor
    centres: torch.Tensor

    @classmethod
    def of(cls, encoded: EncodedImage, span: int, ignored: np.ndarray | None) -> "Cells":
        features, centres = [], []
        for tile in encoded.tiles:
            cells, places = pooled(torch.from_numpy(tile.features), span)
            features.append(cells)
            centres.append(places + torch.tensor([tile.area[1].start, tile.area[0].start]))
        whole = cls(torch.cat(features), torch.cat(centres))
        if ignored is None:
            return whole
        cover = torch.from_numpy(encoded.grid.cover(ignored))
        near = functional.max_pool2d(cover[None], 2 * span + 1, 1, span)[0]
        x, y = whole.centres.long().T
        watched = near[y.clamp(max=len(near) - 1), x.clamp(max=near.shape[1] - 1)] == 0
        return cls(whole.features[watched], whole.centres[watched])


def choose_span(patches: int) -> int:
    return int(np.clip(round(math.sqrt(patches / CELLS)), 1, LEAST_SIDE))


def choose(good: Sequence[Cells], span: int) -> tuple[Landmarks, np.ndarray] | None:
    """From one image of each of several parts: the graph, and its landmarks' centres. None for a mere texture."""
    step = 4 if span > 1 else 1  # Cells overlap, so a quarter of them cover the image.
    candidates = [torch.randperm(len(cells.features))[: len(cells.features) // step] for cells in good]
    count = min(LANDMARKS, *map(len, candidates))
    if count < 16:
        return None
    graph = Landmarks(good[0].features.shape[1], span, len(good), count)
    everything = torch.cat([cells.features[chosen] for cells, chosen in zip(good, candidates, strict=True)])
    graph.projection.copy_(torch.linalg.eigh(everything.T.cov())[1][:, -graph.projection.shape[1] :])
    projected = [cells.features @ graph.projection for cells in good]

    features, centres, ratios = [], [], []
    for index, chosen in enumerate(candidates):
        own = projected[index][chosen]
        others = [torch.cdist(own, each).amin(dim=1) for other, each in enumerate(projected) if other != index]
        usual, high = torch.stack(others).quantile(torch.tensor([0.3, 0.75]), dim=0)
        within = torch.cdist(own, own).quantile(0.15, dim=1)
        ratios.append(float((high / within.clamp(min=1e-3)).quantile(0.1)))
        best = (within - usual).topk(count).indices
        graph.usual[index] = usual[best]
        features.append(own[best])
        centres.append(good[index].centres[chosen][best])
    graph.features.copy_(torch.cat(features))
    return (graph, torch.stack(centres).numpy()) if np.median(ratios) < DISTINCTIVE else None
