"""One drawn annotation, as the pixels that it covers.

Coordinates are continuous: the pixel in column x lies between x and x + 1. A size is (height, width).
"""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..core.errors import InputError
from . import names

Size = tuple[int, int]
FARTHEST = 10  # In image sides. A point beyond it was not drawn on this image.


class Rectangle(NamedTuple):
    """A box, turned clockwise about its centre by `degrees`."""

    x: float
    y: float
    width: float
    height: float
    degrees: float = 0

    def corners(self) -> np.ndarray:
        """[4, 2], from the top left, clockwise."""
        half = np.array([self.width, self.height]) / 2
        offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        return offsets @ np.array([[cos, sin], [-sin, cos]]) + half + (self.x, self.y)

    @classmethod
    def from_corners(cls, corners: np.ndarray) -> "Rectangle":
        """The inverse of `corners`."""
        width, height = math.dist(corners[0], corners[1]), math.dist(corners[1], corners[2])
        across, down = (corners[1] - corners[0]).tolist()
        centre_x, centre_y = corners.mean(axis=0).tolist()
        return cls(centre_x - width / 2, centre_y - height / 2, width, height, math.degrees(math.atan2(down, across)))


@dataclass(frozen=True)
class Shape:
    """`bounds` is x, y, width and height in whole pixels. `box` is set if it was drawn as a box, not as an outline."""

    label: str
    bounds: tuple[int, int, int, int] = (0, 0, 0, 0)
    bits: bytes = field(default=b"", repr=False)  # The pixels inside `bounds`, eight to a byte.
    box: Rectangle | None = None

    @classmethod
    def from_mask(cls, label: str, mask: np.ndarray, box: Rectangle | None = None) -> "Shape":
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask, np.uint8))
        bits = np.packbits(mask[y : y + height, x : x + width]).tobytes()
        return cls(label, (x, y, width, height), bits, box)

    @property
    def is_empty(self) -> bool:
        return not self.bits

    def draw(self, size: Size) -> np.ndarray:
        """The bool mask."""
        x, y, width, height = self.bounds
        inside = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=width * height)
        mask = np.zeros(size, bool)
        mask[y : y + height, x : x + width] = inside.reshape(height, width)
        return mask


def draw_by_label(shapes: Iterable[Shape], size: Size) -> dict[str, np.ndarray]:
    """One mask for each label."""
    drawn: dict[str, np.ndarray] = {}
    for shape in shapes:
        drawn[shape.label] = shape.draw(size) | drawn.get(shape.label, False)
    return drawn


def without_holes(shapes: Iterable[Shape], size: Size) -> list[Shape]:
    """Cut each background or ignore shape out of the defects drawn before it, unless nothing of one would be left."""
    kept: list[Shape] = []
    for shape in shapes:
        if names.is_background(shape.label) or names.is_ignore(shape.label):
            hole = shape.draw(size)
            kept = [_cut(earlier, hole) if names.is_defect(earlier.label) else earlier for earlier in kept]
        kept.append(shape)
    return kept


def _cut(shape: Shape, hole: np.ndarray) -> Shape:
    mask = shape.draw((hole.shape[0], hole.shape[1]))
    rest = mask & ~hole
    return Shape.from_mask(shape.label, rest) if 0 < rest.sum() < mask.sum() else shape


def whole_image(label: str, size: Size) -> Shape:
    """The box that stands for an image-level label, in formats that have only shapes."""
    return box(label, Rectangle(0, 0, size[1], size[0]), size)


def numbers(values: Any) -> np.ndarray:
    """Coordinates from a file, where they may be text."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise InputError("its coordinates are not all numbers, with a point for decimals")
    return array


def points(values: Any, size: Size) -> np.ndarray:
    """[N, 2], from a list of pairs or a flat list."""
    flat = numbers(values).ravel()
    if len(flat) % 2:
        raise InputError("it has an odd number of coordinates")
    if np.abs(flat).max(initial=0) > FARTHEST * max(size):
        raise InputError(f"it lies far outside the {size[1]} x {size[0]} image")
    if flat.min(initial=0) >= 0 and flat.max(initial=0) <= 1 and ((flat > 0) & (flat < 1)).sum() > len(flat) / 2:
        raise InputError("its coordinates are shares of the image, and must be pixels")
    return flat.reshape(-1, 2)


def has_area(ring: np.ndarray) -> bool:
    """False for points that all lie on one line."""
    return len(ring) >= 3 and np.linalg.matrix_rank(ring - ring[0], tol=1e-6) == 2


def box(label: str, rectangle: Rectangle, size: Size) -> Shape:
    """The pixels whose centres are in the box. One that has any area on the image gets at least one pixel."""
    corners = points(rectangle.corners(), size)
    if not has_area(corners):
        return Shape(label)
    if abs(rectangle.degrees - 90 * round(rectangle.degrees / 90)) > 1e-3:
        return Shape.from_mask(label, _fill([corners], size), rectangle)
    start = np.clip(corners.min(axis=0), 0, size[::-1])
    end = np.clip(corners.max(axis=0), 0, size[::-1])
    if (end <= start).any():
        return Shape(label)
    x, y = np.minimum(np.floor(start + 0.5), np.ceil(end) - 1).astype(int).tolist()
    width, height = np.maximum(np.floor(end + 0.5) - (x, y), 1).astype(int).tolist()
    bits = np.packbits(np.ones(width * height, bool)).tobytes()
    return Shape(label, (x, y, width, height), bits, Rectangle(x, y, width, height))


def polygon(label: str, rings: Sequence[Any], size: Size) -> Shape:
    """The union of closed polygons, filled as COCO's own tools fill them."""
    usable = [ring for ring in (points(ring, size) for ring in rings) if has_area(ring)]
    return Shape.from_mask(label, _fill(usable, size)) if usable else Shape(label)


def _fill(rings: Sequence[np.ndarray], size: Size) -> np.ndarray:
    from pycocotools import mask as rle  # The base install lacks it, and needs it for nothing else.

    coded = rle.frPyObjects([ring.ravel().tolist() for ring in rings], *size)
    mask = decode_rle(rle.merge(coded))
    if not mask.any():  # A hairline can pass between the centres of the pixels.
        cv2.polylines(mask.view(np.uint8), [np.floor(ring).astype(np.int32) for ring in rings], True, (1,))
    return mask


def decode_rle(coded: Any) -> np.ndarray:
    """A bool mask from COCO's compressed run lengths."""
    from pycocotools import mask as rle

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return np.ascontiguousarray(rle.decode(coded) > 0)


def trace(mask: np.ndarray) -> Iterator[np.ndarray]:
    """The inverse of `polygon`: a ring [N, 2] for each region, along the edges of its pixels.

    A hole is joined to the ring by a cut of no width.
    """
    doubled = mask.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_without_repeats((contour[:, 0] + 1) // 2) for contour in contours]
    parents = hierarchy[0, :, 3] if contours else np.array([])
    for outer in np.flatnonzero(parents < 0):
        ring = rings[outer]
        for hole in (rings[inner] for inner in np.flatnonzero(parents == outer)):
            nearest = int(np.abs(ring - hole[0]).sum(axis=1).argmin())
            ring = np.concatenate([ring[: nearest + 1], hole, hole[:1], ring[nearest:]])
        yield ring


def _without_repeats(ring: np.ndarray) -> np.ndarray:
    return ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)]
