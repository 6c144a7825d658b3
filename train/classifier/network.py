"""A frozen backbone and head, what they saw in training, and one prompt per class."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ...core.classifier import BATCH
from ..common import pretrained
from ..common.torch_runner import Graph
from . import backbones
from .nearness import Centres, to_neighbours


@dataclass(frozen=True)
class ClassifierShape:
    classes: int
    size: int
    border: int
    mean: list[float]
    deviation: list[float]
    bank: int
    neighbours: int
    own_head: bool = False  # The head came with the backbone, and reads features that are not normalised.
    quadratic: float = 0.0  # ARPL's logits also hold this multiple of the squared length.
    mirror: bool = False  # The prompted pass sees the picture mirrored ...
    shrink: bool = False  # ... and shrunk to fit inside its prompt.


class BorderPrompts(nn.Module):
    """Frames of `border` pixels, picked by index. Frame 0 is empty and stays so."""

    def __init__(self, classes: int, size: int, border: int) -> None:
        super().__init__()
        self.size, self.border = size, border
        # Four strips of border x (size - border) lie round the picture like the sails of a windmill.
        zeros = torch.zeros(classes + 1, 4 * 3 * border * (size - border))
        self.strips = nn.Embedding.from_pretrained(zeros, freeze=False, padding_idx=0, sparse=True)

    def forward(self, index: torch.Tensor) -> torch.Tensor:
        """[B] to [B, 3, size, size]."""
        border, rest = self.border, self.size - self.border
        top, right, bottom, left = self.strips(index).view(-1, 4, 3, border, rest).unbind(1)
        hole = top.new_zeros(top.shape[0], 3, rest - border, rest - border)
        rows = (
            [top, right.mT[:, :, :border]],
            [left.mT[:, :, :-border], hole, right.mT[:, :, border:]],
            [left.mT[:, :, -border:], bottom],
        )
        return torch.cat([torch.cat(row, dim=3) for row in rows], dim=2)


class PromptedClassifier(nn.Module):
    """The `classify` graph that `core.classifier` describes. Each pass has its own bank of training features."""

    bank: torch.Tensor
    prompted_bank: torch.Tensor

    def __init__(self, backbone: Any, shape: ClassifierShape) -> None:
        super().__init__()
        self.backbone, self.shape = backbones.trimmed(backbone), shape
        self.normalise = pretrained.Normalise(shape.mean, shape.deviation)
        self.prompts = BorderPrompts(shape.classes, shape.size, shape.border)
        with torch.no_grad():
            width = self.eval().features(*self._example(1)).shape[1]
        self.head = nn.Linear(width, shape.classes).requires_grad_(False)
        self.centres, self.prompted_centres = Centres(shape.classes, width), Centres(shape.classes, width)
        self.register_buffer("bank", torch.zeros(shape.bank, width))
        self.register_buffer("prompted_bank", torch.zeros(shape.bank, width))

    def describe(self) -> dict[str, Any]:
        return {"backbone": backbones.describe(self.backbone), "shape": asdict(self.shape)}

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> "PromptedClassifier":
        return cls(backbones.rebuild(description["backbone"]), ClassifierShape(**description["shape"]))

    def view(self, pixels: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        """What the backbone is shown: normalised [B, 3, size, size]."""
        plain = other = self.normalise(pixels)
        if self.shape.mirror:
            other = other.flip(3)
        if self.shape.shrink:
            inner = self.shape.size - 2 * self.shape.border
            other = functional.interpolate(other, (inner, inner), mode="bilinear")
            other = functional.pad(other, (self.shape.border,) * 4)
        return torch.where(prompt.view(-1, 1, 1, 1) > 0, other + self.prompts(prompt), plain)

    def features(self, pixels: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        """[B, width], not normalised."""
        return backbones.pooled(self.backbone, self.view(pixels, prompt)).float()

    def logits(self, features: torch.Tensor, head: nn.Linear | None = None) -> torch.Tensor:
        logits = (head or self.head)(features if self.shape.own_head else functional.normalize(features))
        return logits + self.shape.quadratic * features.square().sum(1, True) if self.shape.quadratic else logits

    def forward(self, pixels: torch.Tensor, prompt: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        logits, nearness = self.read(self.features(pixels, prompt), prompt)
        seen = self.view(pixels, prompt) * self.normalise.deviation + self.normalise.mean
        return logits, nearness, seen.permute(0, 2, 3, 1).round().clamp(0, 255).to(torch.uint8)

    def read(self, features: torch.Tensor, prompt: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits and the nearness."""
        unit = functional.normalize(features)
        plain, prompted = (
            torch.stack([to_neighbours(unit @ bank.T, self.shape.neighbours), centres(unit)], dim=1)
            for bank, centres in ((self.bank, self.centres), (self.prompted_bank, self.prompted_centres))
        )
        return self.logits(features), torch.where(prompt[:, None] > 0, prompted, plain)

    def graphs(self) -> dict[str, Graph]:
        pixels, prompt = self._example(2)
        inputs = {"pixels": (pixels, {0: "batch"}), "prompt": (prompt, {0: "batch"})}
        batches = (1, BATCH, BATCH)
        profile = {"pixels": [(batch, *pixels.shape[1:]) for batch in batches], "prompt": [(n,) for n in batches]}
        return {"classify": Graph(self, inputs, ("logits", "nearness", "seen"), profile)}

    def _example(self, batch: int) -> tuple[torch.Tensor, torch.Tensor]:
        size = self.shape.size
        return torch.zeros(batch, size, size, 3, dtype=torch.uint8), torch.zeros(batch, dtype=torch.int32)
