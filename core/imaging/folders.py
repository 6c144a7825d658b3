"""Find the images in a folder."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from .images import SUFFIXES


def is_litter(name: str) -> bool:
    """True for what operating systems and archivers leave behind, such as `._a.jpg` or `__MACOSX`."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    return sorted(p for p in folder.iterdir() if p.is_dir() and not is_litter(p.name))


def list_images(folder: Path) -> list[Path]:
    """Every image file under `folder`, at any depth, sorted."""
    found: list[Path] = []

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for parent, children, names in os.walk(folder, onerror=refuse, followlinks=True):
        children[:] = [child for child in children if not is_litter(child)]
        found += [Path(parent, n) for n in names if not is_litter(n) and Path(n).suffix.lower() in SUFFIXES]
    return sorted(found)


def expand(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder by its images. Anything else stays, to be answered or to fail alone."""
    expanded: list[Path] = []
    for path in paths:
        images = list_images(path) if path.is_dir() else [path]
        if not images:
            raise InputError(f"{path} holds no JPEG, PNG, BMP, TIFF or WebP images")
        expanded += images
    return expanded
