"""pytorch-ood's detectors, and the logit + kNN score, on a split's cached features. Needs requirements.txt."""

import warnings
from typing import Any

import numpy as np
import torch
from pytorch_ood import detector as ood  # pyright: ignore[reportMissingImports]
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from .splits import Split, features


def peer_aurocs(split: Split) -> tuple[dict[str, float], float]:
    """Each detector's AUROC, on raw features and on unit ones, and then that of logit + kNN."""
    labels = torch.repeat_interleave(torch.tensor([*map(len, split.training.values())]))
    training = features([path for paths in split.training.values() for path in paths])
    test, known = features([path for path, _ in split.test]), np.array([name in split.known for _, name in split.test])
    aurocs = {}
    for form, x, queries, strength in (
        ("raw", training, test, 1.0),
        ("unit", functional.normalize(training), functional.normalize(test), 100.0),
    ):
        fitted: Any = LogisticRegression(C=strength, max_iter=1000).fit(x, labels)
        head = torch.nn.Linear(x.shape[1], len(split.training)).requires_grad_(False)
        head.weight.data, head.bias.data = torch.tensor(fitted.coef_).float(), torch.tensor(fitted.intercept_).float()
        with warnings.catch_warnings(action="ignore"):
            for name, median_distance in _detect(head, x, labels, queries).items():
                aurocs[f"{name}, {form}"] = 100 * float(roc_auc_score(known, -median_distance))
    # Standardised on the known test images, which flatters it a little.
    signals = torch.stack([head(queries).amax(dim=1), (queries @ x.T).topk(5).values.mean(dim=1)], dim=1)
    return aurocs, 100 * float(roc_auc_score(known, (signals / signals[known].std(dim=0)).sum(dim=1)))


def _detect(head: torch.nn.Linear, x: torch.Tensor, labels: torch.Tensor, queries: torch.Tensor) -> dict[str, Any]:
    same: Any = torch.nn.Identity()
    on_logits = [ood.MaxSoftmax, ood.MaxLogit, ood.EnergyBased, ood.Entropy, ood.GEN, ood.KLMatching, ood.OpenMax]
    on_features: dict[str, Any] = {
        **{f"KNN {k}": ood.KNN(same, k) for k in (1, 5, 50)},
        **{f"ViM {d}": ood.ViM(same, d, head.weight, head.bias) for d in (32, 128, 256)},
        **{kind.__name__: kind(same) for kind in (ood.Mahalanobis, ood.RMD)},
        **{kind.__name__: kind(same, head) for kind in (ood.SHE, ood.NNGuide, ood.NCI, ood.fDBD)},
        "DICE": ood.DICE(same, head.weight, head.bias, 0.5),
    }
    found = {}
    for kind in on_logits:
        detector: Any = kind(None)
        if detector.requires_fit:
            detector.fit_logits(head(x), labels)
        found[kind.__name__] = detector.predict_logits(head(queries))
    for name, detector in on_features.items():
        detector.fit_features(x, labels)
        found[name] = detector.predict_features(queries)
    return {name: values.detach() for name, values in found.items()}
