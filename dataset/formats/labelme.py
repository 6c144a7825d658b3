"""LabelMe annotation files."""

import base64
import json
import math
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from ...core.errors import InputError
from ...core.imaging import images

STROKE = 5  # Pixels, for the shapes that have no area.


def labels(path: Path) -> tuple[str, ...]:
    with _opened(path) as document:
        return tuple(dict.fromkeys(shape["label"] for shape in document["shapes"]))


def read(path: Path, size: tuple[int, int]) -> dict[str, np.ndarray]:
    """A bool mask for each label, for an upright image of `size` (height, width)."""
    canvases: dict[str, Image.Image] = defaultdict(lambda: Image.new("1", (size[1], size[0])))
    with _opened(path) as document:
        height, width = document.get("imageHeight") or size[0], document.get("imageWidth") or size[1]
        if (height, width) != size:
            raise ValueError(f"it was drawn on {width} x {height}, and the image is {size[1]} x {size[0]}")
        for shape in document["shapes"]:
            _draw(canvases[shape["label"]], shape)
    return {label: np.asarray(canvas.convert("L")) > 0 for label, canvas in canvases.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    data = images.read_bytes(path)
    try:
        yield json.loads(data)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a usable LabelMe file: {cause}") from error


def _draw(canvas: Image.Image, shape: dict[str, Any]) -> None:
    pen, points = ImageDraw.Draw(canvas), [(float(x), float(y)) for x, y in shape["points"]]
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle" | "rotation":
            pen.polygon(points, fill=1, outline=1)
        case "rectangle":
            xs, ys = zip(*points, strict=True)
            pen.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=1)
        case "circle":
            pen.circle(points[0], math.dist(*points), fill=1)
        case "line" | "linestrip":
            pen.line(points, fill=1, width=STROKE, joint="curve")
        case "point" | "points":
            for point in points:
                pen.circle(point, STROKE / 2, fill=1)
        case "mask":
            patch = Image.fromarray(images.load(base64.b64decode(shape["mask"]))[..., 0] > 0)
            canvas.paste(1, (int(points[0][0]), int(points[0][1])), patch)
        case other:
            raise ValueError(f"the shape type {other!r} is not known")


def write(image: Path, copy: Path, found: Mapping[str, np.ndarray]) -> None:
    """A polygon for each region. Its holes are filled, since LabelMe's polygons have none."""
    shutil.copyfile(image, copy)
    shapes = []
    for label, mask in found.items():
        for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            points = np.resize(contour, (max(3, len(contour)), 2)).tolist()
            shapes.append({"label": label, "points": points, "group_id": None, "shape_type": "polygon", "flags": {}})
    height, width = images.size(image)
    document = {"version": "5.0.0", "flags": {}, "shapes": shapes, "imagePath": copy.name, "imageData": None}
    copy.with_suffix(".json").write_text(json.dumps(document | {"imageHeight": height, "imageWidth": width}))
