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
    """Training ends after `steps`. No preset has `minutes`, which lets the clock end it sooner."""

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
        preset="small",
        backbone="microsoft/swin-tiny-patch4-window7-224",
        shape=DinovShape(size=224, width=128, encoder_layers=2, decoder_layers=3, queries=36, feedforward=512),
        batch=8,
        steps=4_000,
        minutes=None,
        learning_rate=4e-4,
        denoising=8,
        frozen_stages=2,
    ),
    "paper": DinovConfig(
        preset="paper",
        backbone="microsoft/swin-large-patch4-window12-384-in22k",
        shape=DinovShape(size=800, width=256, encoder_layers=6, decoder_layers=9, queries=300, feedforward=2048),
        batch=64,
        steps=20_000,
        minutes=None,
        learning_rate=1e-4,
        denoising=100,
        recompute=True,
    ),
}
