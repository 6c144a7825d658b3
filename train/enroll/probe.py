"""The `enrolled` graph: one product's defects, and the distance from its normal."""

import torch
from torch import nn
from torch.nn import functional

from ..matcher.encoder import spaces

HIDDEN = 64
REPEATS = 8  # The two distances are repeated, so that they outweigh single feature channels.
TEMPERATURE = 2.0  # Trained on hard negatives, the members are too sharp: masks would hold only a core.
LEAST_REACH = 0.2  # Of an exception, so that it holds on a runtime whose features differ a little.


def distances(features: torch.Tensor, bank: torch.Tensor) -> torch.Tensor:
    """[..., 2]: to the nearest patch of `bank`, in each feature space."""
    nearest = [
        (patches @ normal.T).amax(dim=-1) for patches, normal in zip(spaces(features), spaces(bank), strict=True)
    ]
    return (2 - 2 * torch.stack(nearest, dim=-1).float()).clamp(min=1e-3).sqrt()


def surroundings(maps: torch.Tensor) -> torch.Tensor:
    """The mean over 3 x 3 patches of [B, h, w, C]."""
    return functional.avg_pool2d(maps.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False).permute(0, 2, 3, 1)


def novelty(distance: torch.Tensor) -> torch.Tensor:
    """[B, h, w]. Smoothed, since one odd patch is common on good parts."""
    return (distance + surroundings(distance)).mean(dim=-1) / 2


class Probe(nn.Module):
    """The mean of a few small perceptrons, each of which was trained without one fold of the parts."""

    bank: torch.Tensor
    usual_distance: torch.Tensor
    mean: torch.Tensor
    gain: torch.Tensor
    novelty_line: torch.Tensor  # The slope and offset that turn novelty into a logit.
    exceptions: torch.Tensor  # Patches of good images that failed ...
    relief: torch.Tensor  # ... and how far the logits fall for a patch that is like each.

    def __init__(self, width: int, defects: int, bank: int, members: int, exceptions: int = 0) -> None:
        super().__init__()
        inputs = 2 * (width + 2 * REPEATS)
        self.shape = {"defects": defects, "bank": bank, "members": members}
        self.register_buffer("bank", torch.zeros(bank, width))
        self.register_buffer("usual_distance", torch.zeros(2))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("gain", torch.ones(inputs))
        self.register_buffer("novelty_line", torch.tensor([1.0, 0.0]))
        self.members = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, defects)) for _ in range(members)
        )
        self.set_exceptions(torch.zeros(exceptions, width), torch.zeros(exceptions))

    def reset_members(self) -> None:
        for layer in self.members.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()

    def lower_named(self, logits: float) -> None:
        """Subtract this from every named defect's logit."""
        for name, parameter in self.members.named_parameters():
            if name.endswith(".2.bias"):
                parameter.data -= TEMPERATURE * logits

    def set_exceptions(self, patches: torch.Tensor, relief: torch.Tensor) -> None:
        """Lower every logit of a patch that is like one of `patches` [n, width] by that one's `relief` [n]."""
        self.shape["exceptions"] = len(patches)
        self.register_buffer("exceptions", patches.to(self.bank.device, copy=True), persistent=len(patches) > 0)
        self.register_buffer("relief", relief.to(self.bank.device), persistent=len(patches) > 0)

    def closeness(self, features: torch.Tensor, patches: torch.Tensor) -> torch.Tensor:
        """[..., patches]: 1 up to half the usual distance between normal patches, and falling to 0 at that distance."""
        cosines = spaces(features)[0] @ spaces(patches)[0].T
        distance = (2 - 2 * cosines).clamp(min=1e-3).sqrt()
        reach = self.usual_distance[0].to(distance.device).clamp(min=LEAST_REACH)
        return (2 - 2 * distance / reach).clamp(0, 1)

    def describe(self, features: torch.Tensor, distance: torch.Tensor) -> torch.Tensor:
        """[B, h, w, inputs]. A copy of a reference is nearer to it than any patch in training, hence the floor."""
        own = torch.cat([features, *[distance.maximum(self.usual_distance)] * REPEATS], dim=-1)
        return torch.cat([own, surroundings(own)], dim=-1)

    def standardise(self, described: torch.Tensor) -> torch.Tensor:
        return (described - self.mean) * self.gain

    def logits(self, features: torch.Tensor, distance: torch.Tensor, members: list[nn.Module]) -> torch.Tensor:
        """[B, defects + 1, h, w]."""
        channels = [(novelty(distance) * self.novelty_line[0] + self.novelty_line[1])[..., None]]
        if members:
            described = self.standardise(self.describe(features, distance))
            channels.insert(0, torch.stack([member(described) for member in members]).mean(dim=0) / TEMPERATURE)
        return torch.cat(channels, dim=-1).permute(0, 3, 1, 2)

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor]:
        logits = self.logits(features, distances(features, self.bank), list(self.members))
        if self.shape["exceptions"]:
            relief = (self.closeness(features, self.exceptions) * self.relief).amax(dim=-1)
            logits = logits - relief[:, None]
        return (logits,)
