"""Random kinds of defect. A kind is a shape and an effect; its instances vary in size, angle and strength."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from .surfaces import Size, blur, colour, grid, log_uniform, noise, texture

# A shape, its share, and the range of its length in pixels.
SHAPES = {
    "spot": (0.22, 5, 26),
    "blob": (0.28, 20, 150),
    "scratch": (0.13, 35, 260),
    "crack": (0.12, 25, 180),
    "streak": (0.09, 40, 200),
    "fibres": (0.06, 25, 100),
    "chip": (0.06, 16, 110),
    "band": (0.04, 35, 120),
}
EFFECTS = {"dark": 0.27, "bright": 0.16, "tint": 0.09, "foreign": 0.12, "rough": 0.13, "relief": 0.09}
EFFECTS |= {"smooth": 0.04, "moved": 0.06, "bent": 0.04}
LINES = ("scratch", "crack", "fibres")


@dataclass(frozen=True)
class Flaw:
    shape: str
    effect: str
    length: float
    line_width: float
    strength: float
    softness: float
    angle: float | None  # None when any direction occurs.
    most: int
    look: int  # Seeds the colours and grain that all instances share.


def random_flaw(rng: Generator) -> Flaw:
    shape = str(rng.choice(list(SHAPES), p=[entry[0] for entry in SHAPES.values()]))
    effect = str(rng.choice(list(EFFECTS), p=list(EFFECTS.values())))
    if shape in (*LINES, "spot") and effect in ("smooth", "moved", "bent"):
        effect = str(rng.choice(["dark", "bright"]))  # These would not show on so few pixels.
    return Flaw(
        shape=shape,
        effect=effect,
        length=log_uniform(rng, *SHAPES[shape][1:]),
        line_width=log_uniform(rng, 1.3, 7),
        strength=log_uniform(rng, 0.15, 1.2),
        softness=log_uniform(rng, 0.5, 1.3 if shape in (*LINES, "spot") else 4),
        angle=rng.choice([0, np.pi / 2]) if rng.random() < 0.3 else None,
        most=int(rng.choice([1, 2, 4], p=[0.55, 0.25, 0.2])),
        look=int(rng.integers(2**31)),
    )


def vary(rng: Generator, flaw: Flaw) -> Flaw:
    """Two real defects of one name often differ in more than size: change one trait, or none."""
    other = random_flaw(rng)
    match rng.choice(["none", "look", "size", "shape"], p=[0.45, 0.2, 0.2, 0.15]):
        case "look":
            return replace(flaw, look=other.look, strength=(flaw.strength * other.strength) ** 0.5)
        case "size":
            return replace(flaw, length=flaw.length * log_uniform(rng, 0.3, 3), angle=None)
        case "shape" if (other.shape in LINES) == (flaw.shape in LINES):
            return replace(flaw, shape=other.shape, length=other.length)
    return flaw


def add_flaw(rng: Generator, image: np.ndarray, flaw: Flaw, weight: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The picture with instances of `flaw` at `weight` times its strength, and their bool mask."""
    size = image.shape[0], image.shape[1]
    # Defects lie on the part rather than on its featureless backdrop.
    busy = blur(np.abs(cv2.Laplacian(cv2.resize(image[..., 1], (24, 24), interpolation=cv2.INTER_AREA), -1)), 1)
    chance = (busy + 0.1 * busy.mean() + 1e-6).ravel().astype(float)
    drawn = np.zeros(size, np.uint8)
    for _ in range(rng.integers(1, flaw.most + 1)):
        row, column = divmod(rng.choice(len(chance), p=chance / chance.sum()), 24)
        _draw(rng, drawn, (np.array([column, row]) + rng.random(2)) / 24 * size[::-1], flaw)
    alpha = blur(drawn.astype(np.float32) / 255, flaw.softness)
    alpha /= max(alpha.max(), 1e-3)
    changed = _apply(rng, image, alpha, flaw, flaw.strength * weight * log_uniform(rng, 0.7, 1.4))
    return cv2.blendLinear(changed.astype(np.float32), image, alpha, 1 - alpha), alpha > 0.3


def _draw(rng: Generator, canvas: np.ndarray, centre: np.ndarray, flaw: Flaw) -> None:
    length = np.clip(flaw.length * np.exp(rng.normal(0, 0.45)), 5, 300)
    angle = rng.uniform(0, 2 * np.pi) if flaw.angle is None else flaw.angle + rng.normal(0, 0.08)
    if flaw.shape in LINES:
        wander = {"scratch": 0.03, "crack": 0.55, "fibres": 0.12}[flaw.shape]
        strands = rng.integers(3, 12) if flaw.shape == "fibres" else rng.choice([1, 1, 1, 2, 3])
        for _ in range(strands):
            heading = angle + rng.normal(0, 3 * min(wander, 0.2)) + np.cumsum(rng.normal(0, wander / 3, 16))
            heading += rng.normal(0, wander, 16)
            path = np.cumsum(np.stack([np.cos(heading), np.sin(heading)], 1), 0) * length / 16
            path = (path - path[7] + centre + rng.normal(0, 5, 2)).astype(np.int32)
            width = max(1, round(flaw.line_width * log_uniform(rng, 0.6, 1.5) / (1 + (strands > 3))))
            cv2.polylines(canvas, [path], False, (255,), width, cv2.LINE_AA)
        return
    radii = np.array([1, rng.uniform(0.12, 0.3) if flaw.shape == "streak" else rng.uniform(0.45, 1)]) * length / 2
    if flaw.shape == "band":
        radii, angle = np.array([4 * max(canvas.shape), min(length, 130) / 2]), flaw.angle or 0
    if flaw.shape == "chip":
        axis = rng.integers(2)
        centre[axis] = rng.choice([0, canvas.shape[1 - axis] - 1])
    around = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    jagged = rng.uniform(0.05, 0.35)
    outline = np.exp(sum(rng.normal(0, jagged / k) * np.cos(k * around + rng.uniform(0, 7)) for k in range(2, 14)))
    points = (radii[0] * np.cos(around) + 1j * radii[1] * np.sin(around)) * outline * np.exp(1j * angle)
    cv2.fillPoly(canvas, [(np.stack([points.real, points.imag], 1) + centre).round().astype(np.int32)], (255,))


def _apply(rng: Generator, image: np.ndarray, alpha: np.ndarray, flaw: Flaw, strength: float) -> np.ndarray:
    """The whole picture as it would look inside the defect."""
    size: Size = image.shape[0], image.shape[1]
    look = np.random.default_rng(flaw.look)
    grain = noise(rng, size, log_uniform(look, 2, 14))[..., None]
    mottled = strength * (1 + look.uniform(0, 0.5) * grain)
    match flaw.effect:
        case "dark":
            return image * np.exp(-mottled)
        case "bright":
            return image * np.exp(0.4 * mottled) + 0.18 * mottled
        case "tint":
            return image + np.clip(0.7 * mottled, 0, 1) * (colour(look, 0.7) - image)
        case "foreign":
            return image + min(1, strength * 1.5) * (texture(look, size)(rng) - image)
        case "rough":
            glints = look.uniform(0, 0.6) * np.maximum(grain - 1, 0)
            return image * np.exp(strength * (0.5 * grain + look.uniform(-0.7, 0.3))) + strength * glints
        case "relief":
            height = blur(alpha, 1.5) * (1 + 0.15 * grain[..., 0])
            slope = cv2.Sobel(height, -1, *[(0, 1), (1, 0)][look.integers(2)])[..., None]
            return image * np.exp(strength * (slope / (np.abs(slope).max() + 1e-6) * 1.4 - 0.25))
        case "smooth":
            return blur(image, 5) * np.exp(look.normal(0, 0.3) * strength)
    rows, columns = grid(size)
    if flaw.effect == "moved":
        rows, columns = columns + np.float32(rng.uniform(-90, 90)), rows + np.float32(rng.uniform(-90, 90))
    else:
        rows, columns = rows + 9 * noise(rng, size, 14), columns + 9 * noise(rng, size, 14)
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
