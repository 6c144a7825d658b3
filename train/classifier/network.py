"""A frozen backbone, a linear head, a bank of training features and one border prompt per class."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from .. import pretrained
from ..runner import Graph


@dataclass(frozen=True)
class Shape:
    classes: int
    size: int
    border: int
    mean: list[float]
    deviation: list[float]
    bank: int
    neighbours: int


class BorderPrompts(nn.Module):
    """Frames of `border` pixels, picked by index. Frame 0 is empty and stays so."""

    def __init__(self, classes: int, size: int, border: int) -> None:
        super().__init__()
        self.size, self.border = size, border
        # Four strips of border x (size - border) lie round the picture like the sails of a windmill.
        self.strips = nn.Embedding(classes + 1, 4 * 3 * border * (size - border), padding_idx=0)
        nn.init.zeros_(self.strips.weight)

    def forward(self, index: torch.Tensor) -> torch.Tensor:
        """[B] to [B, 3, size, size]."""
        border, rest = self.border, self.size - self.border
        top, right, bottom, left = self.strips(index).view(-1, 4, 3, border, rest).unbind(1)
        return (
            functional.pad(top, (0, border, 0, rest))
            + functional.pad(right.mT, (rest, 0, 0, border))
            + functional.pad(bottom, (border, 0, rest, 0))
            + functional.pad(left.mT, (0, rest, border, 0))
        )


class PromptedClassifier(nn.Module):
    """The `classify` graph that `core.classify` describes."""

    bank: torch.Tensor

    def __init__(self, backbone: Any, shape: Shape) -> None:
        super().__init__()
        self.backbone, self.shape = backbone, shape
        self.normalise = pretrained.Normalise(shape.mean, shape.deviation)
        self.prompts = BorderPrompts(shape.classes, shape.size, shape.border)
        width = self.features(*self._example(1)).shape[1]
        self.head = nn.Linear(width, shape.classes)
        self.register_buffer("bank", torch.zeros(shape.bank, width))

    def describe(self) -> dict[str, Any]:
        return {"backbone": pretrained.describe(self.backbone), "shape": asdict(self.shape)}

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> "PromptedClassifier":
        return cls(pretrained.rebuild(description["backbone"]), Shape(**description["shape"]))

    def features(self, pixels: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        """Unit vectors [B, width]."""
        outputs = self.backbone(pixel_values=self.normalise(pixels) + self.prompts(prompt))
        pooled = outputs.last_hidden_state[:, 0] if outputs.pooler_output is None else outputs.pooler_output
        return functional.normalize(pooled.flatten(1).float(), dim=1)

    def forward(self, pixels: torch.Tensor, prompt: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.features(pixels, prompt)
        nearest = (features @ self.bank.T).topk(self.shape.neighbours, dim=1).values
        return self.head(features), nearest.mean(dim=1)

    def graphs(self) -> dict[str, Graph]:
        pixels, prompt = self._example(2)
        inputs = {"pixels": (pixels, {0: "batch"}), "prompt": (prompt, {0: "batch"})}
        return {"classify": Graph(self, inputs, ("logits", "nearness"))}

    def _example(self, batch: int) -> tuple[torch.Tensor, torch.Tensor]:
        size = self.shape.size
        return torch.zeros(batch, size, size, 3, dtype=torch.uint8), torch.zeros(batch, dtype=torch.int32)
