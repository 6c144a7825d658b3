"""The options of the commands that read a dataset."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import options

if TYPE_CHECKING:
    from ..dataset.reading import Dataset, ReadOptions

Split = Annotated[str | None, typer.Option(metavar="train,val", help="Read only these splits of the dataset.")]
Reviewed = Annotated[
    bool, typer.Option("--reviewed", help="You have checked every label that a model wrote: use them all.")
]
Unlabelled = Annotated[
    Literal["good", "skip"] | None, typer.Option(help="Take images that have no label file as good, or skip them.")
]


def read_options(split: Split, reviewed: Reviewed, unlabelled: Unlabelled) -> "ReadOptions":
    from ..dataset.reading import ReadOptions

    return ReadOptions(splits=options.listed(split), reviewed=reviewed, unlabelled=unlabelled)


def read(source: Path, split: Split = None, reviewed: Reviewed = False, unlabelled: Unlabelled = None) -> "Dataset":
    """Read a product, and say what was read."""
    from ..dataset.reading import read_dataset

    dataset = read_dataset(source, read_options(split, reviewed, unlabelled))
    say(dataset.describe())
    return dataset


def say(description: Iterable[str]) -> None:
    from ..client.printing import printable

    for line in description:
        options.say(printable(line))
