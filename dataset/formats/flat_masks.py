"""Images and masks with no folders for classes. A mask's values are the classes, and an empty mask means good."""

from collections.abc import Iterator
from pathlib import Path

from .. import mask_labels, mask_matching
from ..source import Source
from . import Annotation, Format, Rank, voc


def find(source: Source) -> list[Path]:
    found = mask_matching.find_masks(source)
    if any(map(mask_matching.is_voc_mask, found)) and voc.find(source):
        return []  # The XML files hold boxes that the masks lack.
    return [] if mask_matching.has_class_folders(source, found) else found


def read(source: Source, paths: list[Path]) -> Iterator[Annotation]:
    matched = mask_matching.match(source, paths)
    for image, drawn in mask_labels.read_classes(source, matched).items():
        yield Annotation(image, shapes=drawn, file=matched[image][0])


FORMAT = Format("masks", "images and masks", find, read, rank=Rank.MASKS)
