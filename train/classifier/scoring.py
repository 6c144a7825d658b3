"""The head, and the rejection score's weights and threshold."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from .. import calibration
from ..progress import console, track

HEAD_PENALTY = 0.01  # On the summed loss, so it matters less as images are added.
FOLDS = 10
# The shares of the standardised logit, nearness and prompted logit in the score.
SHARES = np.array([1.0, 2.0, 0.15])
# Floors for their spreads, which keep near-identical images from turning rounding noise into a signal.
LEAST_SPREADS = (0.05, 0.005, 0.05)


def fit_head(head: nn.Linear, features: torch.Tensor, labels: torch.Tensor) -> None:
    """Softmax regression in which every class weighs the same. Leaves `head` frozen."""
    balance = len(labels) / head.out_features / labels.bincount()
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = functional.cross_entropy(head(features), labels, balance)
        value = value + HEAD_PENALTY / len(labels) * head.weight.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    head.requires_grad_(False)


def held_out_signals(
    features: torch.Tensor, labels: torch.Tensor, banked: torch.Tensor, drawn: torch.Tensor, neighbours: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each drawn image's class, and its logit and nearness [n, 2], from a head and a bank that lack it.

    Holding every image out in turn wastes none, and one fixed share would make a far noisier threshold.
    `labels` is sorted, so that each fold takes its share of each class.
    """
    classes, folds = int(labels.max()) + 1, torch.arange(len(labels), device=labels.device) % FOLDS
    logits = features.new_zeros(len(drawn), classes)
    for fold in track(folds[drawn].unique().tolist(), "Holding out"):
        head = nn.Linear(features.shape[1], classes, device=features.device)
        fit_head(head, features[folds != fold], labels[folds != fold])
        logits[folds[drawn] == fold] = head(features[drawn[folds[drawn] == fold]])
    cosines = (features[drawn] @ features[banked].T).masked_fill(drawn[:, None] == banked.nonzero()[:, 0], -1)
    best = logits.max(dim=1)
    signals = torch.stack([best.values, cosines.topk(neighbours, dim=1).values.mean(dim=1)], dim=1)
    return best.indices.cpu().numpy(), signals.cpu().numpy()


def calibrate(signals: np.ndarray, accept: float) -> tuple[list[float], float, float]:
    """The score's weights and offset, and the threshold that accepts `accept` of images like these."""
    if len(signals) < (needed := calibration.least_count(accept)):
        console.print(
            f"Only {len(signals)} images could be held out, and accepting {accept:.1%} takes {needed}: "
            "the threshold is an extrapolation. Add images for one that can be relied on."
        )
    weights = SHARES / SHARES.sum() / np.maximum(signals.std(axis=0), LEAST_SPREADS)
    offset = -float(signals.mean(axis=0) @ weights)
    threshold = -calibration.upper_threshold(-(signals @ weights + offset), accept)
    return weights.tolist(), offset, threshold - 1e-3  # Tied scores are accepted on every runtime.
