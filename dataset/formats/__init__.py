"""One file for each format, reading and writing. A file here that defines `FORMAT` is found with no other change."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from ..samples import Sample
from ..shapes import Shape
from ..source import Source


@dataclass(frozen=True)
class Annotation:
    """What a label file says about one image, in the file's own words. `dataset.labels` decides what that means."""

    image: Path
    shapes: Sequence[Shape] = ()
    tags: Sequence[str] = ()  # Labels of the whole image.
    file: Path | None = None  # Where it is said.
    split: str | None = None  # Only if the image's own folders may not tell.
    reviewed: bool = True  # False if a model wrote it, and no person has said that it is right.


class Rank(IntEnum):
    """Of the formats in one folder, that of the highest rank is read, and then that with the most files."""

    FILE_PER_IMAGE = 1
    MASKS = 2
    WHOLE_DATASET = 3


@dataclass(frozen=True)
class Format:
    """`find` lists the label files of this format, and `read` gives an annotation for each image that they label.

    `write` fills an empty folder, and returns where it put the image of each sample.
    """

    name: str  # For `convert --to`.
    title: str
    find: Callable[[Source], list[Path]]
    read: Callable[[Source, list[Path]], Iterable[Annotation]]
    write: Callable[[Sequence[Sample], Path], list[Path]] | None = None
    rank: Rank = Rank.FILE_PER_IMAGE
    opens: Callable[[Path], bool] = lambda file: False  # Whether a file may be named in place of the folder.
    lists_its_images: bool = False  # If so, the folder's other images are no part of the dataset.


def available() -> dict[str, Format]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.FORMAT.name: module.FORMAT for module in modules if hasattr(module, "FORMAT")}
