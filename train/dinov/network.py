"""DINOv as a whole, and the graphs that `core.inspection.dinov` calls."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.models.mask2former.modeling_mask2former import Mask2FormerPixelDecoder

from ...core.errors import InputError
from ...core.imaging.tiling import tile_profile
from ...core.inspection.dinov import MASK_SIDE
from ..common import pretrained
from ..common.torch_runner import Graph, Method
from .config import DinovShape
from .decoder import MASK_STRIDE, STRIDES, Decoder, PromptEncoder, boxes_of, inverse_sigmoid, perceptron
from .decoder import spread_sampling_points as spread

STAGES = {"out_features": ["stage1", "stage2", "stage3", "stage4"], "attn_implementation": "eager"}
RARE = -4.0  # The logit that scores start from.


class Layer(NamedTuple):
    """What one decoder layer makes of each token."""

    embeddings: torch.Tensor  # [B, T, D], for scores.
    kernels: torch.Tensor  # [B, T, D], for masks.
    boxes: torch.Tensor  # [B, T, 4]


def load_swin(name: str) -> Any:
    with pretrained.loading(name):
        if (kind := transformers.AutoConfig.from_pretrained(name).model_type) != "swin":
            raise InputError(f"the segmenter's backbone must be a Swin, and this is a {kind}")
        return transformers.SwinBackbone.from_pretrained(name, use_safetensors=True, dtype=torch.float32, **STAGES)


def stretch(maps: torch.Tensor, side: int) -> torch.Tensor:
    """[B, C, H, W] to [B, C, side, side]. The pooling antialiases, which TensorRT's resize cannot."""
    return functional.avg_pool2d(functional.interpolate(maps, (2 * side, 2 * side), mode="bilinear"), 2)


class Dinov(nn.Module):
    """Prompts never meet queries in the decoder: they only rank proposals, so one encoding serves the cycle."""

    def __init__(self, swin: Any, shape: DinovShape) -> None:
        super().__init__()
        self.swin, self.shape, width = swin, shape, shape.width
        self.normalise = pretrained.Normalise(*pretrained.IMAGENET)
        config: Any = transformers.Mask2FormerConfig(
            feature_size=width,
            mask_feature_size=width,
            encoder_layers=shape.encoder_layers,
            encoder_feedforward_dim=shape.feedforward,
        )
        self.pixel_encoder = Mask2FormerPixelDecoder(config, swin.channels)
        nn.init.normal_(self.pixel_encoder.level_embed, std=0.02)
        self.prompt_encoder, self.decoder = PromptEncoder(shape), Decoder(shape)
        self.queries = nn.Parameter(torch.randn(shape.queries, width) * 0.02)
        self.denoising_token = nn.Parameter(torch.randn(width) * 0.02)
        across = math.ceil(math.sqrt(shape.queries))
        centres = torch.cartesian_prod(*[(torch.arange(across) + 0.5) / across] * 2)[: shape.queries]
        self.anchors = nn.Parameter(inverse_sigmoid(functional.pad(centres, (0, 2), value=1.2 / across)))
        self.projection, self.kernel = nn.Linear(width, width), perceptron(width, width, width)
        spread(self)

    def describe(self) -> dict[str, Any]:
        return {"swin": pretrained.describe(self.swin)["config"], "shape": asdict(self.shape)}

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> "Dinov":
        config = transformers.SwinConfig.from_dict(description["swin"], attn_implementation="eager")
        return cls(transformers.AutoBackbone.from_config(config), DinovShape(**description["shape"]))

    def encode(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Normalised [B, 3, size, size] to the memory [B, patches, D] and the mask features [B, n * n, D]."""
        encoded = self.pixel_encoder(self.swin(images).feature_maps)
        memory = torch.cat([level.flatten(2) for level in encoded.multi_scale_features], dim=2)
        return memory.mT, encoded.mask_features.flatten(2).mT

    def decode(
        self, tokens: torch.Tensor, boxes: torch.Tensor, memory: torch.Tensor, groups: torch.Tensor | None = None
    ) -> list[Layer]:
        layers = self.decoder(tokens, boxes, memory, groups)
        return [Layer(self.projection(tokens), self.kernel(tokens), boxes) for tokens, boxes in layers]

    def score(self, embeddings: torch.Tensor, prompts: torch.Tensor) -> torch.Tensor:
        """Logits [..., queries, prompts]."""
        return embeddings.float() @ prompts.float().T / math.sqrt(self.shape.width) + RARE

    def forward(
        self, images: torch.Tensor, masks: torch.Tensor, noisy_boxes: torch.Tensor
    ) -> tuple[list[Layer], torch.Tensor]:
        """For training. The tokens are the queries, then G groups that denoise T masks, then those masks' prompts.

        `masks` is [B, T, n, n] and `noisy_boxes` [B, G, T, 4]. Returns the layers and the mask features.
        """
        memory, pixels = self.encode(images)
        batch, copies, targets, _ = noisy_boxes.shape
        tokens = [
            self.queries.expand(batch, -1, -1),
            self.denoising_token.expand(batch, copies * targets, -1),
            self.prompt_encoder(memory, masks),
        ]
        boxes = [self.anchors.sigmoid().expand(batch, -1, -1), noisy_boxes.flatten(1, 2), boxes_of(masks)]
        sizes = torch.tensor([self.shape.queries, *[targets] * copies, *[1] * targets], device=images.device)
        groups = torch.repeat_interleave(sizes).expand(batch, -1)
        return self.decode(torch.cat(tokens, dim=1), torch.cat(boxes, dim=1), memory, groups), pixels

    def propose(self, pixels: torch.Tensor) -> tuple[torch.Tensor]:
        """All that the other two graphs need of a tile, as the rows of one tensor."""
        memory, mask_features = self.encode(stretch(self.normalise(pixels), self.shape.size))
        last = self.decode(self.queries[None], self.anchors.sigmoid()[None], memory)[-1]
        return (torch.cat([memory, mask_features, last.embeddings, last.kernels], dim=1),)

    def prompt(self, features: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor]:
        memory, side = features.split(self._rows(), dim=1)[0], self.shape.size // MASK_STRIDE
        masks = stretch(mask[:, None], side)
        return (self.decode(self.prompt_encoder(memory, masks), boxes_of(masks), memory)[-1].embeddings[0],)

    def rank(self, features: torch.Tensor, prompts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        _, mask_features, embeddings, kernels = features[0].split(self._rows())
        logits, side = self.score(embeddings, prompts), self.shape.size // MASK_STRIDE
        return logits.amax(dim=0), (kernels[logits.argmax(dim=0)] @ mask_features.T).reshape(-1, side, side)

    def graphs(self) -> dict[str, Graph]:
        side, width = MASK_SIDE, self.shape.width
        pixels = torch.zeros(1, 140, 168, 3, dtype=torch.uint8), {1: "height", 2: "width"}
        features = torch.rand(1, sum(self._rows()), width), {}
        return {
            "propose": Graph(Method(self, "propose"), {"pixels": pixels}, ("features",), tile_profile(1)),
            "prompt": Graph(
                Method(self, "prompt"), {"features": features, "mask": (torch.rand(1, side, side), {})}, ("prompts",)
            ),
            "rank": Graph(
                Method(self, "rank"),
                {"features": features, "prompts": (torch.rand(3, width), {0: "defects"})},
                ("logits", "masks"),
            ),
        }

    def _rows(self) -> list[int]:
        size, queries = self.shape.size, self.shape.queries
        return [sum((size // stride) ** 2 for stride in STRIDES), (size // MASK_STRIDE) ** 2, queries, queries]
