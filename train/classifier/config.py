"""What a classifier's training can be told. Nothing here needs PyTorch."""

import math
from dataclasses import dataclass, field

DEFAULT_EPOCHS = 10


@dataclass(frozen=True)
class PromptConfig:
    """Unless `epochs` is given, training takes 10 epochs or `default_steps`, whichever is fewer.

    `minutes` lifts that limit on steps and ends training by the clock, so that a run no longer repeats.
    """

    epochs: float | None = None
    minutes: float | None = None
    default_steps: int = 100
    batch: int = 16
    # A strong prompt drowns a pretrained backbone's features, so it moves slowly, and by `reach` deviations at most.
    learning_rate: float = 0.003
    reach: float | None = 0.5
    border: float = 30 / 224  # Of the picture's side.
    shrink: bool = False  # Fit the picture inside the prompt, in place of adding the prompt onto its border.
    alignment: float = 0.1
    classification: float = 1.0
    suppression: float = 1.0
    smoothing: float = 0.1
    temperature: float = 0.1

    def steps(self, images: int) -> int:
        """How many steps to train for on this many images."""
        epochs = DEFAULT_EPOCHS if self.epochs is None else self.epochs
        steps = math.ceil(epochs * images / self.batch)
        budget_given = self.epochs is not None or self.minutes is not None
        return steps if budget_given else min(steps, self.default_steps)


@dataclass(frozen=True)
class ScratchConfig:
    method: str = "softmax"  # Or "arpl", or "dias".
    epochs: float = 100
    batch: int = 64


@dataclass(frozen=True)
class ClassifierConfig:
    """The base model is `scratch` if there is one, else `classifier`, else a new head on `backbone`."""

    backbone: str = "facebook/dinov2-small"
    classifier: str | None = None
    scratch: ScratchConfig | None = None
    size: int | None = None  # By default the model's own, and 32 from scratch.
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    accept: float = 0.95
    seed: int = 0
    prompts: PromptConfig = field(default_factory=PromptConfig)
    share: float | None = None  # The prompted pass's part in the score. By default it is chosen.
    paper: bool = False  # Algorithms 1 and 2 as written.


PRESETS = {
    "default": ClassifierConfig(),
    "scratch": ClassifierConfig(
        scratch=ScratchConfig(), prompts=PromptConfig(default_steps=600, batch=64, learning_rate=0.15, reach=None)
    ),
    "paper": ClassifierConfig(
        scratch=ScratchConfig(),
        size=224,
        text_model="facebook/opt-2.7b",
        prompts=PromptConfig(epochs=100, batch=64, learning_rate=0.02, reach=None),
        paper=True,
    ),
}
