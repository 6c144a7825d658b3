"""Find where a reference image lies in a query that may be shifted, turned, tilted or flipped.

A transform is a 3 x 3 matrix from the reference's pixels to the query's. Several first guesses are refined on small
copies of both images, by maximising their correlation (ECC: Evangelidis and Psarakis, 2008).
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import cv2
import numpy as np

SIDES = (64, 128, 256)  # The longest side of each level of the pyramid. Guesses are refined at the first,
# and compete at the second.
STEPS = (10, 6, 3)  # ECC iterations at each level.
SETTLED = 0.7  # A guess that correlates this well needs no costlier one beside it.
RIVAL = 0.15  # Guesses that correlate within this of the best are told apart by `_mismatch`.
LONGEST_SHIFT = 0.25  # Of the longer side. A part that moves further is found by its silhouette or keypoints.
ANGLES = 90
TURNS = 3  # How many of the best angles are refined.
MOST_SYMMETRIES = 8


@dataclass(frozen=True)
class Freedom:
    """How a part may lie, besides shifted and turned. Each freedom could also hide a wrongly made part."""

    tilts: bool = False  # Seen in perspective, and nearer or further.
    flips: bool = False  # Seen from its back.


@dataclass(frozen=True)
class Placement:
    """`correlation` is that of the two images' edges, and is low when the query shows something else."""

    transform: np.ndarray
    correlation: float


class Aligner:
    """Aligns uint8 RGB queries to one reference, taken at the same scale.

    Colour is reduced to grey along `axis`, so that a part as bright as its belt still stands out.
    """

    def __init__(self, reference: np.ndarray, axis: np.ndarray, freedom: Freedom) -> None:
        self.freedom = freedom
        self._axis = axis.astype(np.float32)
        self._scales = [min(1.0, side / max(reference.shape[:2])) for side in SIDES]
        self._greys = self._pyramid(reference)
        self._levels = [_edges(grey) for grey in self._greys]
        self._silhouette = _Silhouette.of(self._greys[1])
        self._keypoints = _keypoints(self._greys[2])

    def placements(self, query: np.ndarray, fixtured_first: bool = True) -> Iterator[Placement]:
        """The plausible placements, the likeliest first. Each is worked out only when it is asked for.

        With `fixtured_first`, a mere shift comes first if it fits well, which spares the search for the angle.
        """
        greys = self._pyramid(query)
        levels = [_edges(grey) for grey in greys]

        (shifted,) = found = self._coarse(levels, [self._shift_guess(levels[1])])
        tried = fixtured_first and shifted.correlation >= SETTLED
        if tried:
            yield self._fine(levels, shifted)
        found += self._coarse(levels, islice(self._silhouette_guesses(greys[1], levels[1]), TURNS))
        if max(each.correlation for each in found) < SETTLED:
            found += self._coarse(levels, self._keypoint_guesses(greys[2]))
        best = max(found, key=lambda each: each.correlation)
        found = found[1:] if tried else found
        if self._symmetries:
            transform = self._refine(levels, 1, best.transform)
            found += [self._measure(levels, transform @ symmetry) for symmetry in self._symmetries]
        rivals = [each for each in found if each.correlation >= best.correlation - RIVAL]
        for each in self._distinct(sorted(rivals, key=lambda each: self._mismatch(greys[1], each.transform))):
            yield self._fine(levels, each)

    @cached_property
    def _symmetries(self) -> list[np.ndarray]:
        """The turns and flips under which the reference matches itself but for a small feature."""
        guesses = islice(self._silhouette_guesses(self._greys[1], self._levels[1]), MOST_SYMMETRIES)
        found = [self._fine(self._levels, each) for each in self._coarse(self._levels, guesses)]
        found = [Placement(np.eye(3), 1.0), *(each for each in found if each.correlation >= SETTLED)]
        return [each.transform for each in self._distinct(found)][1:]

    def _coarse(self, levels: list[np.ndarray], guesses: Iterable[np.ndarray]) -> list[Placement]:
        return [self._measure(levels, self._refine(levels, 0, guess)) for guess in guesses]

    def _fine(self, levels: list[np.ndarray], placement: Placement) -> Placement:
        return self._measure(levels, self._refine(levels, 2, self._refine(levels, 1, placement.transform)))

    def _distinct(self, placements: Iterable[Placement]) -> Iterator[Placement]:
        """Pass over a placement that an earlier one nearly repeats."""
        size = np.array(self._greys[0].shape[::-1]) / self._scales[0]
        corners, earlier = size * np.array([[[0.3, 0.3], [0.7, 0.3], [0.5, 0.7]]]), []
        for placement in placements:
            moved = cv2.perspectiveTransform(corners, placement.transform)
            if all(np.abs(moved - other).max() > 0.03 * size.max() for other in earlier):
                earlier.append(moved)
                yield placement

    def _pyramid(self, rgb: np.ndarray) -> list[np.ndarray]:
        finest = cv2.transform(_shrink(rgb, self._scales[-1]).astype(np.float32), self._axis[None])
        return [_shrink(finest, scale / self._scales[-1]) for scale in self._scales]

    def _mismatch(self, grey: np.ndarray, transform: np.ndarray) -> float:
        """Compact differences count most, since correlation would rather match a wire or a shadow than a notch."""
        reference = self._greys[1]
        warped, seen = warp(grey, _rescaled(transform, self._scales[1]), reference.shape)
        difference = warped * (reference.std() / (warped.std() + 1e-6)) - reference
        difference -= cv2.blur(difference, (13, 13))
        difference = np.abs(difference) * seen
        compact = cv2.erode(difference, np.ones((3, 3), np.uint8))
        return float(np.sum(compact**2 + 0.03 * difference**2) / max(1, seen.sum()))

    def _shift_guess(self, edges: np.ndarray) -> np.ndarray:
        """For a part in a fixture: the shift at which the edges correlate best."""
        height, width = self._levels[1].shape
        reach = round(LONGEST_SHIFT * max(height, width))
        centred = np.array([[1, 0, reach], [0, 1, reach]], np.float64)
        padded = cv2.warpAffine(edges, centred, (width + 2 * reach, height + 2 * reach))
        _, _, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(padded, self._levels[1], cv2.TM_CCORR))
        return _rescaled(np.array([[1, 0, x - reach], [0, 1, y - reach], [0, 0, 1.0]]), 1 / self._scales[1])

    def _silhouette_guesses(self, grey: np.ndarray, edges: np.ndarray) -> Iterator[np.ndarray]:
        """For a part on a plain background: match the silhouettes' moments, then try every angle."""
        own, other = self._silhouette, _Silhouette.of(grey)
        if not own or not other:
            return
        frames = [each.frame(self.freedom.tilts, own.radius) for each in (own, other)]
        rings = [_polar(image, frame) for image, frame in zip((self._levels[1], edges), frames, strict=True)]
        own_spectrum, spectrum = np.fft.rfft(rings, axis=1)
        peaks = []
        for sign in (1, -1) if self.freedom.flips else (1,):
            product = spectrum * (own_spectrum.conj() if sign == 1 else own_spectrum)
            fit = np.fft.irfft(product.sum(axis=1), ANGLES)
            is_peak = fit >= np.max([np.roll(fit, step) for step in range(-4, 5)], axis=0)
            peaks += [(fit[index], 2 * np.pi * index / ANGLES, sign) for index in np.flatnonzero(is_peak)]
        for _, angle, sign in sorted(peaks, reverse=True):
            cos, sin = np.cos(angle), np.sin(angle)
            turn = np.array([[cos, -sin * sign, 0], [sin, cos * sign, 0], [0, 0, 1]])
            yield _rescaled(frames[1] @ turn @ np.linalg.inv(frames[0]), 1 / self._scales[1])

    def _keypoint_guesses(self, grey: np.ndarray) -> Iterator[np.ndarray]:
        """For a patterned part that fills the frame."""
        (own_points, own_codes), (points, codes) = self._keypoints, _keypoints(grey)
        if min(len(own_points), len(points)) < 8:
            return
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(own_codes, codes)
        sources = own_points[[match.queryIdx for match in matches]]
        targets = points[[match.trainIdx for match in matches]]
        matrix = cv2.estimateAffinePartial2D(sources, targets)[0] if len(matches) >= 4 else None
        if matrix is None:
            return
        if not self.freedom.tilts:  # Keep the angle and the centre, and drop the change of scale.
            centre = sources.mean(axis=0)
            turn = matrix[:, :2] / max(1e-6, np.hypot(*matrix[0, :2]))
            matrix = np.column_stack([turn, matrix @ [*centre, 1] - turn @ centre])
        yield _rescaled(np.vstack([matrix, [0, 0, 1]]), 1 / self._scales[2])

    def _measure(self, levels: list[np.ndarray], transform: np.ndarray) -> Placement:
        reference = self._levels[1]
        warped, seen = warp(levels[1], _rescaled(transform, self._scales[1]), reference.shape)
        # What the query does not cover counts as unlike, or a placement could gain by hiding the part.
        lengths = np.linalg.norm(warped[seen]) * np.linalg.norm(reference)
        return Placement(transform, float(warped[seen] @ reference[seen] / (lengths + 1e-6)))

    def _refine(self, levels: list[np.ndarray], level: int, transform: np.ndarray) -> np.ndarray:
        guess = _rescaled(transform, self._scales[level])
        refined = self._ecc(self._levels[level], levels[level], guess, STEPS[level])
        return _rescaled(refined, 1 / self._scales[level])

    def _ecc(self, reference: np.ndarray, query: np.ndarray, guess: np.ndarray, steps: int) -> np.ndarray:
        motion, rows = (cv2.MOTION_HOMOGRAPHY, 3) if self.freedom.tilts else (cv2.MOTION_EUCLIDEAN, 2)
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 2e-4
        if not self.freedom.tilts:  # ECC's rigid model reads the angle from its sine, which holds for small ones only.
            query, _ = warp(query, guess, reference.shape)
        start = (guess / guess[2, 2] if self.freedom.tilts else np.eye(3))[:rows].astype(np.float32)
        with suppress(cv2.error):  # It raises when the images have nothing in common.
            found = cv2.findTransformECC(reference, query, start, motion, criteria, np.empty((0, 0), np.uint8), 3)[1]
            found = found.astype(np.float64) if self.freedom.tilts else guess @ np.vstack([found, [0, 0, 1]])
            if np.isfinite(found).all() and 0.1 < abs(np.linalg.det(found)) < 10:
                return found
        return guess


def warp(query: np.ndarray, transform: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The query in the reference's frame of `size` (height, width), and the bool mask of what the query covers."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(query, transform, size[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    whole = np.ones(query.shape[:2], np.uint8)
    seen = cv2.warpPerspective(whole, transform, size[1::-1], flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    return warped, seen.view(bool)


@dataclass(frozen=True)
class _Silhouette:
    """The centre and covariance of whatever stands out from the frame's border."""

    centre: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, grey: np.ndarray) -> "_Silhouette | None":
        border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
        contrast = cv2.convertScaleAbs(grey - np.median(border))
        _, mask = cv2.threshold(contrast, 0, 1, cv2.THRESH_OTSU)
        mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))  # Wires and dust are no part of it.
        moments = cv2.moments(mask, binaryImage=True)
        if moments["m00"] < 20:
            return None
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
        return cls(centre, covariance)

    @property
    def radius(self) -> float:
        return float(np.sqrt(np.trace(self.covariance) / 2))

    def frame(self, tilts: bool, radius: float) -> np.ndarray:
        """From a unit frame to pixels. With `tilts`, every view of a flat part looks alike in it, up to a turn."""
        frame = np.eye(3)
        frame[:2, :2] = np.linalg.cholesky(self.covariance) if tilts else radius * np.eye(2)
        frame[:2, 2] = self.centre
        return frame


def _edges(grey: np.ndarray) -> np.ndarray:
    """A high-pass filter, so that shading and highlights do not pull the alignment."""
    return grey - cv2.blur(grey, (7, 7))


def _polar(grey: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """[ANGLES, rings] round the silhouette's centre, each ring less its mean and weighted by its length."""
    angles, radii = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)[:, None], np.linspace(0.1, 2.8, 28)
    points = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=-1) @ frame[:2, :2].T + frame[:2, 2]
    x, y = points.astype(np.float32).transpose(2, 0, 1)
    rings = cv2.remap(grey, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return (rings - rings.mean(axis=0)) * np.sqrt(radii)


def _keypoints(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ORB's points [n, 2] and their descriptors."""
    if min(grey.shape) < 32:
        return np.zeros((0, 2)), np.zeros((0, 32), np.uint8)
    stretched = cv2.convertScaleAbs(grey - grey.min(), alpha=255 / max(1.0, float(np.ptp(grey))))
    points, codes = cv2.ORB.create(400, nlevels=2, edgeThreshold=15).detectAndCompute(stretched, None)  # pyright: ignore
    return np.array([point.pt for point in points], np.float32), codes


def _shrink(image: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return image
    if round(min(image.shape[:2]) * scale) < 2:  # A strip too thin to have a shape.
        return np.zeros((2, max(2, round(max(image.shape[:2]) * scale)), *image.shape[2:]), image.dtype)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _rescaled(transform: np.ndarray, scale: float) -> np.ndarray:
    """The same transform, between both images resized by `scale`."""
    resize = np.array([[scale, 0, (scale - 1) / 2], [0, scale, (scale - 1) / 2], [0, 0, 1]])
    return resize @ transform @ np.linalg.inv(resize)
