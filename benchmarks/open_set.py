"""The default classifier beside its peers, on industrial classes, and the promise of `--accept`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from looktwice.train.classifier.config import ClassifierConfig
from looktwice.train.classifier.scoring import threshold_for

from .common import PARTS, WORK, data
from .splits import SETS, Split, sample, splits
from .trials import row, trial, with_prompts

app = typer.Typer()
Epochs = Annotated[float, typer.Option(help="Of prompt training.")]


def cifar_checkpoint() -> Path:
    """For CIFAR10's first split, with its prompted pass in use whether or not training would choose it."""
    if not (folder := WORK / "cifar10-twice").exists():
        trial(splits("cifar10")[0], with_prompts(ClassifierConfig(share=0.5), epochs=1.0), keep=folder)
    return folder


@app.command()
def peers() -> None:
    """Mean AUROC over all splits, without prompts."""
    from .ood_peers import peer_aurocs

    row("set", "ours, first pass", "logit + kNN", "best of pytorch-ood", "which")
    for name in SETS:
        ours = np.mean([trial(split, ClassifierConfig(share=0)).metrics()["auroc"] for split in splits(name)])
        each, summed = zip(*map(peer_aurocs, splits(name)), strict=True)
        means = {detector: np.mean([aurocs[detector] for aurocs in each]) for detector in each[0]}
        row(name, ours, np.mean(summed), max(means.values()), max(means, key=means.__getitem__))


@app.command()
def prompted(epochs: Epochs = 1.0) -> None:
    """The default, prompts and all, on the first split."""
    from .ood_peers import peer_aurocs

    row("set", "default", "first pass", "logit + kNN", "best of pytorch-ood", "share", "known accepted")
    for name in SETS:
        split = splits(name)[0]
        result = trial(split, with_prompts(ClassifierConfig(), epochs=epochs))
        (detectors, summed), served = peer_aurocs(split), result.metrics()
        ours = served["auroc"], result.metrics("plain")["auroc"]
        row(name, *ours, summed, max(detectors.values()), result.manifest["settings"]["share"], served["accepted"])


@app.command()
def industrial(epochs: Epochs = 1.0) -> None:
    """Defect types as the classes, each left out in turn. Training is on fit, and scoring on test."""
    row("product", "unknown", "AUROC", "first pass", "accuracy", "known accepted", "unknown accepted")
    for product in ("magnetic_tile", "steel"):
        fit, test = (
            {
                f.name: sample(f)
                for f in sorted((data("defects") / side / product / "images").iterdir())
                if f.name != "good"
            }
            for side in ("fit", "test")
        )
        for left_out in fit:
            training, known = ({name: side[name] for name in fit if name != left_out} for side in (fit, test))
            split = Split(training, known, {left_out: test[left_out]}, PARTS if product == "magnetic_tile" else None)
            result = trial(split, with_prompts(ClassifierConfig(), epochs=epochs))
            served = result.metrics()
            shares = (served[name] for name in ("accuracy", "accepted", "false_accept"))
            row(product, left_out, served["auroc"], result.metrics("plain")["auroc"], *shares)


@app.command()
def resplits() -> None:
    """The share of known images accepted, as a mean over 200 divisions of cached scores."""
    result, generator = trial(splits("cifar10")[0], ClassifierConfig(share=0)), np.random.default_rng(0)
    scores = np.array(result.scores["served"])[np.isin(result.truth, result.classes)]
    row("calibration images", "0.90", "0.95", "0.99")
    for count in (30, 100, 600):
        orders = [generator.permutation(scores) for _ in range(200)]
        shares = [
            [(s[count:] >= threshold_for(s[:count], accept)).mean() for accept in (0.9, 0.95, 0.99)] for s in orders
        ]
        row(count, *100 * np.mean(shares, axis=0))


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    app()
