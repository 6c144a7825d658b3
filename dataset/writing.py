"""What every writer of a dataset needs: copies of the images, and the shapes to write."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import names, shapes
from .samples import Sample


class Copier:
    """Copies images so that no two in a folder have the same stem, which would give them the same label file."""

    def __init__(self, reserved: tuple[str, ...] = ()) -> None:
        self._reserved = reserved
        self._taken: set[tuple[Path, str]] = set()

    def copy(self, image: Path, folder: Path) -> Path:
        numbered = (f"{image.stem}-{number}" for number in itertools.count(2))
        stem = next(stem for stem in itertools.chain([image.stem], numbered) if self._is_free(folder, stem))
        copy = folder / f"{stem}{image.suffix}"
        self._taken |= {(folder, names.fold(copy.stem)), (folder, names.fold(copy.name))}
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(image, copy)
        return copy

    def _is_free(self, folder: Path, stem: str) -> bool:
        return (folder, names.fold(stem)) not in self._taken and names.fold(stem) not in self._reserved


@contextmanager
def copied(image: Path, copy: Path) -> Iterator[None]:
    """Copy an image, and remove the copy again if it or its label cannot be written."""
    try:
        shutil.copyfile(image, copy)
        yield
    except BaseException:
        with suppress(OSError):
            copy.unlink()
        raise


def shapes_to_write(sample: Sample, size: shapes.Size) -> list[shapes.Shape]:
    """An image-level label becomes a box round the whole image, so that no other tool takes the image for good."""
    return [*sample.shapes, *(shapes.whole_image(tag, size) for tag in sample.tags)]
