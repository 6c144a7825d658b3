"""Wrongly made parts, drawn on real good images of a part that stands out from a plain background."""

import cv2
import numpy as np
from numpy.random import Generator

WRONG = ("extra_hole", "missing_hole", "misplaced_hole", "extra_notch", "missing_notch", "cut_short", "no_part")


def drifted(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """What must still pass: up to 20% in exposure, a slight blur, 20 px and 3 degrees."""
    height, width = rgb.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-3, 3), 1)
    matrix[:, 2] += rng.uniform(-14, 14, 2)
    moved = cv2.warpAffine(rgb, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    exposed = cv2.GaussianBlur(moved, (0, 0), 0.7) * rng.uniform(0.8, 1.2)
    return (exposed + rng.normal(0, 2, exposed.shape)).clip(0, 255).astype(np.uint8)


def find_plate(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The uint8 mask of a blue plate, and its corners [4, 2] from the notched one on."""
    blue = (rgb[..., 2].astype(int) - rgb[..., 0] > 8).view(np.uint8)
    blue = cv2.morphologyEx(blue, cv2.MORPH_OPEN, np.ones((3, 3)))
    outline = max(cv2.findContours(blue, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=cv2.contourArea)
    hull = cv2.convexHull(outline)
    corners = cv2.approxPolyN(hull, 4).reshape(4, 2).astype(float)
    gaps = [abs(cv2.pointPolygonTest(hull, corner.tolist(), True)) for corner in corners]
    return blue, np.roll(corners, -int(np.argmax(gaps)), axis=0)


def edited(rng: Generator, rgb: np.ndarray, kind: str) -> np.ndarray:
    """A coloured four-cornered plate with one hole and one notch, made wrongly in one of the `WRONG` ways."""
    coloured, corners = find_plate(rgb)
    plate = cv2.fillPoly(np.zeros_like(coloured), [corners.round().astype(np.int32)], (1,))
    _, radius, _, hole = cv2.minMaxLoc(cv2.distanceTransform(cv2.erode(plate, np.ones((91, 91))) & ~coloured, 2, 5))
    centre = np.array(hole, float)
    elsewhere = centre + rng.uniform(0.45, 0.6) * (corners[rng.integers(4)] - centre)

    def disc(middle: np.ndarray, size: float) -> np.ndarray:
        return cv2.circle(np.zeros_like(plate), middle.round().astype(int).tolist(), round(size), (1,), -1)

    nothing, whole = np.zeros_like(plate), cv2.dilate(plate, np.ones((9, 9)))
    cut = np.array([corners[1], corners[2], *(0.75 * corners[[2, 1]] + 0.25 * corners[[3, 0]])])
    removed, added = {
        "extra_hole": (disc(elsewhere, radius), nothing),
        "missing_hole": (nothing, disc(centre, 1.4 * radius)),
        "misplaced_hole": (disc(elsewhere, radius), disc(centre, 1.4 * radius)),
        "extra_notch": (disc(corners[rng.integers(1, 4)], radius), nothing),
        "missing_notch": (nothing, disc(corners[0], 1.6 * radius) & plate),
        "cut_short": (cv2.dilate(cv2.fillPoly(nothing.copy(), [cut.astype(np.int32)], (1,)), np.ones((9, 9))), nothing),
        "no_part": (np.ones_like(plate), nothing),
    }[kind]
    for region, source in ((added, cv2.erode(coloured, np.ones((7, 7))) & ~added), (removed, 1 - whole)):
        weight = cv2.GaussianBlur(source.astype(np.float32), (0, 0), 30)[..., None] + 1e-9
        filling = cv2.GaussianBlur(rgb * source[..., None].astype(np.float32), (0, 0), 30)
        filling = (filling + 1e-9 * np.median(rgb[source > 0], axis=0)) / weight
        alpha = cv2.GaussianBlur(region.astype(np.float32), (0, 0), 0.8)[..., None]
        rgb = (rgb + alpha * (filling - rgb)).clip(0, 255).astype(np.uint8)
    return rgb
