"""COCO annotation files: polygons, RLE or, failing those, boxes."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pycocotools import mask as rle

from ...core import images, masks
from ...core.errors import InputError
from .sample import Sample


def is_coco(path: Path) -> bool:
    try:
        document = json.loads(images.read_bytes(path))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    return isinstance(document, dict) and "annotations" in document


def read(path: Path) -> Iterator[Sample]:
    """An image that the file lists with no annotation is a good one."""
    try:
        document = json.loads(images.read_bytes(path))
        names = {category["id"]: category["name"] for category in document["categories"]}
        marks: dict[Any, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for annotation in document["annotations"]:
            marks[annotation["image_id"]][names[annotation["category_id"]]].append(annotation)
        for entry in document["images"]:
            found = marks[entry["id"]]
            yield Sample(_locate(path, entry["file_name"]), tuple(found), partial(_draw, path, entry, found))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a usable COCO file: {error!r}") from error


def _locate(path: Path, file_name: str) -> Path:
    relative = PureWindowsPath(file_name).as_posix()
    places = [folder / relative for folder in (path.parent, path.parent / "images", path.parent.parent / "images")]
    return next(filter(Path.exists, places), places[0])


def _draw(path: Path, entry: Any, marks: dict[str, list[Any]], size: tuple[int, int]) -> dict[str, np.ndarray]:
    if (entry.get("height", size[0]), entry.get("width", size[1])) != size:
        raise InputError(f"{path} gives another size for it than its upright {size[1]} x {size[0]}")
    try:
        return {name: masks.union(_decode(a, size) for a in found) for name, found in marks.items()}
    except Exception as error:  # pycocotools raises the base class.
        raise InputError(f"{path} has an annotation that cannot be drawn: {error!r}") from error


def _decode(annotation: Any, size: tuple[int, int]) -> np.ndarray:
    shape: Any = annotation.get("segmentation")
    if not shape:
        x, y, width, height = annotation["bbox"]
        shape = [[x, y, x + width, y, x + width, y + height, x, y + height]]
    if isinstance(shape, list):
        shape = rle.merge(rle.frPyObjects(shape, *size))
    elif isinstance(shape["counts"], list):
        shape = rle.frPyObjects(shape, *size)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return np.ascontiguousarray(rle.decode(shape) > 0)
