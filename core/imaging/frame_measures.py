"""Measure a frame's pixels: its exposure, its detail at each scale, its seams, and whether a part crosses its edge.

Nothing is judged here: `frame_checks` compares these numbers with those of the examples.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

THUMBNAIL = 96  # Averaging down to this side removes sensor noise, which would pass for contrast.
SAMPLED_PIXELS = 2**16  # Detail is measured on evenly spaced rows that hold about this many pixels.
BAND = 256  # Rows that are turned into floats at once.
LEAST_LEVEL = 8  # The pyramid ends before a side is shorter than this.
# The detail that white noise leaves at each level of the pyramid, as a share of what it has at the first.
WHITE_NOISE = (1.0, 0.186, 0.073, 0.035, 0.017)
UNMEASURED = 1000.0  # The structure of a frame that is too small to tell from noise.
BANDING = 0.36  # The detail that rounding to 8 bits leaves on a smooth gradient.
SENSOR_GRAIN = 9.0  # The detail of noise with a standard deviation of 2 grey levels.

DRIFT = 26  # Pixels at the frame's edge that a shifted or turned part may bring into view, or take out of it.
SEAM_COLUMNS = 384  # Rows are compared at about this many evenly spaced pixels ...
SEAM_BLOCKS = 16  # ... and in this many blocks, to see how far a seam reaches.
SEAM_NEIGHBOURS = 8  # On each side. It is the side of a JPEG block, so that those never look like seams.


@dataclass(frozen=True)
class Exposure:
    """Grey levels, 0 to 255."""

    shadows: float
    highlights: float
    contrast: float

    @classmethod
    def of(cls, grey: np.ndarray, skip: np.ndarray | None) -> "Exposure":
        thumbnail = cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
        low, high = np.percentile(thumbnail[_clear(skip, thumbnail.shape)], [0.5, 99.5])
        return cls(shadows=float(low), highlights=float(high), contrast=float(high - low))


@dataclass(frozen=True)
class Seams:
    """Signs that the rows of a frame do not all belong together."""

    step: float = 1.0  # The largest difference between two adjacent rows, over the largest between the rows near them.
    reach: float = 0.0  # The share of the frame's width in which that step shows.
    repeats: float = 0.0  # The share of rows that are exact copies of another row.
    filled: float = 0.0  # The share of rows that are all of one level.

    @classmethod
    def of(cls, grey: np.ndarray, skip: np.ndarray | None) -> "Seams":
        height, width = grey.shape
        if min(height, width) < 2 * SEAM_BLOCKS:
            return cls()
        rows = np.ascontiguousarray(grey[:, :: math.ceil(width / SEAM_COLUMNS)])
        margin = min(DRIFT, height // 4)
        inner = slice(margin, -margin)
        darkest, brightest = rows.min(axis=1), rows.max(axis=1)

        differences = cv2.absdiff(rows[1:], rows[:-1])
        if skip is not None:
            differences *= _clear(skip, rows.shape, border=2)[1:]
        block_width = rows.shape[1] // SEAM_BLOCKS
        starts = np.arange(SEAM_BLOCKS) * rows.shape[1] // SEAM_BLOCKS
        blocks = np.add.reduceat(differences, starts, axis=1, dtype=np.float32) / block_width
        profile = blocks.mean(axis=1, keepdims=True)
        # A few lost rows make two seams close together. Neither may hide the other.
        flat = darkest == brightest
        ordinary = ~(flat[1:] | flat[:-1])[:, None]
        steps = (profile + 0.2) / (_largest_nearby(profile * ordinary, SEAM_NEIGHBOURS) + 0.2)
        seam = margin + int(steps[inner].argmax())
        shows = blocks[seam] + 0.5 > 1.3 * (_largest_nearby(blocks * ordinary, 2)[seam] + 0.5)

        # A saturated background is flat by nature, and stays so if the frame is darkened afterwards.
        filled = flat & (brightest < int(brightest.max()) - 5)
        textured = rows[inner][cv2.subtract(brightest, darkest).ravel()[inner] > 3]
        copies = len(textured) - len({row.tobytes() for row in textured})
        return cls(
            step=float(steps[seam, 0]),
            reach=float(shows.mean()),
            repeats=copies / height,
            filled=float(filled[inner].sum() / height),
        )

    @property
    def strength(self) -> float:
        """A step that is short, like the edge of a defect, counts for nothing."""
        return (self.step - 1) * self.reach if self.reach >= 0.3 and self.step > 1.5 else 0.0


@dataclass(frozen=True)
class Outline:
    """How a part stands out from its background, which is taken to be the usual colour near the frame's edge."""

    contrast: float  # In levels of the colour channel that differs most.
    area: float  # The share of the frame that is part, and not a marked defect.
    cut: float  # The largest share of a side of the frame that runs through the part.
    cut_by_drift: float  # The most that drift could raise that share to.
    sides: int  # How many sides of the frame the part reaches.

    @classmethod
    def of(cls, rgb: np.ndarray, skip: np.ndarray | None) -> "Outline":
        side = THUMBNAIL // 2
        sampled = cv2.resize(rgb, (4 * side, 4 * side), interpolation=cv2.INTER_NEAREST)
        thumbnail = cv2.resize(sampled, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
        drift = min(math.ceil(DRIFT * side / min(rgb.shape[:2])), side // 8)

        inner = thumbnail[drift:-drift, drift:-drift]
        background = np.median(np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]]), axis=0)
        distance = np.abs(thumbnail - background).max(axis=2)
        contrast = float(np.percentile(distance, 98))
        part = distance > contrast / 2

        watched = part & _clear(skip, part.shape)
        inwards = _inwards(watched, drift)
        # A part that is cut reaches well in from the edge. A strip that drift brings into view does not.
        # Nor is a part cut if it only grazes the edge, and widens quickly further in.
        cut = inwards.min(axis=1) * (inwards[:, 0] > 0.6 * inwards[:, -1])
        return cls(
            contrast=contrast,
            area=float(watched.mean()),
            cut=float(cut.max()),
            cut_by_drift=float(_inwards(part, drift).max()),
            sides=int((inwards[:, 0] > 0.03).sum()),
        )

    @property
    def stands_clear(self) -> bool:
        """Whether this is a part on a plain background. A handle or a wire may cross one side of the frame."""
        return self.contrast > 50 and self.area > 0.04 and self.sides < 2 and self.cut_by_drift < 0.5


@dataclass(frozen=True)
class Edges:
    """Signs of a drawn or thresholded image, in which a part's straight edge looks like a seam."""

    crispness: float  # The share of the strong edges' contrast that comes in one step. A lens gives about 0.5.
    stillness: float  # The share of pixels that equal their neighbour.

    @classmethod
    def of(cls, grey: np.ndarray, skip: np.ndarray | None) -> "Edges":
        step = 4 * _row_step(grey) + 1
        steps = np.abs(np.diff(grey[::step].astype(np.int16), axis=1))
        left, centre, right = steps[:, :-2], steps[:, 1:-1], steps[:, 2:]
        strong = (centre > 30) & (centre >= left) & (centre >= right)
        if skip is not None:
            strong &= _clear(skip, grey.shape, border=2)[::step, 2:-1]
        if strong.sum() < len(steps) / 2:
            return cls(crispness=0.0, stillness=0.0)
        crispness = centre[strong].sum() / (left + centre + right)[strong].sum()
        return cls(crispness=float(crispness), stillness=float(np.mean(steps == 0)))


@dataclass(frozen=True)
class FrameMeasures:
    """`detail` is the root mean square of the Laplacian at each level of an image pyramid, finest first."""

    size: tuple[int, int]
    halvings: int  # How often the frame had been halved before it was measured.
    exposure: Exposure
    detail: tuple[float, ...]
    edges: Edges
    rows: Seams
    columns: Seams
    outline: Outline

    @classmethod
    def of(
        cls,
        rgb: np.ndarray,
        skip: np.ndarray | None = None,
        size: tuple[int, int] | None = None,
        ignored: np.ndarray | None = None,
    ) -> "FrameMeasures":
        """Of uint8 [H, W, 3].

        `skip` is bool [H, W], and marks an example's defects. Only their seams count, so that a like defect is no tear.
        `ignored` is given in its place for a query, and marks what does not count at all.
        `size` is the frame's own height and width, if `rgb` is a JPEG that was decoded at a reduced size.
        """
        skip = ignored if skip is None else skip
        size = size or (rgb.shape[0], rgb.shape[1])
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        return cls(
            size=size,
            halvings=round(math.log2(size[0] / rgb.shape[0])),
            exposure=Exposure.of(grey, skip),
            detail=_detail(grey, skip),
            edges=Edges.of(grey, skip),
            rows=Seams.of(grey, ignored),
            columns=Seams.of(grey.T, None if ignored is None else ignored.T),
            outline=Outline.of(rgb, skip),
        )

    @property
    def grain(self) -> float:
        """The detail from one pixel to the next."""
        return self.detail[0] if self.detail else 0.0

    @property
    def shading(self) -> float:
        """The detail at the coarsest level, where the frame is about a dozen pixels wide."""
        return self.detail[-1] if self.detail else 0.0

    def structure(self, coarsest: int = len(WHITE_NOISE) - 1) -> float:
        """The largest factor by which the detail at some level differs from that of white noise of the same grain."""
        levels = range(1, min(coarsest + 1, len(self.detail) - 1))  # The last level has too few pixels.
        ratios = [(self.detail[level] + 0.02) / (WHITE_NOISE[level] * self.grain + 0.02) for level in levels]
        return max((max(ratio, 1 / ratio) for ratio in ratios), default=UNMEASURED)

    def sharpness(self, level: int) -> float:
        """The detail at a level, over that two levels coarser. It does not depend on exposure."""
        return self.detail[level] / (self.detail[level + 2] + 0.01)

    def denoised_sharpness(self, level: int) -> float:
        """Without the detail that sensor noise may account for, since noise outlives a loss of focus."""
        # More grain than this, on a surface with so little else, is the surface's own.
        sensor = min(self.grain, max(SENSOR_GRAIN, 1.5 * self.detail[level + 2]))
        noise = max(WHITE_NOISE[level] * sensor if level < len(WHITE_NOISE) else 0.0, BANDING)
        return math.sqrt(max(self.detail[level] ** 2 - noise**2, 0.0)) / (self.detail[level + 2] + 0.01)


def _inwards(part: np.ndarray, depth: int) -> np.ndarray:
    """[4, depth + 1]: from each side of a square map inwards, the marked share of each line, without its corners."""
    down, across = part[:, depth:-depth].mean(axis=1), part[depth:-depth].mean(axis=0)
    return np.array([down, down[::-1], across, across[::-1]])[:, : depth + 1]


def _detail(grey: np.ndarray, skip: np.ndarray | None) -> tuple[float, ...]:
    level, detail = grey, []
    while min(level.shape) >= LEAST_LEVEL:
        step = _row_step(level)
        above, centre, below = (rows.astype(np.float32, copy=False) for rows in _row_triples(level, step))
        laplacian = above[:, 1:-1] + below[:, 1:-1] + centre[:, :-2] + centre[:, 2:] - 4 * centre[:, 1:-1]
        if skip is not None:
            clear = _clear(skip, level.shape, border=3)[1:-1:step, 1:-1]
            laplacian = laplacian[clear] if clear.any() else laplacian
        detail.append(float(np.sqrt(np.square(laplacian).mean())))
        level = _halved(level)
    return tuple(detail)


def _halved(level: np.ndarray) -> np.ndarray:
    """The pyramid's next level, in floats, since rounding would add detail. It is made in bands, to save memory."""
    halved = np.empty(((level.shape[0] + 1) // 2, (level.shape[1] + 1) // 2), np.float32)
    for top in range(0, len(level), BAND):
        above = min(top, 2)  # The filter reads two rows beyond the band.
        band = cv2.pyrDown(level[top - above : top + BAND + 2].astype(np.float32, copy=False))
        halved[top // 2 : (top + BAND) // 2] = band[above // 2 :][: BAND // 2]
    return halved


def _row_step(level: np.ndarray) -> int:
    """Odd, so that the sampled rows never fall in step with JPEG blocks."""
    return level.size // SAMPLED_PIXELS | 1


def _row_triples(level: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sampled rows, between the rows above them and the rows below."""
    return level[:-2:step], level[1:-1:step], level[2::step]


def _largest_nearby(values: np.ndarray, reach: int) -> np.ndarray:
    """For each row of `values`, the maximum over the `reach` rows on each side of it."""
    window = np.ones((2 * reach + 1, 1), np.uint8)
    window[reach] = 0
    return cv2.dilate(values, window)


def _clear(skip: np.ndarray | None, size: tuple[int, ...], border: int = 0) -> np.ndarray:
    """The pixels, at another size, that lie `border` or more from `skip`. If there are none, then all of them."""
    if skip is None:
        return np.ones(size, bool)
    marked = cv2.resize(skip.view(np.uint8) * np.uint8(255), size[::-1], interpolation=cv2.INTER_AREA)
    clear = cv2.dilate(marked, np.ones((2 * border + 1, 2 * border + 1), np.uint8)) == 0
    return clear if clear.any() else ~clear
