"""The prompt encoder, and the decoder that queries and prompts share."""

import math
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.models.rt_detr.modeling_rt_detr import RTDetrDecoderLayer

from .config import DinovShape

STRIDES = (32, 16, 8)  # The levels of the memory, coarse to fine.
MASK_STRIDE = 4
HEADS = 8


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )


def inverse_sigmoid(boxes: torch.Tensor) -> torch.Tensor:
    boxes = boxes.clamp(1e-3, 1 - 1e-3)
    return (boxes / (1 - boxes)).log()


def boxes_of(masks: torch.Tensor) -> torch.Tensor:
    """[..., n, n] to centre x, centre y, width and height in 0..1. An empty mask gives the whole tile."""
    side = masks.shape[-1]
    marked = (torch.stack([masks.amax(dim=-2), masks.amax(dim=-1)], dim=-2) > 0).float()
    low, high = marked.argmax(dim=-1) / side, 1 - marked.flip(-1).argmax(dim=-1) / side
    return torch.cat([(low + high) / 2, high - low], dim=-1)


class PromptEncoder(nn.Module):
    """One learned token that attends to the masked patches, level by level."""

    def __init__(self, shape: DinovShape) -> None:
        super().__init__()
        self.sides = [shape.size // stride for stride in STRIDES]
        self.token = nn.Parameter(torch.randn(shape.width) * 0.02)
        self.keys_and_values = nn.ModuleList(nn.Linear(shape.width, 2 * shape.width) for _ in STRIDES)
        self.norms = nn.ModuleList(nn.LayerNorm(shape.width) for _ in STRIDES)

    def forward(self, memory: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        """[B, patches, D] and [B, T, n, n] in 0..1 to [B, T, D]."""
        tokens = self.token.expand(*masks.shape[:2], -1)
        levels = memory.split([side * side for side in self.sides], dim=1)
        for level, side, project, norm in zip(levels, self.sides, self.keys_and_values, self.norms, strict=True):
            cover = functional.avg_pool2d(masks, masks.shape[-1] // side).flatten(2)[:, None]
            bias = torch.where(cover > 0, cover.clamp(min=1e-4).log(), -1e4)  # Fuller patches count for more.
            query, key, value = (
                part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in (tokens, *project(level).chunk(2, dim=-1))
            )
            weights = (query @ key.mT / math.sqrt(key.shape[-1]) + bias).softmax(dim=-1)
            tokens = norm(tokens + (weights @ value).transpose(1, 2).flatten(2))
        return tokens


class Decoder(nn.Module):
    """Deformable layers that refine each token's box. Tokens attend only to those of their own group."""

    def __init__(self, shape: DinovShape) -> None:
        super().__init__()
        self.shapes = [(shape.size // stride,) * 2 for stride in STRIDES]
        config: Any = transformers.RTDetrConfig(
            d_model=shape.width, decoder_ffn_dim=shape.feedforward, decoder_attention_heads=HEADS
        )
        config._attn_implementation = "eager"
        self.layers = nn.ModuleList(RTDetrDecoderLayer(config) for _ in range(shape.decoder_layers))
        self.position = perceptron(4, shape.width, shape.width)
        self.box = perceptron(shape.width, shape.width, 4)
        for parameter in self.box[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, tokens: torch.Tensor, boxes: torch.Tensor, memory: torch.Tensor, groups: torch.Tensor | None = None
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each layer's tokens [B, T, D] and boxes [B, T, 4]. `groups` is [B, T]."""
        apart = None if groups is None else -1e4 * (groups[:, None, :, None] != groups[:, None, None, :])
        outputs = []
        for layer in self.layers:
            tokens = layer(
                tokens,
                self.position(boxes),
                reference_points=boxes[:, :, None],
                spatial_shapes_list=self.shapes,
                encoder_hidden_states=memory,
                encoder_attention_mask=apart,
            )
            refined = (inverse_sigmoid(boxes) + self.box(tokens).float()).sigmoid()
            outputs.append((tokens, refined))
            boxes = refined.detach()
        return outputs


def spread_sampling_points(network: nn.Module) -> None:
    """Start each deformable head looking in a direction of its own, as Deformable DETR does.

    Its offsets and weights also stay in FP32: bfloat16 is too coarse for positions, and mixing the two is slow.
    """
    module: Any
    for module in network.modules():
        if hasattr(module, "sampling_offsets"):
            angles = torch.arange(module.n_heads) * (2 * math.pi / module.n_heads)
            directions = functional.normalize(torch.stack([angles.cos(), angles.sin()], dim=-1), p=math.inf)
            reach = torch.arange(1.0, module.n_points + 1).repeat(module.n_levels)
            for parameter in (module.sampling_offsets.weight, *module.attention_weights.parameters()):
                nn.init.zeros_(parameter)
            module.sampling_offsets.bias.data = (directions[:, None] * reach[:, None]).flatten()
            for layer in (module.sampling_offsets, module.attention_weights):
                layer.register_forward_hook(lambda _layer, _inputs, output: output.float())
