"""Edits of a real frame: the ways in which a camera goes wrong, and the drift that must still pass."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator

Edits = Iterator[tuple[str, str, np.ndarray]]  # The kind, the variant and the frame.


def wrong_frames(rgb: np.ndarray, earlier: np.ndarray, rng: Generator) -> Edits:
    """`earlier` is another frame of the same product."""
    height, width = rgb.shape[:2]
    yield "black", "", _noisy(np.full_like(rgb, 2), 1, rng)
    yield "saturated", "", np.full_like(rgb, 255)
    yield "blank", "", np.full_like(rgb, 120)
    yield "8 x 8", "", cv2.resize(rgb, (8, 8), interpolation=cv2.INTER_AREA)
    yield "noise", "uniform", rng.integers(0, 256, rgb.shape, np.uint8)
    yield "noise", "grey", _noisy(np.full_like(rgb, 128), 30, rng)
    yield "defocused", "Gaussian, 4 px", cv2.GaussianBlur(rgb, (0, 0), 4)
    yield "defocused", "Gaussian, 8 px", cv2.GaussianBlur(rgb, (0, 0), 8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (21, 21)).astype(np.float32)
    yield "defocused", "disc, with sensor noise", _noisy(cv2.filter2D(rgb, -1, disc / disc.sum()), 1, rng)
    for variant, frame in _tears(rgb, cv2.resize(earlier, (width, height)), rng):
        yield "torn", variant, frame
    crops = {
        "centre": rgb[height // 4 : -height // 4, width // 4 : -width // 4],
        "corner": rgb[: height * 3 // 5, : width * 3 // 5],
        "half": rgb[: height // 2],
    }
    for variant, crop in crops.items():
        yield "cropped", variant, crop.copy()
        yield "cropped and resized", variant, cv2.resize(crop, (width, height), interpolation=cv2.INTER_CUBIC)
    for variant, frame in _belts(rgb, rng):
        yield "empty belt", variant, frame


def drifted_frames(rgb: np.ndarray, rng: Generator) -> Edits:
    yield "drift", "20% darker", cv2.convertScaleAbs(rgb, alpha=0.8)
    yield "drift", "20% brighter", cv2.convertScaleAbs(rgb, alpha=1.2)
    yield "drift", "blur of 1 px", cv2.GaussianBlur(rgb, (0, 0), 1)
    sign = rng.choice([-1, 1])
    yield "drift", "20 px, mirrored edge", _moved(rgb, 20 * sign, 0, cv2.BORDER_REFLECT)
    yield "drift", "20 px, repeated edge", _moved(rgb, -20 * sign, 0, cv2.BORDER_REPLICATE)
    yield "drift", "3 degrees", _moved(rgb, 0, 3 * sign, cv2.BORDER_REPLICATE)
    dim = cv2.GaussianBlur(cv2.convertScaleAbs(rgb, alpha=0.8), (0, 0), 1)
    yield "drift", "all at once", _moved(dim, 20 * sign, 3, cv2.BORDER_REFLECT)


def _tears(rgb: np.ndarray, earlier: np.ndarray, rng: Generator) -> Iterator[tuple[str, np.ndarray]]:
    height, width = rgb.shape[:2]
    row = int(height * rng.uniform(0.35, 0.7))
    lower_rows = {
        "black": 0,
        "grey": 128,
        "last row repeated": rgb[row - 1],
        "first rows repeated": np.resize(rgb[:row], rgb[row:].shape),
        "shifted": np.roll(rgb[row:], int(width * rng.uniform(0.1, 0.4)), axis=1),
        "from another frame": earlier[row:],
    }
    for variant, rows in lower_rows.items():
        torn = rgb.copy()
        torn[row:] = rows
        yield variant, torn
    torn = rgb.copy()
    torn[row : row + height // 16] = 0
    yield "lost band", torn


def _belts(rgb: np.ndarray, rng: Generator) -> Iterator[tuple[str, np.ndarray]]:
    height, width = rgb.shape[:2]
    light = np.linspace(-12, 12, width)[None, :, None]
    grain = cv2.GaussianBlur(rng.normal(0, 25, (height, width)), (0, 0), 1.2)[..., None]
    ribs = 14 * np.sin(np.arange(height) / 3)[:, None, None]
    yield "smooth", _noisy(np.full(rgb.shape, 70) + light, 3, rng)
    yield "grained", _noisy(np.array([40, 90, 60]) + grain + light, 1, rng)
    yield "ribbed", _noisy(np.array([55, 55, 55]) + ribs + grain / 2 + light, 1, rng)


def _moved(rgb: np.ndarray, pixels: float, degrees: float, border: int) -> np.ndarray:
    height, width = rgb.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), float(degrees), 1)
    matrix[:, 2] += pixels
    return cv2.warpAffine(rgb, matrix, (width, height), borderMode=border)


def _noisy(rgb: np.ndarray, deviation: float, rng: Generator) -> np.ndarray:
    noise = deviation * rng.standard_normal((*rgb.shape[:2], 1), np.float32)
    return (rgb + noise).round().clip(0, 255).astype(np.uint8)
