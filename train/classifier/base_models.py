"""The paper's base models, trained from scratch: softmax, ARPL+CS (Chen et al., 2021) and DIAS (Moon et al., 2022)."""

import itertools
import math

import torch
from torch import nn
from torch.nn import functional

from ..common.loop import Loop, ResumeState
from ..common.torch_runner import mixed_precision
from .config import ScratchConfig
from .data import Images
from .network import PromptedClassifier
from .vgg import WIDTH, Vgg32, batch_norms

SIDE_LOSS = 0.1  # The weight of every term but the cross-entropy.
NOISE = 100


class Softmax(nn.Module):
    def __init__(self, vgg: Vgg32, classes: int) -> None:
        super().__init__()
        self.vgg, self.head = vgg, nn.Linear(WIDTH, classes, bias=False)

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.head(self.vgg(images)), labels)

    def linear(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The weight and bias of the served head."""
        return self.head.weight, torch.zeros_like(self.head.weight[:, 0])


class Arpl(Softmax):
    """The head's rows are reciprocal points: a logit is the mean squared distance less the dot product."""

    def __init__(self, vgg: Vgg32, classes: int) -> None:
        super().__init__(vgg, classes)
        nn.init.normal_(self.head.weight, std=0.1)
        self.radius, self.fake_norms = nn.Parameter(torch.zeros(())), batch_norms()

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        features = self.vgg(images).float()
        distances = self._distances(features)
        beyond = functional.relu(distances.gather(1, labels[:, None]) - self.radius).mean()
        return functional.cross_entropy(distances - self.head(features), labels) + SIDE_LOSS * beyond

    def fake_losses(self, fakes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The classifier's loss and the generator's. Both gain from confusion."""
        features = self.vgg(fakes, norms=self.fake_norms).float()
        certainty = -entropy(self._distances(features) - self.head(features))
        return certainty, certainty

    def linear(self) -> tuple[torch.Tensor, torch.Tensor]:
        return -(1 + 2 / WIDTH) * self.head.weight, self.head.weight.square().mean(dim=1)

    def _distances(self, features: torch.Tensor) -> torch.Tensor:
        return (features[:, None] - self.head.weight).square().mean(dim=2)


class Dias(Softmax):
    """A copycat's features are hard unknowns, and a generator's pictures moderate ones."""

    def __init__(self, vgg: Vgg32, classes: int) -> None:
        super().__init__(vgg, classes)
        self.copycat, self.fake_norms = Softmax(Vgg32(), classes), batch_norms()

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        own, copied, loss = images, images, images.new_zeros(())
        for block in (0, 1):
            own, copied = self.vgg.block(block, own), self.copycat.vgg.block(block, copied)
            fooled = self.head(self.vgg(copied.detach(), block + 1, self.fake_norms))
            loss = loss + functional.l1_loss(copied, own.detach())
            loss = loss + SIDE_LOSS * functional.cross_entropy(fooled, labels, label_smoothing=0.5)
        copied = self.copycat.vgg(copied, 2)
        loss = loss + functional.cross_entropy(self.copycat.head(copied), labels)
        loss = loss + SIDE_LOSS * to_uniform(self.head(copied.detach()))
        return loss + functional.cross_entropy(self.head(self.vgg(own, 2)), labels)

    def fake_losses(self, fakes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The classifier learns to doubt what the generator learns to make it sure of."""
        logits = self.head(self.vgg(fakes, norms=self.fake_norms))
        return to_uniform(logits), entropy(logits)


class Gan(nn.Module):
    """A DCGAN, with as many halvings as bring the picture to about 4 px."""

    def __init__(self, size: int) -> None:
        super().__init__()
        widths = [min(512, 32 * 2**level) for level in range(max(1, round(math.log2(size / 4))))]
        rising: list[nn.Module] = [nn.ConvTranspose2d(NOISE, widths[-1], 4)]
        for wide, narrow in itertools.pairwise([*widths[::-1], 3]):
            rising += [nn.BatchNorm2d(wide), nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
        falling: list[nn.Module] = []
        for narrow, wide in itertools.pairwise([3, *widths]):
            falling += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.BatchNorm2d(wide), nn.LeakyReLU(0.2)]
        self.generator = nn.Sequential(*rising, nn.Upsample((size, size), mode="bilinear"), nn.Sigmoid())
        self.critic = nn.Sequential(*falling, nn.AdaptiveAvgPool2d(1), nn.Conv2d(widths[-1], 1, 1))


METHODS = {"softmax": Softmax, "arpl": Arpl, "dias": Dias}


def entropy(logits: torch.Tensor) -> torch.Tensor:
    log_probabilities = logits.float().log_softmax(dim=1)
    return -(log_probabilities.exp() * log_probabilities).sum(dim=1).mean()


def to_uniform(logits: torch.Tensor) -> torch.Tensor:
    return -logits.float().log_softmax(dim=1).mean()


def train_base(
    network: PromptedClassifier, images: Images, config: ScratchConfig, seed: int, resume: ResumeState | None
) -> None:
    """Train `network`'s VGG32 and head in place, and freeze them."""
    device = network.bank.device
    model = METHODS[config.method](network.backbone.requires_grad_(True), network.shape.classes)
    gan = Gan(network.shape.size)
    everything = nn.ModuleList([model, gan]).to(device, memory_format=torch.channels_last).train()  # pyright: ignore
    optimisers = [
        torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4),
        *(torch.optim.Adam(part.parameters(), 2e-4, (0.5, 0.999)) for part in (gan.generator, gan.critic)),
    ]
    steps = math.ceil(config.epochs * len(images) / config.batch)
    loop = Loop("base model", everything, optimisers, steps, seed=seed, resume=resume)
    for pixels, labels in loop.over(lambda: images.draw(config.batch)):
        real = network.normalise(pixels.to(device))
        with mixed_precision(device):
            losses = [model.loss(real, labels.to(device))]
            if isinstance(model, Arpl | Dias):
                drawn = gan.generator(torch.randn(len(real), NOISE, 1, 1, device=device))
                fakes = network.normalise(255 * drawn.permute(0, 2, 3, 1))
                own, generators = model.fake_losses(fakes)
                on_real, on_fake = gan.critic(real).float(), gan.critic(fakes).float()
                losses[0] = losses[0] + SIDE_LOSS * own
                losses.append(functional.softplus(-on_fake).mean() + SIDE_LOSS * generators)
                losses.append(functional.softplus(-on_real).mean() + functional.softplus(on_fake).mean())
        everything.zero_grad()
        for loss, optimiser in zip(losses, optimisers, strict=False):  # Each player follows its own loss.
            loss.backward(inputs=optimiser.param_groups[0]["params"], retain_graph=True)
        for optimiser in optimisers:
            optimiser.step()
    everything.eval().requires_grad_(False).to(memory_format=torch.contiguous_format)  # pyright: ignore
    network.head.weight.data, network.head.bias.data = model.linear()
