"""Train the prompts: Algorithm 1 of Kim, Kim and Ro (AAAI 2024). The backbone and head stay frozen."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from rich.progress import Progress
from torch.nn import functional
from torch.utils.data import DataLoader, RandomSampler

from ..progress import console
from ..runner import mixed_precision
from .data import Images
from .network import PromptedClassifier


@dataclass(frozen=True)
class PromptRecipe:
    """Training ends after `epochs` or `minutes`, whichever comes first."""

    epochs: int = 10
    minutes: float = 5.0
    batch: int = 16
    learning_rate: float = 0.05
    alignment: float = 0.1
    classification: float = 1.0
    suppression: float = 1.0
    smoothing: float = 0.1
    temperature: float = 0.1


def prompt_loss(
    logits: torch.Tensor, agreement: torch.Tensor, labels: torch.Tensor, recipe: PromptRecipe
) -> torch.Tensor:
    """Equation 4. The first len(labels) rows of `logits` had their own prompt, the rest a wrong one.

    `agreement` [len(labels), classes] is the cosine of each of those images to a sentence of each class.
    """
    matched, mismatched = logits[: len(labels)], logits[len(labels) :].log_softmax(dim=1)
    alignment = functional.cross_entropy(agreement / recipe.temperature, labels)
    classification = functional.cross_entropy(matched, labels, label_smoothing=recipe.smoothing)
    suppression = (mismatched.exp() * mismatched).sum(dim=1).mean() + math.log(logits.shape[1])
    return recipe.alignment * alignment + recipe.classification * classification + recipe.suppression * suppression


def fit_projection(features: torch.Tensor, labels: torch.Tensor, sentences: Sequence[torch.Tensor]) -> torch.Tensor:
    """A ridge map [image width, text width] from plain image features to their class's mean sentence.

    It is fitted once and frozen. Trained with the prompts, it could satisfy the alignment loss alone.
    """
    targets = torch.stack([group.mean(dim=0) for group in sentences])[labels]
    gram = features.T @ features + torch.eye(features.shape[1], device=features.device)
    return torch.linalg.solve(gram, features.T @ targets)


def train_prompts(
    network: PromptedClassifier,
    images: Images,
    sentences: Sequence[torch.Tensor],
    projection: torch.Tensor,
    recipe: PromptRecipe,
) -> int:
    """Train `network.prompts` in place on augmented `images`. Returns the number of steps."""
    device, classes, half = projection.device, network.shape.classes, recipe.batch // 2
    steps = math.ceil(recipe.epochs * len(images) / recipe.batch)
    if not steps or not recipe.minutes:
        return 0
    loader = DataLoader(images, recipe.batch, sampler=RandomSampler(images, num_samples=steps * recipe.batch))
    optimiser = torch.optim.Adam(network.prompts.parameters())
    started, step, done = time.monotonic(), 0, 0.0
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training prompts", total=1.0)
        for step, (pixels, labels) in enumerate(loader, 1):
            pixels, labels = pixels.to(device), labels.to(device)
            wrong = (labels[half:] + torch.randint_like(labels[half:], 1, classes)) % classes
            with mixed_precision(device):
                features = network.features(pixels, torch.cat([labels[:half], wrong]) + 1)
            drawn = torch.stack([group[torch.randint(len(group), ())] for group in sentences])
            agreement = functional.normalize(features[:half] @ projection, dim=1) @ drawn.T
            loss = prompt_loss(network.head(features), agreement, labels[:half], recipe)

            optimiser.param_groups[0]["lr"] = recipe.learning_rate * (1 + math.cos(math.pi * done)) / 2
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

            done = max(step / steps, (time.monotonic() - started) / (60 * recipe.minutes))
            bar.update(task, completed=done)
            if done >= 1:
                break
    return step
