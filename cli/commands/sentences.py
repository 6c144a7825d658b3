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
    from ...core.imaging import folders
    from ...train.classifier.knowledge import gather, or_names

    names = options.listed(classes) or [folder.name for folder in (folders.subfolders(images) if images else [])]
    if not names:
        raise InputError("give a folder that holds one folder for each class, or --classes")
    for name, group in or_names(gather(names, knowledge or [], min_weight, options.cache_home(), replace_)).items():
        print(*(f"{printable(name)}\t{printable(sentence)}" for sentence in group), sep="\n")
