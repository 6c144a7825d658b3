"""The network's sizes and the presets. Nothing here needs PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DinovShape:
    size: int  # Each tile is stretched to this many pixels a side, a multiple of 32.
    width: int
    encoder_layers: int
    decoder_layers: int
    queries: int
    feedforward: int


@dataclass(frozen=True)
class DinovConfig:
    """Training ends after `steps` or `minutes`, whichever comes first."""

    preset: str
    backbone: str
    shape: DinovShape
    batch: int  # Images, over all processes.
    steps: int
    minutes: float | None
    learning_rate: float
    denoising: int  # Queries an image.
    frozen_stages: int = 0
    recompute: bool = False  # Save memory by computing the backbone's activations again in the backward pass.
    seed: int = 0


PRESETS = {
    "small": DinovConfig(
        "small",
        "microsoft/swin-tiny-patch4-window7-224",
        DinovShape(224, 128, 2, 3, 36, 512),
        8,
        20_000,
        120.0,
        4e-4,
        8,
        2,
    ),
    "paper": DinovConfig(
        "paper",
        "microsoft/swin-large-patch4-window12-384-in22k",
        DinovShape(800, 256, 6, 9, 300, 2048),
        64,
        20_000,
        None,
        1e-4,
        100,
        recompute=True,
    ),
}
