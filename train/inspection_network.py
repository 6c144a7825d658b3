"""The segmenter as a whole, and the graphs that `core` calls."""

from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from ..core.imaging.tiling import PATCH, TILES_AT_ONCE, tile_profile
from .common import pretrained
from .common.torch_runner import Graph
from .dinov.network import Dinov
from .enroll.landmarks import Landmarks
from .enroll.probe import Probe
from .matcher.encoder import Backbone, BackboneSpec, Encoder, Gather, Pick, Read
from .matcher.head import Head
from .matcher.scorer import Whiten


class InspectionNetwork(nn.Module):
    """`probe` is None until a product is enrolled, and `trained` unless a DINOv goes before the general segmenter."""

    def __init__(self, model: Any, spec: BackboneSpec) -> None:
        super().__init__()
        self.model_description = pretrained.describe(model)
        self.backbone = Backbone(model, spec)
        self.head = Head(spec)
        self.probe: Probe | None = None
        self.landmarks: Landmarks | None = None
        self.trained: Dinov | None = None

    def describe(self) -> dict[str, Any]:
        """What `rebuild` needs, besides the weights."""
        return {
            "backbone": asdict(self.backbone.spec),
            "model": self.model_description,
            "probe": self.probe and self.probe.shape,
            "landmarks": self.landmarks and self.landmarks.shape,
            "trained": self.trained and self.trained.describe(),
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> "InspectionNetwork":
        spec = BackboneSpec(**description["backbone"])
        network = cls(pretrained.rebuild(description["model"]), spec)
        if description["probe"]:
            network.probe = Probe(spec.feature_width, **description["probe"])
        if description["landmarks"]:
            network.landmarks = Landmarks(spec.feature_width, **description["landmarks"])
        if description["trained"]:
            network.trained = Dinov.rebuild(description["trained"])
        return network

    def graphs(self) -> dict[str, Graph]:
        width = self.backbone.spec.feature_width

        def patches(count: int, name: str) -> tuple[torch.Tensor, dict[int, str]]:
            return torch.rand(1, 1, count, width), {2: name}

        def any_features(name: str) -> tuple[torch.Tensor, dict[int, str]]:
            return torch.rand(1, 10, 12, width), {1: f"{name}_rows", 2: f"{name}_columns"}

        pixels = torch.zeros(1, 10 * PATCH, 12 * PATCH, 3, dtype=torch.uint8), {1: "height", 2: "width"}
        features, normal = any_features("tile"), patches(50, "normal_patches")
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
            "read": Graph(Read(), {"features": patches(50, "patches")}, ("vectors",)),
            "whiten": Graph(Whiten(), {"normal": normal}, ("whitener",)),
            "match": Graph(
                self.head.matcher,
                {
                    "features": features,
                    "normal": normal,
                    "defect": patches(32, "defect_patches"),
                    "whitener": (torch.eye(width), {}),
                },
                ("logits",),
            ),
            "refine": Graph(
                self.head.refiner, {"pixels": pixels, "hint": (torch.rand(1, 10, 12), features[1])}, ("mask",)
            ),
        }
        if self.probe:
            graphs["enrolled"] = Graph(self.probe, {"features": features}, ("logits",))
        if self.landmarks:
            graphs["landmarks"] = self.landmarks.graph()
        return graphs | (self.trained.graphs() if self.trained else {})
