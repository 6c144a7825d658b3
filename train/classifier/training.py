"""From a folder per class to a calibrated open-set classifier."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

from ...core import images
from ...core.classify import BATCH, ClassifierSettings, look_twice
from ...core.errors import InputError
from .. import calibration, pretrained
from ..checkpoint import Checkpoint
from ..progress import console, track
from ..runner import TorchRunner
from . import data, knowledge
from .network import PromptedClassifier, Shape
from .prompts import PromptRecipe, fit_projection, train_prompts
from .text import encode_sentences

SIZE = 224
BORDER = 30
NEIGHBOURS = 5
LARGEST_BANK = 50_000
HEAD_PENALTY = 0.1  # On the summed loss, so it matters less as images are added.
# The shares of the standardised logit and nearness in the score: plain, then prompted.
SHARES = np.array([1.0, 1.0, 0.25, 0.25])


@dataclass(frozen=True)
class Recipe:
    backbone: str = "facebook/dinov2-small"
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    min_weight: float = 1.0
    accept: float = 0.95
    seed: int = 0
    prompts: PromptRecipe = field(default_factory=PromptRecipe)


def train_classifier(
    root: Path, recipe: Recipe, chosen: Sequence[str] | None = None, knowledge_files: Sequence[Path] = ()
) -> Checkpoint:
    if not 0 < recipe.accept < 1:
        raise InputError(f"the share to accept must lie between 0 and 1, not {recipe.accept}")
    torch.manual_seed(recipe.seed)
    classes = data.find_classes(root, chosen)
    training, held_out = data.split(classes, recipe.seed)
    window = images.find_window(map(_load, track([path for path, _ in training + held_out], "Reading images")))
    sentences = _sentences(list(classes), knowledge_files, recipe.min_weight)
    text_features = encode_sentences(recipe.text_model, list(sentences.values()))

    per_class = np.bincount([label for _, label in training])
    in_bank = np.concatenate([np.arange(count) < max(1, LARGEST_BANK // len(classes)) for count in per_class])
    shape = Shape(
        len(classes),
        SIZE,
        BORDER,
        *pretrained.input_statistics(recipe.backbone),
        bank=int(in_bank.sum()),
        neighbours=min(NEIGHBOURS, int(per_class.min())),
    )
    network = PromptedClassifier(pretrained.load_model(recipe.backbone), shape)
    run = TorchRunner(network.graphs())

    features = _plain_features(network, data.Images(training, SIZE, window), run.device)
    labels = torch.tensor([label for _, label in training], device=run.device)
    network.bank.copy_(features[torch.from_numpy(in_bank)])
    fit_head(network.head, features, labels)
    text_features = [group.to(run.device) for group in text_features]
    projection = fit_projection(features, labels, text_features)
    augmented = data.Images(training, SIZE, window, augment=True)
    steps = train_prompts(network, augmented, text_features, projection, recipe.prompts)

    batches = track(DataLoader(data.Images(held_out, SIZE, window), BATCH), "Calibrating")
    passes = [look_twice(run, pixels.numpy()) for pixels, _ in batches]
    weights, offset, threshold = calibrate(np.concatenate([p.signals for p in passes]), recipe.accept)
    right = np.concatenate([p.best for p in passes]) == [label for _, label in held_out]
    settings = ClassifierSettings(list(classes), SIZE, window, weights, offset, threshold)
    report = {
        "recipe": asdict(recipe),
        "prompt_steps": steps,
        "sentences": {name: len(group) for name, group in sentences.items()},
        "training_images": len(training),
        "held_out_images": len(held_out),
        "held_out_accuracy": float(right.mean()),
        "accept_lower_bound": calibration.lower_bound(recipe.accept, len(held_out)),
    }
    return Checkpoint(network, {"task": "classify", "settings": asdict(settings), "training": report})


def fit_head(head: torch.nn.Linear, features: torch.Tensor, labels: torch.Tensor) -> None:
    """Softmax regression in which every class weighs the same. Leaves `head` frozen."""
    balance = len(labels) / head.out_features / labels.bincount()
    torch.nn.init.zeros_(head.weight)
    torch.nn.init.zeros_(head.bias)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = functional.cross_entropy(head(features), labels, balance)
        value = value + HEAD_PENALTY / len(labels) * head.weight.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    head.requires_grad_(False)


def calibrate(signals: np.ndarray, accept: float) -> tuple[list[float], float, float]:
    """The score's weights and offset, and the threshold that accepts `accept` of images like these."""
    if len(signals) < (needed := calibration.least_count(accept)):
        console.print(
            f"Only {len(signals)} images could be held out, and accepting {accept:.1%} takes {needed}: "
            "the threshold is an extrapolation. Add images for one that can be relied on."
        )
    # The floors keep near-identical images from turning rounding noise into a signal.
    spread = np.maximum(signals.std(axis=0), [0.05, 0.005, 0.05, 0.005])
    weights = SHARES / SHARES.sum() / spread
    offset = -float(signals.mean(axis=0) @ weights)
    threshold = -calibration.upper_threshold(-(signals @ weights + offset), accept)
    return weights.tolist(), offset, threshold - 1e-3  # Tied scores are accepted on every runtime.


def _load(path: Path) -> np.ndarray:
    with images.naming(path):
        return images.load(path)


def _sentences(classes: Sequence[str], files: Sequence[Path], min_weight: float) -> dict[str, list[str]]:
    found = knowledge.gather(classes, files, min_weight)
    if bare := [name for name in classes if not found[name]]:
        listed = ", ".join(bare[:10]) + (f" and {len(bare) - 10} more" if len(bare) > 10 else "")
        console.print(f"No sentences for {listed}: using the class name alone. --knowledge adds sentences.")
    return {name: found[name] or [knowledge.spoken(name) or name] for name in classes}


@torch.no_grad()
def _plain_features(network: PromptedClassifier, dataset: data.Images, device: torch.device) -> torch.Tensor:
    batches = track(DataLoader(dataset, BATCH), "Encoding")
    no_prompt = torch.zeros(1, dtype=torch.int32, device=device)
    return torch.cat([network.features(pixels.to(device), no_prompt) for pixels, _ in batches])
