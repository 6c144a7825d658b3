"""Compare a query, pixel by pixel and in place, with what good parts show there.

Each kind of difference is a channel, with a map and a limit of its own:

- Colour: how far a pixel lies above, or below, the range of good parts, along each colour axis. The map is eroded by
  squares of several sizes, so the slivers that alignment leaves along edges count for nothing.
- Lost outline: the length of the good parts' edges that the query lacks. Glare and shadows leave edges where they are.
- New outline: the length of sharp edge round a differing region, where good parts have none.
- Out of view: the share of the good parts' edges that lies outside the query's frame.

A channel that good parts already upset, as glare does with brightness, gets a wide limit and leaves the others tight.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np

from .appearance import Aligned, Appearance

# Lengths are in the template's pixels.
SIZES = (3, 5, 8, 12, 18, 27, 41)
SLACK = 2  # How far a colour may lie off its place ...
EDGE_SLACK = 3  # ... and an edge.
EDGE_ALLOWANCE = 0.35  # Near an edge, the range widens by this share of the edge's step.
WINDOW = 35  # Lengths of outline are summed within a square of this side.
THINNEST_NEW = 15  # A new outline must enclose a region this thick, which a wire or a hair does not.
EDGE_STEP = 0.06  # The gradient of an edge, as a share of the picture's contrast.
FAINTEST_EDGE = 0.25  # An edge is all there while it keeps this share of its gradient.
TRIMMED = 0.12  # The share of good parts, at each end, that the range of a pixel leaves out.

COLOUR_CHANNELS = 2 * 3 * len(SIZES)
CHANNELS = COLOUR_CHANNELS + 3


@dataclass(frozen=True)
class Channel:
    """One kind of difference between a query and a template."""

    peak: float
    draw: Callable[[float], np.ndarray]  # The bool mask, in the template's frame, of what reaches a level.
    map: Callable[[], np.ndarray] | None = None  # The values whose peak it is, for a channel that has a place.


@dataclass(frozen=True)
class Template:
    """`low` and `high` are uint8 [3, H, W]. `outline` is uint8 [H, W]: how much of each edge good parts always show."""

    appearance: Appearance
    low: np.ndarray
    high: np.ndarray
    outline: np.ndarray

    @classmethod
    def of(cls, appearance: Appearance, good: Sequence[Aligned]) -> "Template":
        trimmed = int(TRIMMED * len(good))
        colours = np.stack([np.where(each.watched, each.colours, appearance.colours) for each in good], axis=-1)
        colours.sort(kind="stable")
        low, high = colours[..., trimmed].copy(), colours[..., -1 - trimmed].copy()
        for axis, typical in enumerate(appearance.colours):
            steps = cv2.morphologyEx(typical, cv2.MORPH_GRADIENT, _square(2 * EDGE_SLACK + 3))
            allowance = cv2.convertScaleAbs(steps, alpha=EDGE_ALLOWANCE)
            low[axis] = cv2.subtract(cv2.erode(low[axis], _square(2 * SLACK + 1)), allowance)
            high[axis] = cv2.add(cv2.dilate(high[axis], _square(2 * SLACK + 1)), allowance)

        step = 8 * EDGE_STEP * max(appearance.contrast, 30)  # Sobel's kernel has a gain of 8.
        is_edge = cv2.Canny(*_gradient(appearance.colours[0]), step / 2, step, L2gradient=True) > 0
        edges = _Edges.of(appearance, is_edge)
        presence = np.sort([np.where(each.watched[is_edge], edges.presence(each), 1) for each in good], axis=0)
        # An edge counts only as far as it, and the edges beside it, are on every good part but an odd one.
        always = np.full(is_edge.shape, 255, np.uint8)
        always[is_edge] = 1 + 254 * presence[min(1, trimmed // 2)]
        outline = cv2.erode(always, _square(4 * EDGE_SLACK + 1)) * is_edge
        return cls(appearance, low, high, outline)

    def channels(self, query: Aligned, faintest: float = 0) -> list[Channel]:
        """All `CHANNELS`. A colour difference under `faintest` is not followed to larger sizes."""
        watched = query.watched.view(np.uint8)
        above = [cv2.subtract(plane, high, mask=watched) for plane, high in zip(query.colours, self.high, strict=True)]
        below = [cv2.subtract(low, plane, mask=watched) for plane, low in zip(query.colours, self.low, strict=True)]
        colour = [channel for excess in (*above, *below) for channel in _by_size(excess, faintest)]
        return [*colour, self._lost_outline(query), self._new_outline(cv2.max(above[0], below[0])), self._unseen(query)]

    @cached_property
    def _edges(self) -> "_Edges":
        return _Edges.of(self.appearance, self.outline > 0)

    @cached_property
    def _far_from_edges(self) -> np.ndarray:
        return (cv2.dilate(self.outline, _square(4 * EDGE_SLACK + 1)) == 0).view(np.uint8)

    def _lost_outline(self, query: Aligned) -> Channel:
        at = self._edges.rows, self._edges.columns
        lost = np.zeros(self.outline.shape, np.uint8)
        lost[at] = (self.outline[at] - 255 * self._edges.presence(query)).clip(min=0) * query.watched[at]
        return _by_length(lost, unit=255)

    def _new_outline(self, excess: np.ndarray) -> Channel:
        contrast = max(self.appearance.contrast, 30)
        solid = cv2.morphologyEx(excess, cv2.MORPH_OPEN, _square(THINNEST_NEW))
        steps = cv2.morphologyEx(solid, cv2.MORPH_GRADIENT, _square(5))  # A band of 4 pixels along each edge.
        sharp = cv2.subtract(steps, np.full_like(steps, 0.2 * contrast), mask=self._far_from_edges)
        return _by_length(sharp, unit=4 * contrast)

    def _unseen(self, query: Aligned) -> Channel:
        outside = ~query.seen[self._edges.rows, self._edges.columns]
        # The mask lies along the frame's border, since the query cannot show what is beyond it.
        return Channel(float(outside.sum() / max(1, len(outside))), lambda _: _grown(~query.seen, WINDOW))


@dataclass(frozen=True)
class _Edges:
    """Edge pixels of a typical part, with their unit normals [n, 2] as (x, y) and their gradients."""

    rows: np.ndarray
    columns: np.ndarray
    normals: np.ndarray
    gradients: np.ndarray

    @classmethod
    def of(cls, appearance: Appearance, is_edge: np.ndarray) -> "_Edges":
        vectors = np.stack([part[is_edge] for part in _gradient(appearance.colours[0])], axis=1).astype(np.float32)
        gradients = np.linalg.norm(vectors, axis=1) + 1e-6
        rows, columns = np.nonzero(is_edge)
        return cls(rows, columns, vectors / gradients[:, None], gradients)

    def presence(self, query: Aligned) -> np.ndarray:
        """[n] in 0..1: whether the query has an edge nearby that runs the same way, of either polarity."""
        dx, dy = _gradient(query.colours[0])
        nx, ny = self.normals.T
        strongest = np.zeros(len(nx), np.float32)
        for offset in range(-EDGE_SLACK, EDGE_SLACK + 1):
            rows = np.rint(self.rows + offset * ny).astype(np.intp).clip(0, dx.shape[0] - 1)
            columns = np.rint(self.columns + offset * nx).astype(np.intp).clip(0, dx.shape[1] - 1)
            x, y = dx[rows, columns], dy[rows, columns]
            strongest = np.maximum(strongest, np.abs(x * nx + y * ny) - 1.5 * np.abs(y * nx - x * ny))
        return (strongest / (FAINTEST_EDGE * self.gradients)).clip(max=1)


def _by_size(excess: np.ndarray, faintest: float) -> Iterator[Channel]:
    """A channel for each of `SIZES`: the strongest difference that is at least so thick."""

    def draw(size: int, level: float) -> np.ndarray:
        return _grown(_eroded(excess, size) >= level, size + 2 * SLACK)

    eroded, reached, peak = excess, 1, np.inf
    for size in SIZES:
        if peak > faintest:
            eroded, reached = _eroded(eroded, size - reached + 1), size
            peak = float(eroded.max())
        else:
            peak = 0.0
        yield Channel(peak, partial(draw, size), partial(_eroded, excess, size))


def _by_length(edges: np.ndarray, unit: float) -> Channel:
    """The most edge within a `WINDOW`, where `unit` is the sum that one pixel of its length adds to `edges`."""
    sums = cv2.boxFilter(edges, cv2.CV_32S, (WINDOW, WINDOW), normalize=False, borderType=cv2.BORDER_CONSTANT)

    def draw(level: float) -> np.ndarray:
        """The hull of each stretch of edge that reaches the level somewhere."""
        strong = edges >= edges.max() / 3
        count, labels = cv2.connectedComponents(_grown(strong, WINDOW // 2).view(np.uint8))
        drawn = np.zeros_like(edges)
        reaching = np.bincount(labels[_grown(sums >= level * unit, WINDOW) & strong], minlength=count)
        for label in np.flatnonzero(reaching):
            cv2.fillConvexPoly(drawn, cv2.convexHull(np.argwhere(strong & (labels == label))[:, ::-1].copy()), (1,))
        return _grown(drawn, 2 * EDGE_SLACK + 1)

    return Channel(float(sums.max()) / unit, draw, lambda: sums / unit)


def _gradient(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int16 dx and dy."""
    return cv2.spatialGradient(cv2.GaussianBlur(plane, (5, 5), 1.2))


def _eroded(plane: np.ndarray, size: int) -> np.ndarray:
    return cv2.erode(plane, _square(size), borderValue=(0,))


def _grown(mask: np.ndarray, size: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _square(size)) > 0


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
