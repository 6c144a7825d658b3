"""Read a caller's supports and good images into a request."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.imaging import images, masks
from ..core.inspection.request import DEFAULT_DEFECT, Request
from .formats import labelme


class Support(NamedTuple):
    """One marked example of a defect, for `inspect`. A plain tuple of the same fields will do too.

    Attributes:
        image: A path, an image file's bytes, a PIL image or an array, from the same camera as the queries.
        mask: A picture of the same size with the defect in white on black, a bool array, the path of a LabelMe file,
            or a `Box`. Mark every instance of the defect: the rest of the image is taken for normal.
        defect: The name that its finding gets. Supports with the same name are pooled.
    """

    image: images.Source
    mask: masks.MaskSource
    defect: str = DEFAULT_DEFECT


Supports = Iterable[tuple[images.Source, masks.MaskSource] | tuple[images.Source, masks.MaskSource, str]]


def load_mask(source: masks.MaskSource, size: tuple[int, int]) -> np.ndarray:
    """As `masks.load`, but the path of a LabelMe file will do too. Every shape in it counts."""
    if not images.is_path(source) or Path(source).suffix.lower() != ".json":
        return masks.load(source, size)
    mask = masks.union([np.zeros(size, bool), *labelme.read(Path(source), size).values()])
    masks.check(mask, size)
    return mask


def _file_bytes(source: images.Source) -> bytes:
    """A file's own bytes, or else a PNG."""
    if isinstance(source, bytes):
        return source
    return images.read_bytes(source) if images.is_path(source) else images.encode(images.load(source))


def make_request(
    supports: Supports = (),
    good: Sequence[images.Source] = (),
    defects: Sequence[str] = (),
    threshold: float | None = None,
    gate: str | None = None,
    both_passes: bool = False,
    segmenter: str | None = None,
    all_masks: bool = False,
) -> Request:
    """Read and check a caller's examples once, before any query."""
    if isinstance(defects, str) or not isinstance(good, list | tuple):
        raise InputError("`good` and `defects` take lists, also for one item")
    pictures, marks, names = [], [], []
    for number, support in enumerate(supports, 1):
        if not isinstance(support, tuple | list) or len(support) not in (2, 3):
            raise InputError("`supports` takes a list of (image, mask) or (image, mask, defect name)")
        image, mask, name = Support(*support)  # pyright: ignore[reportArgumentType]
        with images.naming(image, f"support {number}"):
            pictures.append(_file_bytes(image))
            height, width, _ = images.load(pictures[-1]).shape
        with images.naming(mask, f"the mask of support {number}"):
            marks.append(masks.encode(load_mask(mask, (height, width))))
        names.append(name)
    return Request(
        support_images=tuple(pictures),
        support_masks=tuple(marks),
        support_defects=tuple(names),
        good=tuple(_file_bytes(image) for image in good),
        defects=tuple(defects),
        threshold=threshold,
        gate=gate,
        both_passes=both_passes,
        segmenter=segmenter,
        all_masks=all_masks,
    )
