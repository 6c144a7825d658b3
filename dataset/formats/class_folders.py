"""A folder of images for each class, with masks or without: our own layout, MVTec AD's, VisA's, and OK and NG."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from ...core.errors import InputError
from ...core.imaging import folders, images, masks
from .. import files, mask_labels, mask_matching, names, shapes
from ..digests import digest
from ..samples import Sample
from ..shapes import Rectangle, Shape, Size
from ..source import Source
from ..writing import Copier
from . import Annotation, Format, Rank, labelme

BOXES = "looktwice boxes"  # The key of the text in a PNG mask that lists the boxes that it was drawn from.


class NoLabelsError(InputError):
    """Nothing in the folder says which images are good."""


def find(source: Source) -> list[Path]:
    found = mask_matching.find_masks(source)
    return found if mask_matching.has_class_folders(source, found) else []


def read(source: Source, paths: list[Path]) -> Iterator[Annotation]:
    matched = mask_matching.match(source, paths)
    by_folder = _sort(source, mask_matching.images_beside(source, paths), has_masks=bool(paths))
    source.layout = _layout(source, by_folder)
    for folder, in_folder in by_folder.items():
        marked = {image: matched[image] for image in in_folder if image in matched}
        if names.is_good(folder):
            yield from _read_good(in_folder, marked)
            continue
        if names.is_doubtful(folder) and not marked:
            raise InputError(
                f"{in_folder[0].parent} has no masks, and its name does not say that its images are defective: "
                f"rename it {names.GOOD}, or after a defect, or move it out"
            )
        defect = names.from_folder_name(folder)
        unmarked = [image for image in in_folder if image not in marked]
        if marked:
            source.notes.add("Defective with no mask, though others of their defect have one", *unmarked)
        yield from (Annotation(image, tags=[defect]) for image in unmarked)
        yield from _read_marked(source, defect, marked)


def _layout(source: Source, class_names: Iterable[str]) -> str | None:
    top = {folder.name.casefold() for folder in folders.subfolders(source.root)}
    if "images" in top:
        return "looktwice's own layout"
    if {"test", "ground_truth"} <= top:
        return "MVTec AD's layout"
    if (source.root / "Data" / "Images").is_dir():
        return "VisA's layout"
    return "OK and NG folders" if any(map(names.is_bad, class_names)) else None


def _sort(source: Source, found: Sequence[Path], has_masks: bool) -> dict[str, list[Path]]:
    """The images of each class folder."""
    places = {image: source.place(image) for image in found}
    # Beside images/, or beside train/ and test/, other folders hold other things.
    in_layout = {image for image, place in places.items() if place.role}
    in_layout = in_layout or {image for image, place in places.items() if place.split}
    own_name = source.root.resolve().name
    has_good_folder = any(names.is_good(name) for place in places.values() for name in place.classes)
    is_all_good = names.is_good(own_name) and not has_masks and not has_good_folder
    is_all_bad = names.is_bad(own_name) and not in_layout
    by_folder = defaultdict(list)
    for image, place in places.items():
        folder = place.classes[0] if place.classes else ""
        if (is_all_good and not names.is_bad(folder)) or (is_all_bad and not folder):
            folder = own_name
        if image in in_layout or not in_layout or names.is_good(folder) or names.is_bad(folder):
            by_folder[folder].append(image)
        else:
            source.notes.add("Left out, since they lie outside the dataset's folders", image)

    loose = by_folder.pop("", [])
    # Beside label files that no format reads, the folders in images/ may be anything.
    is_own_layout = any(place.role for place in places.values()) and not source.files(".json", ".xml", ".csv")
    is_sorted = any(names.is_good(folder) or names.is_bad(folder) for folder in by_folder)
    if has_good_folder and not any(map(names.is_good, by_folder)):
        raise InputError(f"{source.root} seems to hold several datasets: name one of {', '.join(by_folder)}")
    if not by_folder or not (has_masks or is_own_layout or is_sorted):
        raise NoLabelsError(
            f"{found[0]} is neither marked nor in a folder called {names.GOOD}/. A product has images/<defect>/, "
            f"masks/<defect>/ and images/{names.GOOD}/; or OK/ and NG/; or MVTec AD's or VisA's layout; or images/ "
            "and masks/; or COCO, LabelMe, YOLO or Pascal VOC files"
        )
    if loose:
        raise InputError(f"{loose[0]} must be in a folder named after its defect, or in {names.GOOD}/")
    return _by_deeper_folders(source, by_folder)


def _by_deeper_folders(source: Source, by_folder: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """`NG/scratch/` names a defect, as `NG/2025-03-01/` does not. `good/NG/` and `NG/OK/` are in doubt."""
    regrouped = defaultdict(list)
    for folder, in_folder in by_folder.items():
        for image in in_folder:
            deeper = [name for name in source.place(image).classes if name != folder]
            if any(map(names.is_bad if names.is_good(folder) else names.is_good, deeper)):
                raise InputError(f"{image} is in a folder for good parts and in one for defective parts: move it")
            has_finer_name = bool(deeper) and names.is_unnamed(folder) and names.may_name_a_defect(deeper[0])
            regrouped[deeper[0] if has_finer_name else folder].append(image)
    return regrouped


def _read_good(in_folder: Sequence[Path], marked: dict[Path, list[Path]]) -> Iterator[Annotation]:
    for image in in_folder:
        for path in marked.get(image, ()):
            with files.reading(path):
                is_labelme = path.suffix.lower() == ".json"
                if labelme.read(path, files.size_of(image)) if is_labelme else masks.decode(path).any():
                    raise InputError(f"it marks a defect on {image}, which is filed as good: move the image")
        yield Annotation(image, tags=[names.GOOD])


def _read_marked(source: Source, defect: str, marked: dict[Path, list[Path]]) -> Iterator[Annotation]:
    """Whatever a mask marks is the folder's defect, unless the folder is a plain NG and a file names the values."""
    is_named_by_values = names.is_bad(defect) and any(
        mask_labels.find_legend(source, each[0]) for each in marked.values()
    )
    by_value = mask_labels.read_classes(source, marked) if is_named_by_values else {}
    for image, paths in marked.items():
        size = files.size_of(image)
        drawn = by_value.get(image) or [shape for path in paths for shape in _shapes(source, defect, path, size)]
        if all(shape.is_empty for shape in drawn):
            raise InputError(f"{paths[0]}: the mask is empty. Mark the defect in white, or file {image} as good")
        yield Annotation(image, shapes=drawn, file=paths[0])


def _shapes(source: Source, defect: str, path: Path, size: Size) -> list[Shape]:
    if path.suffix.lower() == ".json":
        drawn = shapes.without_holes(labelme.read_shapes(path, size), size)
        return [replace(shape, label=defect) for shape in drawn if names.is_defect(shape.label)]
    with files.reading(path):
        data = images.read_bytes(path)
        mask = masks.decode(data)
        if not mask.any():
            return []
        masks.check(mask, size)
    if masks.has_void(np.unique(masks.levels_of(data)).tolist()):
        source.notes.add(f"Masks whose level {masks.VOID} was left unmarked, as a void border", path)
    return _stored_boxes(defect, data, mask) or [Shape.from_mask(defect, mask)]


def _stored_boxes(defect: str, data: bytes, mask: np.ndarray) -> list[Shape]:
    """The shapes that `write` drew this mask from. Nothing, if someone has painted on it since."""
    size = mask.shape[0], mask.shape[1]
    with suppress(KeyError, TypeError, ValueError):
        stored = json.loads(Image.open(io.BytesIO(data)).info[BOXES])
        drawn = [shapes.box(defect, Rectangle(*box), size) for box in stored["boxes"]]
        boxed = masks.union(shape.draw(size) for shape in drawn)
        if stored["pixels"] == digest(mask):
            outline = Shape.from_mask(defect, mask & ~boxed)
            return drawn if outline.is_empty else [*drawn, outline]
    return []


def write(samples: Sequence[Sample], folder: Path) -> list[Path]:
    """Our own layout. An image with several defects is filed under each."""
    copier, copies = Copier(), []
    (folder / "masks").mkdir()
    for sample in samples:
        filed = []
        for defect in sample.defects or [names.GOOD]:
            name = names.to_folder_name(defect) if sample.defects else names.GOOD
            filed.append(copier.copy(sample.path, folder / "images" / name))
            if drawn := [shape for shape in sample.shapes if shape.label == defect]:
                _write_mask(folder / "masks" / name / f"{filed[-1].stem}.png", drawn, files.size_of(sample.path))
        copies.append(filed[0])
    return copies


def _write_mask(path: Path, drawn: Sequence[Shape], size: Size) -> None:
    mask = masks.union(shape.draw(size) for shape in drawn)
    text = PngImagePlugin.PngInfo()
    if boxes := [shape.box for shape in drawn if shape.box]:
        text.add_text(BOXES, json.dumps({"boxes": boxes, "pixels": digest(mask)}))
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(mask.astype(np.uint8) * np.uint8(255)).save(path, pnginfo=text)


FORMAT = Format("looktwice", "a folder for each class", find, read, write, rank=Rank.MASKS)
