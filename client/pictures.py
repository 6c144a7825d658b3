"""Pictures of answers."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ..core.imaging import images
from ..core.imaging.tiling import pool
from ..core.results import Classification, Inspection
from .printing import fault_text, printable

GREEN, RED, BLUE = (24, 128, 56), (200, 40, 40), (40, 80, 170)
CELL, CAPTION, GAP = 200, 28, 6

Colour = tuple[int, int, int]


def displayable(source: images.Source, longest: int | None = None) -> np.ndarray:
    """Upright RGB, with 16-bit levels stretched for the eye alone."""
    pixels = images.load(source)
    rgb = images.to_rgb(pixels, images.find_window([pixels]))
    height, width = rgb.shape[:2]
    if not longest or max(height, width) <= longest:
        return rgb
    scale = longest / max(height, width)
    return images.resize(rgb, max(1, round(height * scale)), max(1, round(width * scale)))


def overlay(rgb: np.ndarray, answer: Inspection | Classification) -> np.ndarray:
    """The picture with what was found outlined, under a bar that gives the verdict."""
    if isinstance(answer, Classification):
        good = answer.known
    else:
        good = answer.verdict == "pass"
        rgb = compared(rgb, None, answer)
    height, width = rgb.shape[:2]
    if width < CELL and height < 20 * width:  # Enlarge a small picture, to make room for the caption.
        height, width = max(1, height * CELL // width), CELL
        rgb = images.resize(rgb, height, width)
    bar = max(CAPTION, min(width // 9, height // 5))
    picture = ImageOps.expand(Image.fromarray(rgb), border=(0, bar, 0, 0), fill=GREEN if good else RED)
    font = ImageFont.load_default(size=0.6 * bar)
    ImageDraw.Draw(picture).text((bar / 4, bar / 2), printable(caption(answer)), fill="white", font=font, anchor="lm")
    return np.asarray(picture)


def caption(answer: Inspection | Classification) -> str:
    if isinstance(answer, Classification):
        if answer.fault:
            return f"unknown, {fault_text(answer.fault)}"
        return f"{answer.label or 'unknown'} ({answer.score:.2f})"
    if answer.fault:
        return f"{answer.verdict}, {fault_text(answer.fault)}"
    found = [f"{finding.defect} {finding.confidence:.2f}" for finding in answer.findings if finding.found]
    return f"fail: {', '.join(found)}" if found else "pass"


def compared(rgb: np.ndarray, truth: np.ndarray | None, answer: Inspection) -> np.ndarray:
    """The picture with the true mask outlined in blue, and what was found in red."""
    rgb = outlined(rgb, truth, BLUE)
    for finding in answer.findings:
        rgb = outlined(rgb, finding.mask, RED) if finding.found else rgb
    return rgb


def outlined(rgb: np.ndarray, mask: np.ndarray | None, colour: Colour) -> np.ndarray:
    """The line runs just outside the mask, so that it hides none of the defect."""
    picture = rgb.copy()
    if mask is not None:
        line = max(2, max(rgb.shape) // 250)
        shown = (pool(mask, (rgb.shape[0], rgb.shape[1])) > 0).view(np.uint8)
        grown = cv2.dilate(shown, np.ones((2 * line + 1,) * 2, np.uint8))
        cv2.drawContours(picture, cv2.findContours(grown, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, colour, line)
    return picture


def contact_sheet(panels: Sequence[tuple[np.ndarray, str, Colour]], columns: int) -> Image.Image:
    """Pictures in a grid, each over its caption."""
    across, down = CELL + GAP, CELL + CAPTION + GAP
    sheet = Image.new("RGB", (columns * across - GAP, math.ceil(len(panels) / columns) * down - GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, (rgb, text, colour) in enumerate(panels):
        x, y = index % columns * across, index // columns * down
        sheet.paste(ImageOps.pad(Image.fromarray(rgb), (CELL, CELL)), (x, y))
        pen.rectangle((x, y + CELL, x + CELL - 1, y + CELL + CAPTION - 1), colour)
        pen.text((x + CELL / 2, y + CELL + CAPTION / 2), text, "white", font, "mm")
    return sheet
