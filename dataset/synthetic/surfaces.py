"""Random surfaces and parts. A maker fixes a product's look; the painter it returns draws one instance.

Pictures are float32 [H, W, 3] in 0..1.
"""

import functools
from collections.abc import Callable

import cv2
import numpy as np
import skimage.data
from numpy.random import Generator

Size = tuple[int, int]
Painter = Callable[[Generator], np.ndarray]

# Public-domain and CC0 photographs that ship inside scikit-image.
PHOTOGRAPHS = (
    *("brick", "grass", "gravel", "immunohistochemistry", "coins"),
    *("coffee", "chelsea", "rocket", "astronaut", "camera", "retina"),
)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def colour(rng: Generator, saturation: float) -> np.ndarray:
    return np.clip(rng.uniform(0.12, 0.85) * np.exp(rng.normal(0, saturation, 3)), 0.02, 1).astype(np.float32)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def noise(rng: Generator, size: Size, grain: float, stretch: float = 1, angle: float = 0) -> np.ndarray:
    """Smooth noise [H, W] of about unit deviation, with features `grain` px wide, `stretch` times as long."""
    reach = int(np.hypot(*size) / grain) + 4
    cells = rng.standard_normal((int(reach / stretch) + 4, reach), dtype=np.float32)
    cos, sin = np.cos(angle), np.sin(angle)
    matrix = np.array([[cos, sin, 0], [-sin / stretch, cos / stretch, 0]]) / grain
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(cells, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_WRAP)


def grid(size: Size) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.indices(size, dtype=np.float32)
    return rows, columns


def texture(rng: Generator, size: Size) -> Painter:
    """Grain, brushing, stripes, weave, speckle or a photograph."""
    if rng.random() < 0.17:
        return _photograph(rng, size, PHOTOGRAPHS[rng.integers(4)], drift=1.0)
    base, tint = colour(rng, rng.choice([0.03, 0.15, 0.5])), np.exp(rng.normal(0, 0.15, 3)).astype(np.float32)
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    stretch = log_uniform(rng, 4, 80) if rng.random() < 0.5 else 1
    octaves = [(log_uniform(rng, 1, 3), 1, log_uniform(rng, 0.01, 0.12))]
    octaves += [(log_uniform(rng, 1.5, 8), stretch, log_uniform(rng, 0.015, 0.16))]
    octaves += [(log_uniform(rng, 8, 60), stretch ** rng.random(), log_uniform(rng, 0.015, 0.12))]
    pattern = rng.choice(["none", "stripes", "weave", "speckle", "cells"], p=[0.5, 0.17, 0.1, 0.12, 0.11])
    period, depth, wobble = log_uniform(rng, 5, 110), log_uniform(rng, 0.08, 0.6), log_uniform(rng, 0.1, 8)
    profile = np.cumsum(rng.standard_normal(24))
    profile = (profile - profile.mean()) / profile.std()

    def paint(rng: Generator) -> np.ndarray:
        turn = angle + rng.normal(0, 0.02)
        field = sum(gain * log_uniform(rng, 0.7, 1.4) * noise(rng, size, g, s, turn) for g, s, gain in octaves)
        if pattern in ("stripes", "weave"):
            rows, columns = grid(size)
            for direction in (turn, turn + np.pi / 2)[: 1 + (pattern == "weave")]:
                along = columns * np.cos(direction) + rows * np.sin(direction) + wobble * noise(rng, size, 70)
                phase = (along / period + rng.random()) % 1 * 24
                field = field + depth * np.interp(phase, np.arange(25), np.append(profile, profile[0]))
        elif pattern == "speckle":
            field = field - depth * np.tanh(3 * (noise(rng, size, 1 + period**0.5) - 0.9)) - depth / 2
        elif pattern == "cells":
            field = field + depth * (np.abs(noise(rng, size, 2 + period**0.5)) ** 0.5 - 0.8)
        return base * np.exp(np.asarray(field, np.float32)[..., None] * tint)

    return paint


def product(rng: Generator, size: Size) -> Painter:
    """A plain surface, a built-up part on a backdrop, or a photographed scene."""
    kind = rng.random()
    if kind < 0.42:
        return texture(rng, size)
    if kind < 0.54:
        return _photograph(rng, size, str(rng.choice(PHOTOGRAPHS)), drift=0.04)
    return _part(rng, size)


@functools.cache
def _load_photograph(name: str) -> np.ndarray:
    return np.atleast_3d(getattr(skimage.data, name)()).astype(np.float32) / 255 * np.ones(3, np.float32)


def _photograph(rng: Generator, size: Size, name: str, drift: float) -> Painter:
    photograph = _load_photograph(name)
    zoom, angle = log_uniform(rng, 0.7, 2.5), rng.uniform(0, 360)
    centre, tint = rng.uniform(0.3, 0.7, 2), colour(rng, 0.2) * 1.6

    def paint(rng: Generator) -> np.ndarray:
        x, y = (centre + rng.normal(0, drift, 2)) * photograph.shape[1::-1]
        matrix = cv2.getRotationMatrix2D((x, y), angle + rng.normal(0, 3), zoom)
        matrix[:, 2] += (size[1] / 2 - x, size[0] / 2 - y)
        return tint * cv2.warpAffine(photograph, matrix, size[::-1], borderMode=cv2.BORDER_REFLECT)

    return paint


def _part(rng: Generator, size: Size) -> Painter:
    height, width = size
    finishes = [texture(rng, size) for _ in range(3)]
    backdrop = rng.choice([0.03, 0.1, 0.5, 0.95])
    reach = rng.uniform(0.2, 0.62, 2) * (width, height)
    # Each layer: outlines of (x, y, half width, half height), whether round, a finish, a shade, a bevel.
    layers = [([(0, 0, *reach)], rng.random() < 0.5, 0, 1.0, rng.uniform(-0.5, 0.5))]
    for _ in range(rng.integers(0, 4)):
        kind = rng.choice(["rings", "array", "inset"])
        if kind == "rings":
            groups = [[(0, 0, *(reach * share))] for share in sorted(rng.uniform(0.3, 0.97, 4), reverse=True)]
        elif kind == "array":
            across, down = rng.integers(1, 9, 2)
            half = reach * 0.75 / (across, down) * rng.uniform(0.4, 0.95)
            places = [((2 * i + 1) / across - 1, (2 * j + 1) / down - 1) for i, j in np.ndindex(across, down)]
            groups = [[(*(reach * 0.75 * place), *half) for place in places]]
        else:
            groups = [[(*(reach * rng.uniform(-0.8, 0.8, 2)), *(reach * rng.uniform(0.04, 0.4, 2)))]]
        curved = layers[0][1] if kind == "rings" else rng.random() < 0.6
        layers += [(g, curved, rng.integers(3), log_uniform(rng, 0.5, 1.7), rng.uniform(-1, 1)) for g in groups]
    spin, play, ragged = (
        rng.choice([1, 3, 180], p=[0.5, 0.35, 0.15]),
        rng.uniform(0, 1.5),
        rng.uniform(0, 1) ** 3,
    )
    variants = rng.choice([0.03, 0.5], p=[0.75, 0.25])  # Some products come in several colours.

    def paint(rng: Generator) -> np.ndarray:
        painted = [finish(rng) for finish in finishes]
        painted[1] = painted[1] * np.exp(rng.normal(0, variants, 3)).astype(np.float32)
        image = np.float32(backdrop) * (0.85 + 0.3 * painted[2])
        angle = rng.normal(0, spin)
        matrix = cv2.getRotationMatrix2D((0, 0), -angle, 1)
        matrix[:, 2] = np.array([width, height]) / 2 + rng.normal(0, 7, 2)
        fray = np.float32(ragged * 0.3) * noise(rng, size, 3)
        for outlines, curved, finish, shade, bevel in layers:
            shape = np.zeros(size, np.uint8)
            for x, y, half_width, half_height in outlines:
                box = (
                    tuple(matrix @ (x, y, 1) + rng.normal(0, play, 2)),
                    (2 * half_width, 2 * half_height),
                    angle,
                )
                if curved:
                    cv2.ellipse(shape, box, (255,), -1, cv2.LINE_AA)
                else:
                    cv2.fillConvexPoly(shape, cv2.boxPoints(box).astype(np.int32), (255,), cv2.LINE_AA)
            soft = blur(shape.astype(np.float32) / 255, 2.5)
            alpha = np.clip((soft - 0.5 + fray * (soft > 0.02) * (soft < 0.98)) * 5 + 0.5, 0, 1)
            light = np.float32(shade) * (1 + np.float32(bevel) * 2 * (1 - soft))
            image = cv2.blendLinear(painted[finish] * light[..., None], image, alpha, 1 - alpha)
        return image

    return paint
