"""COCO annotation files: polygons, RLE or, failing those, boxes."""

import json
import shutil
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np

from ...core.errors import InputError
from ...core.imaging import images, masks
from ..samples import Sample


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
            boxed = frozenset(name for name in found if not all(each.get("segmentation") for each in found[name]))
            yield Sample(_locate(path, entry["file_name"]), tuple(found), partial(_draw, path, entry, found), boxed)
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
    from pycocotools import mask as rle  # Writing a file must work without it.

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


class Writer:
    """One run-length mask for each image and defect."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._categories = folder, dict[str, int]()
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add(self, image: Path, copy: Path, found: Mapping[str, np.ndarray]) -> None:
        shutil.copyfile(image, copy)
        (height, width), name = images.size(image), copy.relative_to(self._folder / "images").as_posix()
        self._images.append({"id": len(self._images) + 1, "file_name": name, "height": height, "width": width})
        for label, mask in found.items():
            changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
            self._annotations.append(
                {
                    "id": len(self._annotations) + 1,
                    "image_id": len(self._images),
                    "category_id": self._categories.setdefault(label, len(self._categories) + 1),
                    "segmentation": {"size": [height, width], "counts": np.diff([0, *changes, mask.size]).tolist()},
                    "bbox": cv2.boundingRect(mask.view(np.uint8)),
                    "area": int(mask.sum()),
                    "iscrowd": 1,
                }
            )

    def save(self) -> None:
        if self._images:
            categories = [{"id": number, "name": name} for name, number in self._categories.items()]
            document = {"images": self._images, "annotations": self._annotations, "categories": categories}
            (self._folder / "annotations.json").write_text(json.dumps(document))
