"""`sentences`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import options


def sentences(
    images: Annotated[Path | None, typer.Argument(help="A folder with one folder for each class.")] = None,
    classes: Annotated[str | None, typer.Option(metavar="A,B,C", help="Class names, in place of a folder.")] = None,
    knowledge: options.Knowledge = None,
    min_weight: options.MinWeight = 1.0,
    replace_: options.Replace = False,
) -> None:
    """Show the sentences that training would use, in a form that --knowledge reads back."""
    from ...client.printing import printable
    from ...core.errors import InputError
    from ...dataset.classes import list_classes
    from ...train.classifier.knowledge import gather, or_names

    names = options.listed(classes) or (
        list(list_classes(images, by_default=("train", "val")).classes) if images else []
    )
    if not names:
        raise InputError("give a folder that holds one folder for each class, or --classes")
    gathered = gather(names, knowledge or [], min_weight, options.cache_home(), replace_)
    for name, group in or_names(gathered).items():
        print(*(f"{printable(name)}\t{printable(sentence)}" for sentence in group), sep="\n")
