"""Read, compare and describe masks. In memory a mask is bool [H, W]."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ..errors import InputError
from ..results import Region
from . import images


@dataclass(frozen=True)
class Box:
    """A rectangle in the upright image's pixels, to stand in for a mask."""

    x: int
    y: int
    width: int
    height: int


MaskSource = images.Source | Box

MOST_MARKED = 0.9


def load(source: MaskSource, size: tuple[int, int]) -> np.ndarray:
    """The mask for an upright image of `size` (height, width). It must mark some of it, and not all."""
    mask = _from_box(source, size) if isinstance(source, Box) else decode(source)
    check(mask, size)
    return mask


def check(mask: np.ndarray, size: tuple[int, int]) -> None:
    if mask.shape != size:
        raise InputError(
            f"the mask is {mask.shape[1]} x {mask.shape[0]} but its image, upright, is {size[1]} x {size[0]}"
        )
    if not mask.any():
        raise InputError("the mask is empty: mark the defect in white on black")
    if mask.mean() > MOST_MARKED:
        raise InputError(
            f"the mask is full, or inverted: it covers {mask.mean():.0%} of the image. "
            "Mark the defect in white on black, and leave some of the part unmarked"
        )


def decode(source: images.Source) -> np.ndarray:
    """The marked pixels of a mask image: those that are opaque, or else brighter than its background."""
    if isinstance(source, np.ndarray) and source.dtype.kind in "bif":
        if not np.isfinite(source).all() or source.min(initial=0) < 0:
            raise InputError("the mask has negative or non-finite values")
        source = np.ceil(source * (255 / (float(source.max(initial=0)) or 1))).clip(0, 255).astype(np.uint8)
    pixels = images.load(source)
    has_alpha = pixels.shape[2] in (2, 4)
    if has_alpha and pixels[..., -1].min() < pixels[..., -1].max():
        levels = pixels[..., -1]
    else:
        levels = np.maximum.reduce([pixels[..., c] for c in range(pixels.shape[2] - has_alpha)])
    counts = np.bincount(levels.ravel())
    present = np.flatnonzero(counts)
    low, high = int(present[0]), int(present[-1])
    if low == high:
        return levels > 0
    if len(present) <= 12 and (high <= 12 or not _is_ringing(counts[low:])):
        return levels > low  # Labels, each with a level or colour of its own.
    # Soft edges or JPEG noise: the outline is at half height.
    dim = counts[low + (high - low) // 8 + 1 : low + (high - low) // 2].sum()
    if dim > 0.25 * levels.size:
        raise InputError("the mask looks like a photograph: mark the defect in white on plain black")
    return levels > low + 0.45 * (high - low)


def encode(mask: np.ndarray) -> bytes:
    """A 0/255 PNG."""
    return images.encode(mask[..., None].astype(np.uint8) * np.uint8(255))


def union(marks: Iterable[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.logical_or, marks)


def iou(first: np.ndarray, second: np.ndarray) -> float:
    return int(np.count_nonzero(first & second)) / max(1, int(np.count_nonzero(first | second)))


def thickness(mask: np.ndarray) -> float:
    """The width in pixels of the widest part of a mask that is not empty."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    marked = np.pad(mask[y : y + height, x : x + width], 1).view(np.uint8)
    return 2 * float(cv2.distanceTransform(marked, cv2.DIST_L2, 3).max())


def regions(mask: np.ndarray, min_area: int = 1) -> tuple[np.ndarray, tuple[Region, ...]]:
    """The mask without its parts under `min_area`, and the parts that remain, largest first."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
    kept = stats[:, 4] >= min_area
    kept[0] = False
    found = [
        Region((x, y, w, h), area, x == 0 or y == 0 or x + w == mask.shape[1] or y + h == mask.shape[0])
        for x, y, w, h, area in stats[kept].tolist()
    ]
    return mask if kept[1:].all() else kept[np.asarray(labels, np.int32)], tuple(
        sorted(found, key=lambda region: -region.area)
    )


def _is_ringing(counts: np.ndarray) -> bool:
    """Whether some level lies just above the background, as JPEG leaves round an edge."""
    return bool(counts[1 : max(1, len(counts) // 32)].any())


def _from_box(box: Box, size: tuple[int, int]) -> np.ndarray:
    if min(box.x, box.y) < 0 or box.x + box.width > size[1] or box.y + box.height > size[0]:
        raise InputError(f"{box} reaches outside the {size[1]} x {size[0]} image")
    mask = np.zeros(size, bool)
    mask[box.y : box.y + max(0, box.height), box.x : box.x + max(0, box.width)] = True
    return mask
