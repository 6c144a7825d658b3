"""`convert`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import dataset_options


def convert(
    source: Annotated[Path, typer.Argument(help="A dataset's folder, its COCO file or its data.yaml.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    to: Annotated[str, typer.Option(metavar="FORMAT", help="Such as coco, labelme, yolo or voc.")] = "looktwice",
    split: dataset_options.Split = None,
    reviewed: dataset_options.Reviewed = False,
    unlabelled: dataset_options.Unlabelled = None,
) -> None:
    """Write a dataset in looktwice's own layout, or in another format."""
    from ...dataset import converting

    to = to.lower()
    converting.check_destination(source, out, to)
    reading = dataset_options.read_options(split, reviewed, unlabelled)
    # Class folders are written with no splits, so a test split must not get in among them.
    dataset = converting.read_any(source, reading, class_splits=("train", "val"))
    dataset_options.say(dataset.describe())
    converting.convert(dataset, out, to)
    dataset_options.say([f"Wrote {out}."])
