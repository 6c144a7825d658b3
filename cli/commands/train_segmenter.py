"""`train segmenter`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from .. import dataset_options, options


def segmenter(
    products: Annotated[list[Path], typer.Argument(metavar="PRODUCT...", help="Product folders or label files.")],
    out: options.Checkpoint,
    preset: Annotated[
        Literal["small", "paper"], typer.Option(help="small runs on two cores; paper is Swin-L at 800 px, for GPUs.")
    ] = "small",
    init: Annotated[Path | None, typer.Option(metavar="CHECKPOINT", help="Start from this trained segmenter.")] = None,
    backbone: Annotated[str | None, typer.Option(metavar="ID", help="Another Swin, by name or folder.")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Train for this many steps.  [default: the preset's]")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="Stop sooner, by the clock. The run will not repeat.")
    ] = None,
    batch: Annotated[int | None, typer.Option(min=2, help="Images a step, over all processes.")] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="DEFECT", help="Leave this defect out.")] = None,
    parts: options.Parts = None,
    split: dataset_options.Split = None,
    reviewed: dataset_options.Reviewed = False,
    unlabelled: dataset_options.Unlabelled = None,
    seed: options.Seed = 0,
) -> None:
    """Train a DINOv on known defects. It answers first, and the general segmenter backs it up.

    After an interrupt, the same command resumes. For several GPUs: accelerate launch -m looktwice.cli train ...
    """
    from ...core.errors import InputError
    from ...core.store import manifest
    from ...dataset.parts import part_namer
    from ...train.dinov.config import PRESETS

    if init and backbone:
        raise InputError("--init brings its own backbone: give only one of them")
    manifest.check_replaceable(out, "checkpoint")
    samples = {root: dataset_options.read(root, split, reviewed, unlabelled).samples for root in products}

    from ...train.dinov.training import train_segmenter

    given = {"backbone": backbone, "steps": steps, "minutes": minutes, "batch": batch, "seed": seed}
    config = replace(PRESETS[preset], **{name: value for name, value in given.items() if value is not None})
    if checkpoint := train_segmenter(samples, out, config, part_namer(parts), init, without or []):
        report = checkpoint.manifest["training"]
        gate = checkpoint.manifest["settings"]["trained_gates"]["default"]
        source = (
            f"from {report['calibration_pairs']} held-out images"
            if report["calibrated"]
            else "the paper's: too few images could be held out to calibrate it"
        )
        print(
            f"Wrote {out}: {len(report['classes'])} defect classes, {report['steps']} steps.\n"
            f"Its threshold is {gate['threshold']:.3f}, {source}.",
            file=sys.stderr,
        )
