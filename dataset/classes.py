"""Find the classes of a folder. Nothing here needs PyTorch."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError
from ..core.imaging import folders

MIN_IMAGES = 3


def find_classes(root: Path, chosen: Sequence[str] | None = None) -> dict[str, list[Path]]:
    """Each class's images, for the chosen classes or else for every subfolder."""
    available = {folder.name: folder for folder in folders.subfolders(root)}
    names = list(dict.fromkeys(chosen or available))
    if missing := [name for name in names if name not in available]:
        raise InputError(f"{root} has no folder for {', '.join(missing)}; it has {', '.join(available)}")
    if len(names) < 2:
        raise InputError(f"training needs two or more classes, each a folder of images in {root}")
    classes = {name: folders.list_images(available[name]) for name in names}
    for name, paths in classes.items():
        if len(paths) < MIN_IMAGES:
            raise InputError(f"class {name!r} has {len(paths)} images, and needs at least {MIN_IMAGES}")
    return classes
