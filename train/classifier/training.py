"""From a folder per class to a calibrated open-set classifier."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from ...core import images
from ...core.classify import BATCH, ClassifierSettings
from ...core.errors import InputError
from ...core.graphs import scores
from .. import calibration, pretrained
from ..checkpoint import Checkpoint
from ..progress import console, track
from ..runner import TorchRunner
from . import data, knowledge
from .network import PromptedClassifier, Shape
from .prompts import PromptRecipe, fit_projection, train_prompts
from .scoring import calibrate, fit_head, held_out_signals
from .text import encode_sentences

SIZE = 224
BORDER = 30
NEIGHBOURS = 5
LARGEST_BANK = 50_000
CALIBRATION_IMAGES = 2000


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
    training = [(path, label) for label, paths in enumerate(classes.values()) for path in paths]
    window = images.find_window(map(_load, track([path for path, _ in training], "Reading images")))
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
        neighbours=min(NEIGHBOURS, int(per_class.min()) - 1),
    )
    network = PromptedClassifier(pretrained.load_model(recipe.backbone), shape)
    run = TorchRunner(network.graphs())

    features = _plain_features(network, data.Images(training, SIZE, window), run.device)
    labels = torch.tensor([label for _, label in training], device=run.device)
    banked = torch.from_numpy(in_bank).to(run.device)
    network.bank.copy_(features[banked])
    fit_head(network.head, features, labels)
    text_features = [group.to(run.device) for group in text_features]
    projection = fit_projection(features, labels, text_features)
    augmented = data.Images(training, SIZE, window, augment=True)
    steps = train_prompts(network, augmented, text_features, projection, recipe.prompts)

    drawn = torch.randperm(len(training))[:CALIBRATION_IMAGES].sort().values
    held_out = [training[index] for index in drawn.tolist()]
    predicted, plain = held_out_signals(features, labels, banked, drawn.to(run.device), shape.neighbours)
    prompted = _prompted_logits(run, data.Images(held_out, SIZE, window), predicted)
    weights, offset, threshold = calibrate(np.column_stack([plain, prompted]), recipe.accept)
    right = predicted == [label for _, label in held_out]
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


def _prompted_logits(run: TorchRunner, dataset: data.Images, classes: np.ndarray) -> np.ndarray:
    """Each image's logit for its entry of `classes`, under that class's prompt."""
    logits = []
    for index, (pixels, _) in enumerate(track(DataLoader(dataset, BATCH), "Calibrating")):
        chosen = classes[index * BATCH : (index + 1) * BATCH]
        outputs = run("classify", {"pixels": pixels.numpy(), "prompt": chosen.astype(np.int32) + 1})
        logits.append(scores(outputs, "logits")[np.arange(len(chosen)), chosen])
    return np.concatenate(logits)
