"""Read a product: looktwice's own layout, MVTec AD's, a COCO file or LabelMe files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.imaging import folders, images
from .examples import load_mask
from .formats import coco, labelme
from .names import GOOD, UNNAMED, is_bad, is_good
from .samples import Sample


def read_product(root: Path) -> list[Sample]:
    samples = list(_read(root))
    if not samples:
        raise InputError(f"{root} holds no images")
    return samples


def _read(root: Path) -> Iterator[Sample]:
    if root.is_file():
        return coco.read(root)
    names = {folder.name for folder in folders.subfolders(root)}
    if {"train", "test"} <= names and "images" not in names:
        return _by_folder([root / "train", root / "test"], root / "ground_truth")
    cocos = [path for path in sorted(root.glob("*.json")) if not folders.is_litter(path.name) and coco.is_coco(path)]
    if len(cocos) > 1:
        raise InputError(f"{root} holds several COCO files: name the one to use")
    if cocos:
        return coco.read(cocos[0])
    if "images" in names and ("masks" in names or not any(root.rglob("*.json"))):
        return _by_folder([root / "images"], root / "masks")
    if any(map(is_good, names)) and any(map(is_bad, names)) and not any(root.rglob("*.json")):
        return _by_folder([root], root / "masks")
    return _by_labelme(root)


def _by_folder(image_roots: list[Path], mask_root: Path) -> Iterator[Sample]:
    for image_root in image_roots:
        for path in folders.list_images(image_root):
            if path.parent == image_root:
                raise InputError(f"{path} must be in a folder named after its defect, or in {GOOD}/")
        for folder in folders.subfolders(image_root):
            if is_good(folder.name):
                yield from map(Sample, folders.list_images(folder))
                continue
            marked = mask_root / folder.name
            files = folders.list_images(marked) + sorted(marked.rglob("*.json")) if marked.is_dir() else []
            if not files:
                defect = UNNAMED if is_bad(folder.name) else folder.name
                yield from (Sample(path, (defect,)) for path in folders.list_images(folder))
                continue
            by_stem = {file.relative_to(marked).with_suffix("").as_posix(): file for file in reversed(files)}
            for path in folders.list_images(folder):
                name = path.relative_to(folder)
                stem = name.with_suffix("").as_posix()
                mask = by_stem.get(stem) or by_stem.get(f"{stem}_mask") or by_stem.get(name.as_posix())
                if mask is None:
                    raise InputError(f"{path} has no mask: expected {marked / stem}.png")
                yield Sample(path, (folder.name,), partial(_load_mask, folder.name, mask))


def _load_mask(defect: str, path: Path, size: tuple[int, int]) -> dict[str, np.ndarray]:
    with images.naming(path):
        return {defect: load_mask(path, size)}


def _by_labelme(root: Path) -> Iterator[Sample]:
    """An image is good only if it says so. One that nobody has looked at must not teach what is normal."""
    for path in folders.list_images(root):
        annotation = path.with_suffix(".json")
        if annotation.exists():
            yield Sample(path, labelme.labels(annotation), partial(labelme.read, annotation))
        elif GOOD in (name.casefold() for name in (root.resolve().name, *path.relative_to(root).parts[:-1])):
            yield Sample(path)
        else:
            raise InputError(
                f"{path} is neither marked nor in a folder called {GOOD}/. A product has images/<defect>/, "
                f"masks/<defect>/ and images/{GOOD}/; or MVTec AD's layout; or a COCO file; or LabelMe files"
            )
