"""Parts drawn for the demo and the tests: small hardware on a belt, and brushed plates."""

import cv2
import numpy as np
from numpy.random import Generator

KNOWN = ("bracket", "gear", "nut", "screw")
UNKNOWN = ("spring", "key")
SIZE = 224


def hardware(rng: Generator, kind: str) -> np.ndarray:
    """uint8 [SIZE, SIZE, 3]: one part at a random place and angle."""
    shape = _silhouette(kind)
    matrix = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), rng.uniform(0, 360), rng.uniform(0.8, 1.05))
    matrix[:, 2] += rng.uniform(-12, 12, 2)
    alpha = cv2.GaussianBlur(cv2.warpAffine(shape, matrix, (SIZE, SIZE)), (0, 0), 0.8)
    bevel = cv2.Sobel(cv2.GaussianBlur(alpha, (0, 0), 2), -1, 1, 0)
    metal = (rng.uniform(150, 200) + 50 * bevel + _brushing(rng, SIZE, SIZE))[..., None] * (1.0, 0.98, 0.92)
    belt = rng.normal(rng.uniform(45, 70), 4, (SIZE, SIZE, 1)) * (0.7, 1.0, 0.9)
    return (belt + alpha[..., None] * (metal - belt)).clip(0, 255).astype(np.uint8)


def plate(
    rng: Generator, defect: str | None = None, size: tuple[int, int] = (256, 256)
) -> tuple[np.ndarray, np.ndarray]:
    """A brushed plate with four holes, and the bool mask of its defect: "scratch", "stain", "missing hole" or none."""
    height, width = size
    grey = rng.uniform(135, 160) + _brushing(rng, height, width)
    holes = [(30, 30), (width - 30, 30), (30, height - 30), (width - 30, height - 30)]
    undrilled = holes.pop() if defect == "missing hole" else None
    for hole in holes:
        cv2.circle(grey, hole, 12, (35,), -1, cv2.LINE_AA)
    drawn, centre = np.zeros(size, np.uint8), rng.uniform(0.35, 0.65, 2) * (width, height)
    if defect == "scratch":
        heading = rng.uniform(0.6, 2.5) + np.cumsum(rng.normal(0, 0.06, 12))
        path = np.cumsum(np.stack([np.cos(heading), np.sin(heading)], axis=1), axis=0) * rng.uniform(6, 10)
        cv2.polylines(drawn, [(path - path[6] + centre).astype(np.int32)], False, (255,), 3, cv2.LINE_AA)
    elif defect == "stain":
        cv2.ellipse(drawn, (tuple(centre), tuple(rng.uniform(24, 48, 2)), rng.uniform(0, 180)), (255,), -1)
    alpha = cv2.GaussianBlur(drawn / 255, (0, 0), 0.8)[..., None]
    image = grey[..., None] * (0.97, 1.0, 1.04)
    marked = image + 80 if defect == "scratch" else image * (0.75, 0.5, 0.3)
    if undrilled:
        cv2.circle(drawn, undrilled, 12, (255,), -1)
    return (image + alpha * (marked - image)).clip(0, 255).astype(np.uint8), drawn > 127


def _brushing(rng: Generator, height: int, width: int) -> np.ndarray:
    return cv2.blur(rng.normal(0, 28, (height, width)), (31, 1)) + rng.normal(0, 2, (height, width))


def _silhouette(kind: str) -> np.ndarray:
    canvas, middle = np.zeros((SIZE, SIZE), np.float32), SIZE // 2

    def polygon(xs: np.ndarray | list[int], ys: np.ndarray | list[int]) -> None:
        cv2.fillPoly(canvas, [(np.stack([xs, ys], axis=1) + middle).astype(np.int32)], (1,))

    def disc(x: int, y: int, radius: int, level: int) -> None:
        cv2.circle(canvas, (middle + x, middle + y), radius, (level,), -1)

    if kind in ("gear", "nut"):
        angles = np.linspace(0, 2 * np.pi, 240 if kind == "gear" else 6, endpoint=False)
        radius = 70 + 9 * np.tanh(3 * np.sin(12 * angles)) if kind == "gear" else 68
        polygon(radius * np.cos(angles), radius * np.sin(angles))
        disc(0, 0, 16 if kind == "gear" else 34, 0)
    elif kind == "bracket":
        polygon([-60, -20, -20, 60, 60, -60], [-60, -60, 20, 20, 60, 60])
        for x, y in ((-40, -38), (-40, 40), (38, 40)):
            disc(x, y, 9, 0)
    elif kind == "screw":
        along = np.arange(-60, 86, 5)
        thread = (11 + 4 * (np.arange(len(along)) % 2)) * np.minimum(1, (86 - along) / 25)
        polygon(np.append(along, along[::-1]), np.append(thread, -thread[::-1]))
        polygon([-80, -60, -60, -80], [-30, -26, 26, 30])
    elif kind == "spring":
        turn = np.linspace(0, 14 * np.pi, 400)
        coil = np.stack([3.4 * turn - 75 + 10 * np.cos(turn), 34 * np.sin(turn)], axis=1) + middle
        cv2.polylines(canvas, [coil.astype(np.int32)], False, (1,), 4)
    else:
        polygon([-30, 85, 85, 72, 72, 60, 60, 46, 46, -30], [-7, -7, 26, 26, 12, 12, 30, 30, 7, 7])
        disc(-52, 0, 34, 1)
        disc(-52, 0, 21, 0)
    return canvas
