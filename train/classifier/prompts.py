"""Train the prompts: Algorithm 1 of Kim, Kim and Ro (AAAI 2024). The backbone and head stay frozen."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

from ..common.loop import Loop, ResumeState
from ..common.torch_runner import mixed_precision
from .base_models import entropy
from .config import ClassifierConfig, PromptConfig
from .data import Images
from .network import PromptedClassifier

GROUPS = 3


def are_strangers(image_class: torch.Tensor, prompt_class: torch.Tensor) -> torch.Tensor:
    """Whether that prompt never trains on that class, whose images can then stand in for its unknowns."""
    return (image_class - prompt_class) % GROUPS == 1


def prompt_loss(
    logits: torch.Tensor, agreement: torch.Tensor, labels: torch.Tensor, config: PromptConfig
) -> torch.Tensor:
    """Equation 4. The first len(labels) rows of `logits` had their own prompt, the rest a wrong one.

    `agreement` [len(labels), classes] is the cosine of each of those images to a sentence of each class.
    """
    matched, mismatched = logits[: len(labels)], logits[len(labels) :]
    alignment = functional.cross_entropy(agreement / config.temperature, labels)
    classification = functional.cross_entropy(matched, labels, label_smoothing=config.smoothing)
    suppression = math.log(logits.shape[1]) - entropy(mismatched)
    return config.alignment * alignment + config.classification * classification + config.suppression * suppression


def fit_projection(features: torch.Tensor, labels: torch.Tensor, sentences: Sequence[torch.Tensor]) -> torch.Tensor:
    """A ridge map [image width, text width] from plain unit features to their class's mean sentence.

    It is fitted once and frozen. Trained with the prompts, it could satisfy the alignment loss alone.
    """
    sums = features.new_zeros(len(sentences), features.shape[1]).index_add(0, labels, features)
    gram = features.T @ features + torch.eye(features.shape[1], device=features.device)
    return torch.linalg.solve(gram, sums.T @ torch.stack([group.mean(dim=0) for group in sentences]))


def wrong_prompt_odds(logits: torch.Tensor, labels: torch.Tensor, paper: bool) -> torch.Tensor:
    """[classes, classes]: how often an image of one class meets another's prompt.

    The paper draws evenly. In use an unknown meets the prompt of what it resembles, so we favour the runners-up.
    """
    classes = torch.arange(logits.shape[1], device=logits.device)
    allowed = classes[:, None] != classes
    if paper or len(classes) < GROUPS:
        return allowed.float()
    mean = logits.new_zeros(allowed.shape).index_add(0, labels, logits) / labels.bincount()[:, None]
    return mean.masked_fill(~allowed | are_strangers(classes[:, None], classes), -1e9).softmax(dim=1) * allowed


def train_prompts(
    network: PromptedClassifier,
    images: Images,
    features: torch.Tensor,
    sentences: Sequence[torch.Tensor],
    config: ClassifierConfig,
    resume: ResumeState | None,
) -> int:
    """Train `network.prompts` in place on `images`, whose plain `features` are given. Returns the steps taken."""
    device = features.device
    options = config.prompts
    half = options.batch // 2  # Half of a batch gets its own class's prompt, and half a wrong one.
    projection = fit_projection(functional.normalize(features), images.labels.to(device), sentences)
    odds = wrong_prompt_odds(network.logits(features), images.labels.to(device), config.paper)
    counts, stacked = torch.tensor([len(group) for group in sentences]), torch.cat(list(sentences))
    optimiser = torch.optim.SparseAdam(network.prompts.parameters(), options.learning_rate)
    steps = options.steps(len(images))
    loop = Loop("prompts", network.prompts, [optimiser], steps, options.minutes, config.seed, resume)
    for pixels, labels in loop.over(lambda: images.draw(options.batch)):
        labels = labels.to(device)
        prompts = torch.cat([labels[:half], torch.multinomial(odds[labels[half:]], 1)[:, 0]])
        with mixed_precision(device):
            prompted = network.features(pixels.to(device), prompts + 1)
        offsets = (torch.rand(len(counts)) * counts).long()
        drawn = stacked[counts.cumsum(0) - 1 - offsets]  # One sentence of each class.
        agreement = functional.normalize(prompted[:half] @ projection) @ drawn.T
        optimiser.zero_grad()
        prompt_loss(network.logits(prompted), agreement, labels[:half], options).backward()
        optimiser.step()
        if options.reach:
            strips = network.prompts.strips.weight.data
            strips[prompts + 1] = strips[prompts + 1].clamp(-options.reach, options.reach)
    return loop.step
