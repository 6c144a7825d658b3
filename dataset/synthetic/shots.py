"""Photograph one random product: good parts, and parts with each of two kinds of defect."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from .flaws import LINES, Flaw, add_flaw, random_flaw, vary
from .surfaces import Size, blur, grid, log_uniform, noise, product

GOOD = -1


@dataclass(frozen=True)
class Shot:
    pixels: np.ndarray  # uint8 [H, W, 3]
    mask: np.ndarray  # bool [H, W]
    kind: int  # 0, 1 or GOOD


def photograph_product(rng: Generator, size: Size, kinds: tuple[int, ...]) -> list[Shot]:
    """One shot for each entry of `kinds`. A defect that would not show is left out, and the shot is GOOD."""
    paint, flaws = product(rng, size), [random_flaw(rng), random_flaw(rng)]
    while _alike(*flaws):
        flaws[1] = random_flaw(rng)
    # Real good parts carry harmless marks too.
    marks = [random_flaw(rng) for _ in range(rng.integers(0, 4))]
    faintest = min(flaw.strength for flaw in flaws)
    drift = rng.choice([0.0, 0.5, 1.0])  # How much one good part differs from the next.
    grey, unsteady, margin = rng.random() < 0.4, rng.choice([0.05, 0.15, 0.4]), rng.choice([0, 0, 1, 2, 3])
    focus, grain, lighting = log_uniform(rng, 0.3, 1.4), log_uniform(rng, 0.002, 0.015), rng.uniform(0, 0.25)

    def finish(image: np.ndarray) -> np.ndarray:
        return image.mean(axis=2, keepdims=True).repeat(3, axis=2) if grey else image

    shots = []
    for kind in kinds:
        image, mask = np.clip(paint(rng), 0, 1).astype(np.float32), np.zeros(size, bool)
        image = _drifted(rng, image, drift)
        for mark in marks:
            if mark.effect in ("dark", "bright", "tint", "rough", "relief") and rng.random() < 0.6:
                image = add_flaw(rng, image, mark, log_uniform(rng, 0.1, 0.5) * faintest / mark.strength)[0]
        image = finish(image)
        for _ in range(0 if kind == GOOD else 3):
            flawed, drawn = add_flaw(rng, image, vary(rng, flaws[kind]))
            flawed = finish(np.clip(flawed, 0, 1))
            if 12 < drawn.sum() < 0.45 * drawn.size and _shows(image, flawed, drawn):
                # People mark a little outside the defect.
                brush = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(margin) + 1,) * 2)
                image, mask = flawed, cv2.dilate(drawn.astype(np.uint8), brush) > 0
                break
        light = np.exp(rng.normal(0, unsteady) + lighting * noise(rng, size, 220))[..., None]
        image = blur((image * light).astype(np.float32), focus * log_uniform(rng, 0.8, 1.25))
        image = np.clip(image + grain * noise(rng, size, 1)[..., None], 0, 1)
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 100))]
        pixels = cv2.imdecode(cv2.imencode(".jpg", (image * 255).astype(np.uint8), quality)[1], cv2.IMREAD_COLOR)
        shots.append(Shot(np.asarray(pixels), mask, kind if mask.any() else GOOD))
    return shots


def _drifted(rng: Generator, image: np.ndarray, drift: float) -> np.ndarray:
    """Another finish, contrast and preprocessing, and a falling-off of the light towards one border."""
    if not drift:
        return image
    size: Size = image.shape[0], image.shape[1]
    streaks = noise(rng, size, log_uniform(rng, 1.5, 12), log_uniform(rng, 1, 60), rng.choice([0, np.pi / 2]))
    inward = grid(size)[rng.integers(2)][:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    shadow = rng.uniform(0, 1.2) * np.exp(-inward / log_uniform(rng, 3, 80))
    image = image * np.exp(drift * (log_uniform(rng, 0.01, 0.08) * streaks - shadow))[..., None]
    image = image.mean() + (image - image.mean()) * np.exp(rng.normal(0, 0.3 * drift))
    centre = rng.uniform(0, size[1]), rng.uniform(0, size[0])
    matrix = cv2.getRotationMatrix2D(centre, 0, 1 + 0.3 * drift * rng.random())
    return cv2.warpAffine(np.clip(image, 0, 1).astype(np.float32), matrix, size[::-1])


def _alike(first: Flaw, second: Flaw) -> bool:
    return first.effect == second.effect and (first.shape in LINES) == (second.shape in LINES)


def _shows(before: np.ndarray, after: np.ndarray, mask: np.ndarray) -> bool:
    """Whether the change stands out from the surface's own grain."""
    change = np.abs(blur(after - before, 1)).max(axis=2)[mask].mean()
    grain = np.abs(blur(before[..., 1], 1) - blur(before[..., 1], 5))[mask].mean()
    return bool(change > max(0.02, 1.2 * grain))
