"""Findings as COCO or LabelMe files, each with a copy of its image, to be corrected and enrolled."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..core import images

Found = Mapping[str, np.ndarray]


def write_labelme(image: Path, copy: Path, found: Found) -> None:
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


class Coco:
    """One run-length mask for each image and defect."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._categories = folder, dict[str, int]()
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add(self, image: Path, copy: Path, found: Found) -> None:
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
