"""One picture that is in a dataset more than once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.errors import InputError
from ..core.imaging import images
from ..core.progress import track
from . import names
from .digests import digest
from .notes import Notes
from .samples import Sample


def group_copies(paths: Sequence[Path]) -> list[list[int]]:
    """The positions in `paths`, with those of identical pixels together. Fails on an image that cannot be read."""
    groups = defaultdict(list)
    for position, path in enumerate(track(paths, "Checking images")):
        with images.naming(path):
            pixels = images.load(path)
        groups[pixels.shape, digest(pixels)].append(position)
    return list(groups.values())


def merge_copies(samples: Sequence[Sample], notes: Notes) -> list[Sample]:
    """Join copies whose labels differ. Apart, each would teach that the other's defect is normal."""
    merged: dict[int, Sample] = {}
    for positions in group_copies([sample.path for sample in samples]):
        copies = [samples[position] for position in positions]
        good = [sample for sample in copies if not sample.defects]
        defective = [sample for sample in copies if sample.defects]
        if good and defective:
            raise InputError(
                f"{good[0].path} is good, and the same picture, {defective[0].path}, is defective: remove one"
            )
        if len({sample.split for sample in copies} - {None}) > 1:
            notes.add("Pictures that are in more than one split", copies[0].path)
        if len({(sample.defects, sample.shapes) for sample in copies}) == 1:
            merged |= dict(zip(positions, copies, strict=True))
        else:
            notes.add("Pictures filed more than once, and read as one image with all their defects", copies[0].path)
            merged[positions[0]] = _joined(copies)
    return [merged[position] for position in sorted(merged)]


def _joined(copies: Sequence[Sample]) -> Sample:
    drawn = [shape for sample in copies for shape in sample.shapes]
    tags = [tag for sample in copies for tag in sample.tags]
    if drawn or set(tags) != {names.UNNAMED}:  # A copy in NG/ adds nothing to a named defect.
        tags = [tag for tag in tags if tag != names.UNNAMED]
    return Sample.of(copies[0].path, drawn, tags, split=_first(sample.split for sample in copies))


def _first(splits: Iterable[str | None]) -> str | None:
    return next(filter(None, splits), None)
