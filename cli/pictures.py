"""Pictures of answers."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

GREEN, RED, BLUE = (24, 128, 56), (200, 40, 40), (40, 80, 170)
CELL, CAPTION, GAP = 200, 28, 6

Colour = tuple[int, int, int]


def outlined(rgb: np.ndarray, mask: np.ndarray | None, colour: Colour) -> np.ndarray:
    """The line runs just outside the mask, so that it hides none of the defect."""
    picture = rgb.copy()
    if mask is not None:
        grown = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8))
        cv2.drawContours(picture, cv2.findContours(grown, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, colour, 2)
    return picture


def contact_sheet(panels: Sequence[tuple[np.ndarray, str, Colour]], columns: int) -> Image.Image:
    """Pictures in a grid, each over its caption."""
    across, down = CELL + GAP, CELL + CAPTION + GAP
    sheet = Image.new("RGB", (columns * across - GAP, math.ceil(len(panels) / columns) * down - GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, (rgb, caption, colour) in enumerate(panels):
        x, y = index % columns * across, index // columns * down
        sheet.paste(ImageOps.pad(Image.fromarray(rgb), (CELL, CELL)), (x, y))
        pen.rectangle((x, y + CELL, x + CELL - 1, y + CELL + CAPTION - 1), colour)
        pen.text((x + CELL / 2, y + CELL + CAPTION / 2), caption, "white", font, "mm")
    return sheet
