"""What the user has marked: from strokes to a mask, and from marks to a product folder."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ...core.errors import InputError
from ...core.imaging import images, masks
from ...core.inspection.settings import UNKNOWN


@dataclass(frozen=True)
class Mark:
    """`image` is the file as it was uploaded, and not the copy that the page shows."""

    image: Path
    mask: np.ndarray
    defect: str

    @classmethod
    def from_strokes(cls, image: Path, layers: Sequence[np.ndarray], boxed: bool, defect: str) -> "Mark":
        """`layers` are RGBA, at the size shown. With `boxed`, each stroke stands for the box round it."""
        if not re.fullmatch(r"\w[\w +.-]{0,63}(?<![ .])", defect := defect.strip()) or defect.casefold() in (
            "good",
            UNKNOWN,
        ):
            raise InputError('name the defect with letters, digits and spaces, but not "good" or "unknown"')
        if not any(layer[..., 3].any() for layer in layers):
            raise InputError("nothing is marked: paint over the defect first")
        painted = masks.union(layer[..., 3] > 127 for layer in layers)
        for x, y, width, height in (region.box for region in masks.regions(painted)[1] if boxed):
            painted[y : y + height, x : x + width] = True
        size = images.size(image)
        mask = cv2.resize(painted.view(np.uint8) * np.uint8(255), size[::-1]) > 127
        masks.check(mask, size)
        return cls(image, mask, defect)


def save_product(folder: str, marks: Sequence[Mark], good: Sequence[Path]) -> Path:
    """Add to a product under the working folder. Files are named by content too, so none is written over."""
    root = (Path.cwd() / folder.strip()).resolve()
    if Path.cwd().resolve() not in root.parents:
        raise InputError(f"name a folder inside {Path.cwd()}")
    if root.exists() and any(root.iterdir()) and not (root / "masks").is_dir():
        raise InputError(f"{root} holds something else: name a new folder, or a product")
    if not marks and not good:
        raise InputError("there is nothing to save: add a marked example or good images first")
    (root / "masks").mkdir(parents=True, exist_ok=True)
    for image in good:
        _copy(image, root / "images" / "good")
    for mark in marks:
        file = root / "masks" / mark.defect / f"{_copy(mark.image, root / 'images' / mark.defect).stem}.png"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(masks.encode(mark.mask | (masks.decode(file) if file.exists() else False)))
    return root


def _copy(image: Path, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(images.read_bytes(image)).hexdigest()[:8]
    return Path(shutil.copyfile(image, folder / f"{image.stem.lstrip('.')}-{digest}{image.suffix}"))
