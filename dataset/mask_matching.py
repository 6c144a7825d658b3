"""Which image each mask file belongs to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError
from ..core.imaging import images
from . import names
from .notes import some
from .source import Source

AFFIX = re.compile(r"^(mask|gt|label)[_-]|[_. -](mask|gt|label|seg)([_-]?\d+)?$", re.IGNORECASE)


def find_masks(source: Source) -> list[Path]:
    """The pictures and LabelMe files in folders of masks, or else pictures named as the mask of another beside them."""
    in_folders = [path for path in source.pictures if source.place(path).role == names.LABELS]
    readable = {path.with_suffix("") for path in in_folders if path.suffix.lower() in images.SUFFIXES}
    # An editor's own file may lie beside the mask that was exported from it.
    found = [
        path for path in in_folders if path.suffix.lower() in images.SUFFIXES or path.with_suffix("") not in readable
    ]
    for path in source.files(".json"):
        in_masks = {"masks", "ground_truth"} & set(map(str.casefold, path.relative_to(source.root).parts[:-1]))
        if in_masks and (source.place(path).classes or source.named(AFFIX.sub("", path.stem))):
            found.append(path)
    return sorted(found or _beside_their_images(source))


def _beside_their_images(source: Source) -> list[Path]:
    """Pictures such as `x_mask.png` next to `x.png`. One that has a label file of its own is an image."""
    if (source.root / "masks").is_dir():
        return []
    labelled = {path.stem for path in source.files(".json", ".xml", ".txt")}
    marked = (path for path in source.images if AFFIX.search(path.stem) and path.stem not in labelled)
    return [path for path in marked if any(path.parent == image.parent for image in source.named(_bare(path)))]


def is_voc_mask(path: Path) -> bool:
    return any(part.casefold().startswith("segmentationclass") for part in path.parts[-3:-1])


def has_class_folders(source: Source, mask_paths: Sequence[Path]) -> bool:
    """Whether folders name the defects. If not, the masks' own values do."""
    if any(map(is_voc_mask, mask_paths)):
        return False
    places = [source.place(image) for image in images_beside(source, mask_paths)]
    places = [place for place in places if place.role] or places
    is_flat = any(not place.classes for place in places) and not any(source.place(mask).classes for mask in mask_paths)
    return not is_flat


def images_beside(source: Source, mask_paths: Sequence[Path]) -> list[Path]:
    """The images that are not themselves masks."""
    mask_set = set(mask_paths)
    return [image for image in source.images if image not in mask_set]


def match(source: Source, mask_paths: Sequence[Path]) -> dict[Path, list[Path]]:
    """The masks of each image that has any. A mask that fits no image, or several, is refused."""
    mask_set = set(mask_paths)
    fitting = {mask: _fitting(source, mask, mask_set) for mask in mask_paths}
    # `x.bmp.png` is the mask of `x.bmp`, which leaves `x.png` for another image called x.
    settled = {found[0] for mask, found in fitting.items() if len(found) == 1 and found[0].name == mask.stem}
    matched = defaultdict(list)
    for mask, found in fitting.items():
        if len(found) > 1:
            found = [image for image in found if image not in settled] or found
        if len(found) > 1:
            found = [image for image in found if not any(map(names.is_good, source.place(image).classes))] or found
        if not found:
            raise InputError(f"{mask} is the mask of no image: put its image back, name it after one, or remove it")
        if len(found) > 1:
            raise InputError(f"{mask} could be the mask of {some(found)}: call it {found[0].name}.png, for example")
        matched[found[0]].append(mask)
    return dict(matched)


def _bare(mask: Path) -> str:
    return AFFIX.sub("", mask.stem)


def _fitting(source: Source, mask: Path, mask_set: set[Path]) -> list[Path]:
    place = source.place(mask)
    classes = [names.fold(name) for name in place.classes]
    ways = [(mask.stem, classes), (_bare(mask), classes)]
    if len(classes) > 1:  # MVTec LOCO has a folder of masks for each image.
        ways.insert(0, (classes[-1], classes[:-1]))
    for name, wanted in ways:
        found = [
            image for image in source.named(name) if image not in mask_set and source.place(image).fits_split(place)
        ]
        mirrored = [image for image in found if [names.fold(each) for each in source.place(image).classes] == wanted]
        if mirrored or (found and not classes):
            return mirrored or found
    return []
