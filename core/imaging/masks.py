"""Read, compare and describe masks. In memory a mask is bool [H, W]."""

import functools
import io
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageOps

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
MOST_LABELS = 32  # Index masks number their classes from 1, so levels up to this one are labels and not shades.
VOID = 255  # Beside such labels, Pascal VOC's level for a pixel that belongs to no class.
VOID_COLOUR = (224, 224, 192)  # Its colour in VOC's palette.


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
    if mask.mean() > MOST_MARKED or _surrounds(mask):
        raise InputError(
            f"the mask is full, or inverted: it covers {mask.mean():.0%} of the image. "
            "Mark the defect in white on black, and leave some of the part unmarked"
        )


def _surrounds(mask: np.ndarray) -> bool:
    """Whether it marks much of the image and nearly all of its frame, as a background does and a defect does not."""
    sides = mask[0], mask[-1], mask[:, 0], mask[:, -1]
    area, frame = mask.mean(), np.mean([side.mean() for side in sides])
    return bool((area > 0.5 and frame > 0.8) or (area > 0.2 and frame > 0.98))


def decode(source: images.Source) -> np.ndarray:
    """The marked pixels of a mask image: those that are opaque, or else brighter than its background."""
    levels = levels_of(source)
    # NumPy counts through a copy of eight bytes a pixel, so give it a piece at a time.
    pieces = np.array_split(levels.ravel(), 1 + levels.size // 2**22)
    bins = int(levels.max()) + 1
    counts = np.sum([np.bincount(piece, minlength=bins) for piece in pieces], axis=0)
    present = np.flatnonzero(counts)
    low, high = int(present[0]), int(present[-1])
    if low == high:
        return levels > 0
    if has_void(present.tolist()):
        return (levels > low) & (levels != VOID)
    if high <= MOST_LABELS or (len(present) <= 12 and not _is_ringing(counts[low:])):
        return levels > low  # Labels, each with a level or colour of its own.
    # Soft edges or JPEG noise: the outline is at half height.
    dim = counts[low + (high - low) // 8 + 1 : low + (high - low) // 2].sum()
    if dim > 0.25 * levels.size:
        raise InputError("the mask looks like a photograph: mark the defect in white on plain black")
    return levels > low + 0.45 * (high - low)


def has_void(levels: Collection[int]) -> bool:
    """Whether a mask with these levels has a background, small labels, and `VOID`."""
    others = set(levels) - {VOID}
    return VOID in levels and len(others) > 1 and max(others) <= MOST_LABELS


def palette_indices(source: images.Source) -> np.ndarray | None:
    """The class numbers of a palette mask, [H, W]. None for any other image, or if its indices only store shades."""
    source = images.read_bytes(source) if images.is_path(source) else source
    if isinstance(source, np.ndarray):
        return None
    images.size(source)  # Refuses what is no image, or too large a one.
    image = Image.open(io.BytesIO(source)) if isinstance(source, bytes) else source
    if not isinstance(image, Image.Image) or image.mode != "P" or image.has_transparency_data:
        return None
    colours = images.load(source)
    indices = np.asarray(ImageOps.exif_transpose(image))
    used, first_pixels = np.unique(indices, return_index=True)
    palette = colours.reshape(-1, colours.shape[2])[first_pixels].astype(int)
    brightness = palette.sum(axis=1)
    starts_with_background = used[0] == 0 and brightness[0] == brightness.min()
    is_shades = not np.ptp(palette, axis=1).any() and np.ptp(brightness) > 0
    return indices if starts_with_background and not is_shades and len(used) <= MOST_LABELS else None


def levels_of(source: images.Source) -> np.ndarray:
    """One whole number a pixel: its palette index, its opacity if that varies, or else its brightest channel."""
    if isinstance(source, np.ndarray) and source.dtype.kind in "bif":
        if not np.isfinite(source).all() or source.min(initial=0) < 0:
            raise InputError("the mask has negative or non-finite values")
        highest = float(source.max(initial=0)) or 1
        source = np.ceil(source * (255 / highest)).clip(0, 255).astype(np.uint8)
    indices = palette_indices(source)
    return _brightness(images.load(source)) if indices is None else indices


def _brightness(pixels: np.ndarray) -> np.ndarray:
    has_alpha = pixels.shape[2] in (2, 4)
    if has_alpha and pixels[..., -1].min() < pixels[..., -1].max():
        return pixels[..., -1]
    if has_alpha and not pixels[..., -1].any() and (pixels == pixels[0, 0]).all():  # A layer that was never painted.
        return pixels[..., -1]
    channels = [pixels[..., channel] for channel in range(pixels.shape[2] - has_alpha)]
    brightest = np.maximum.reduce(channels)
    if len(channels) == 3:
        is_void = np.logical_and.reduce([each == level for each, level in zip(channels, VOID_COLOUR, strict=True)])
        if is_void.any() and brightest[~is_void].any():
            brightest[is_void] = 0
    return brightest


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
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return mask, ()
    # Labels take four bytes a pixel, so only the marked box is labelled. OpenCV works on blocks of 2 x 2.
    box = slice(top - top % 2, top + height), slice(left - left % 2, left + width)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask[box].view(np.uint8), connectivity=8)
    stats[:, :2] += (box[1].start, box[0].start)
    kept = stats[:, 4] >= min_area
    kept[0] = False  # The background.
    found = []
    for x, y, width, height, area in stats[kept].tolist():
        touches_edge = x == 0 or y == 0 or x + width == mask.shape[1] or y + height == mask.shape[0]
        found.append(Region(box=(x, y, width, height), area=area, touches_edge=touches_edge))
    found.sort(key=lambda region: -region.area)
    if not kept[1:].all():
        mask = np.zeros_like(mask)
        mask[box] = kept[np.asarray(labels, np.int32)]
    return mask, tuple(found)


def _is_ringing(counts: np.ndarray) -> bool:
    """Whether some level lies just above the background, as JPEG leaves round an edge."""
    return bool(counts[1 : max(1, len(counts) // 32)].any())


def _from_box(box: Box, size: tuple[int, int]) -> np.ndarray:
    if min(box.x, box.y) < 0 or box.x + box.width > size[1] or box.y + box.height > size[0]:
        raise InputError(f"{box} reaches outside the {size[1]} x {size[0]} image")
    mask = np.zeros(size, bool)
    mask[box.y : box.y + max(0, box.height), box.x : box.x + max(0, box.width)] = True
    return mask
