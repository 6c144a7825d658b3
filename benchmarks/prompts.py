"""What the prompted pass adds on small backbones, and the tables of Kim, Kim and Ro (AAAI 2024), rerun small.

The paper's own size and budget: `--size 224 --base-epochs 600 --epochs 100 --text-model facebook/opt-2.7b`.
"""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

from looktwice.train.classifier.config import PRESETS, ClassifierConfig, ScratchConfig

from .splits import splits
from .trials import row, trial, with_prompts

app = typer.Typer()
Name = Annotated[str, typer.Option("--set", help="cifar10, cifar+10, cifar+50 or tinyimagenet.")]
Epochs = Annotated[float, typer.Option(help="Of prompt training.")]
PLAIN = ("plain", "logit", "softmax")


@app.command()
def gain(backbone: str, name: Name = "cifar10", epochs: Epochs = 2.0, base_epochs: float = 16.0) -> None:
    """AUROC over three seeds, for resnet18 or vgg32. An empty prompt shows what the mirrored view gives alone."""
    split, config = splits(name)[0], ClassifierConfig(backbone="timm/resnet18.a1_in1k", size=128)
    if backbone == "vgg32":
        split, config = splits(name, "all")[0], replace(PRESETS["scratch"], scratch=ScratchConfig(epochs=base_epochs))
    rows = []
    row("seed", "best prompt-free", "default", "its share", "both passes forced", "the same, prompts empty")
    for seed in range(3):
        seeded = with_prompts(replace(config, seed=seed), epochs=epochs)
        default = trial(split, seeded, both_passes=True)
        forced = default if default.manifest["settings"]["share"] else trial(split, replace(seeded, share=0.5), True)
        empty = trial(split, with_prompts(replace(seeded, share=0.5), epochs=0), both_passes=True)
        best = max(default.metrics(score)["auroc"] for score in PLAIN)
        both = (each.metrics("both")["auroc"] for each in (forced, empty))
        rows.append([best, default.metrics()["auroc"], default.manifest["settings"]["share"], *both])
        row(seed, *rows[-1])
    row("mean", *np.mean(rows, axis=0))


@app.command()
def tables(
    name: Name = "cifar10",
    size: int = 32,
    epochs: Epochs = 2.0,
    base_epochs: float = 16.0,
    text_model: str = ClassifierConfig.text_model,
) -> None:
    """In the paper's mode, on the first split."""
    split = splits(name, "all")[0]

    def run(method: str = "softmax", knowledge: dict[str, Any] | None = None, **changes: Any) -> Any:
        scratch = ScratchConfig(method, base_epochs)
        config = replace(PRESETS["paper"], scratch=scratch, size=None if size == 32 else size, text_model=text_model)
        return trial(split, with_prompts(config, **{"epochs": epochs} | changes), **knowledge or {})

    row("variant", "AUROC")
    row("no prompts", run().metrics("softmax")["auroc"])
    row("all three losses, P = 30, weight 1", run().metrics()["auroc"])
    row("alignment", run(suppression=0, smoothing=0).metrics()["auroc"])
    row("alignment and smoothing", run(suppression=0).metrics()["auroc"])
    row("alignment and suppression", run(smoothing=0).metrics()["auroc"])
    for width in (10, 20, 40, 50):
        row(f"P = {width} of 224", run(border=width / 224).metrics()["auroc"])
    for weight in (2.0, 4.0):
        row(f"weight {weight}", run(knowledge={"min_weight": weight}).metrics()["auroc"])
    row("shuffled sentences", run(knowledge={"shuffled": True}).metrics()["auroc"])
    row("base model", "without prompts: AUROC, F1, OSCR", "with", "largest logit, AUROC", "accuracy")
    for method in ("softmax", "arpl", "dias"):
        results = run(method, epochs=0), run(method)  # An empty prompt leaves the base model as it is.
        cells = [" / ".join(f"{each.metrics()[m]:.1f}" for m in ("auroc", "macro_f1", "oscr")) for each in results]
        row(method, *cells, results[0].metrics("logit")["auroc"], results[0].metrics()["accuracy"])


if __name__ == "__main__":
    app()
