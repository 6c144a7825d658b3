"""The segmenter as a whole, and the graphs that `core` calls."""

from typing import Any

import torch
from torch import nn

from ...core.tiling import PATCH, TILES_AT_ONCE, tile_profile
from .. import pretrained
from ..dinov.network import Dinov
from ..runner import Graph
from .encoder import WIDTH, Backbone, Encoder, Gather, Pick
from .head import Head
from .matcher import Whiten
from .probe import Probe


class Segmenter(nn.Module):
    """`probe` is None until a product is enrolled, and `trained` unless a DINOv goes before the general segmenter."""

    def __init__(self, model: Any, probe: Probe | None = None, trained: Dinov | None = None) -> None:
        super().__init__()
        self.backbone_description = pretrained.describe(model)
        self.backbone, self.head, self.probe, self.trained = Backbone(model), Head(), probe, trained

    def describe(self) -> dict[str, Any]:
        return {
            "backbone": self.backbone_description,
            "probe": self.probe and self.probe.shape,
            "trained": self.trained and self.trained.describe(),
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> "Segmenter":
        return cls(
            pretrained.rebuild(description["backbone"]),
            description["probe"] and Probe(**description["probe"]),
            Dinov.rebuild(description["trained"]) if description.get("trained") else None,
        )

    def graphs(self) -> dict[str, Graph]:
        def cells(count: int, name: str) -> tuple[torch.Tensor, dict[int, str]]:
            return torch.rand(1, 1, count, WIDTH), {2: name}

        def any_features(name: str) -> tuple[torch.Tensor, dict[int, str]]:
            return torch.rand(1, 10, 12, WIDTH), {1: f"{name}_rows", 2: f"{name}_columns"}

        pixels = torch.zeros(1, 10 * PATCH, 12 * PATCH, 3, dtype=torch.uint8), {1: "height", 2: "width"}
        features, normal = any_features("tile"), cells(50, "normal_cells")
        index = torch.arange(7), {0: "count"}
        graphs = {
            "encode": Graph(
                Encoder(self.backbone, self.head.projection),
                {"pixels": (pixels[0].repeat(2, 1, 1, 1), {0: "batch", **pixels[1]})},
                ("features",),
                tile_profile(TILES_AT_ONCE),
            ),
            "pick": Graph(
                Pick(),
                {
                    "features": (features[0].repeat(2, 1, 1, 1), {0: "batch", **features[1]}),
                    "index": (index[0][:1], {}),
                },
                ("tile",),
            ),
            "gather": Graph(
                Gather(),
                {"first": any_features("first"), "second": any_features("second"), "index": index},
                ("cells",),
            ),
            "whiten": Graph(Whiten(), {"normal": normal}, ("whitener",)),
            "match": Graph(
                self.head.matcher,
                {
                    "features": features,
                    "normal": normal,
                    "defect": cells(32, "defect_cells"),
                    "whitener": (torch.eye(WIDTH), {}),
                },
                ("logits",),
            ),
            "refine": Graph(
                self.head.refiner, {"pixels": pixels, "hint": (torch.rand(1, 10, 12), features[1])}, ("mask",)
            ),
        }
        if self.probe:
            graphs["enrolled"] = Graph(self.probe, {"features": features}, ("logits",))
        return graphs | (self.trained.graphs() if self.trained else {})
