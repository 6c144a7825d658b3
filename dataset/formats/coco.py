"""COCO files, as CVAT, Roboflow, Label Studio and others export them: polygons, run lengths or boxes."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.store.manifest import replace_file
from .. import files, names, shapes
from ..notes import some
from ..samples import Sample
from ..shapes import Rectangle, Shape, Size
from ..source import Source
from ..writing import Copier, copied, shapes_to_write
from . import Annotation, Format, Rank


def find(source: Source) -> list[Path]:
    if source.chosen:
        return [source.chosen]
    found = []
    for path in source.files(".json"):
        is_near_the_top = path.parent.parent == source.root or not source.place(path).classes
        if is_near_the_top and _may_be_coco(source, path):
            found.append(path)
    # COCO and CVAT put captions and keypoints beside these, in the same syntax.
    return [path for path in found if path.name.startswith("instances")] or found


def opens(file: Path) -> bool:
    return file.suffix.lower() == ".json" or bool(files.json_keys(file))


def _may_be_coco(source: Source, path: Path) -> bool:
    keys = files.json_keys(path)
    if keys is None:  # A damaged file that is named after an image is more likely LabelMe's.
        return not source.named(path.stem)
    return "annotations" in keys or {"images", "categories"} <= keys


def read(source: Source, paths: list[Path]) -> list[Annotation]:
    """An image that a file lists with no annotation is a good one."""
    annotations: dict[Path, Annotation] = {}
    defect_names = []
    for path in paths:
        document = files.read_json(path)
        with files.reading(path):
            if not isinstance(document, dict) or not {"images", "annotations", "categories"} & set(document):
                raise InputError("it is not a COCO file. For any other format, name the dataset's folder")
            categories = _by_id(document["categories"], "categories", "name")
            defect_names += [str(entry["name"]) for entry in categories.values()]
            for annotation in _read_document(source, path, document, categories):
                if earlier := annotations.get(annotation.image):
                    raise InputError(f"{earlier.file} and {path} both list {annotation.image}: name the one to use")
                annotations[annotation.image] = annotation
    defect_names = [name for name in defect_names if not names.is_good(name) and not names.is_background(name)]
    if defect_names and not any(annotation.shapes for annotation in annotations.values()):
        raise InputError(
            f"{some(paths)} has the categories {some(defect_names)}, and not one annotation: export it again. "
            f"If every image is good, put the images alone in a folder called {names.GOOD}"
        )
    return list(annotations.values())


def _read_document(source: Source, path: Path, document: Any, categories: dict[str, Any]) -> Iterator[Annotation]:
    entries = _by_id(document["images"], "images", "file_name")
    marks = defaultdict(list)
    for number, mark in enumerate(document["annotations"], 1):
        part = f"annotation {mark.get('id', number)}"
        with files.reading(path, part):
            if _id(mark["image_id"]) not in entries:
                raise InputError(f"its image_id {mark['image_id']} is not among the file's images")
            if _id(mark["category_id"]) not in categories:
                raise InputError(f"its category_id {mark['category_id']} is not among the file's categories")
            file_name = entries[_id(mark["image_id"])]["file_name"]
            marks[file_name].append((part, str(categories[_id(mark["category_id"])]["name"]), mark))

    subset = path.stem.removeprefix("instances_")
    split = source.place(path).split or next(filter(None, map(names.split_named, names.words(path.stem))), None)
    above = path.parent / ".."
    bases = [source.root / "images" / subset, source.root / subset, path.parent, path.parent / "images"]
    bases += [above / "images", source.root]
    file_names: dict[Path, str] = {}
    # One image may be listed under several ids, once for each person who labelled it.
    for file_name, entry in {entry["file_name"]: entry for entry in entries.values()}.items():
        image = source.image_at(file_name, bases, split)
        if file_names.setdefault(image, file_name) != file_name:
            raise InputError(f"its images {file_names[image]} and {file_name} are both found as {image}")
        size = files.size_of(image)
        with files.reading(path, f"image {file_name}"):
            files.check_size(size, entry.get("height"), entry.get("width"))
        drawn = []
        for part, label, mark in marks[file_name]:
            with files.reading(path, f"{part} on {file_name}"):
                drawn.append(_shape(label, mark, size))
        reviewed = entry.get("reviewed") is not False
        yield Annotation(image, shapes=drawn, file=path, split=split, reviewed=reviewed)


def _id(value: Any) -> str:
    """1, 1.0 and "1" are one id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip()


def _by_id(entries: Any, kind: str, name_key: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in entries:
        if not isinstance(entry, dict) or entry.get("id") is None or entry.get(name_key) is None:
            raise InputError(f"each of its {kind} needs an id and a {name_key}")
        earlier = found.setdefault(_id(entry["id"]), entry)
        if earlier[name_key] != entry[name_key]:
            raise InputError(f"the {kind} {earlier[name_key]} and {entry[name_key]} both have the id {entry['id']}")
    return found


def _shape(label: str, mark: Any, size: Size) -> Shape:
    """The outline, or the box if the outline has no area."""
    outline, box = mark.get("segmentation"), mark.get("bbox")
    if not outline and not box:
        raise InputError("it has neither an outline nor a box")
    shape = Shape(label)
    if isinstance(outline, list) and outline and isinstance(outline[0], dict):
        shape = Shape.from_mask(label, np.any([_decode(coded, size) for coded in outline], axis=0))
    elif isinstance(outline, dict) and outline:
        shape = Shape.from_mask(label, _decode(outline, size))
    elif outline:
        is_one_ring = not isinstance(outline[0], list) or all(len(item) == 2 for item in outline)
        shape = shapes.polygon(label, [outline] if is_one_ring else list(outline), size)
    if not shape.is_empty or not box:
        return shape
    if len(box) != 4:
        raise InputError("its bbox must be x, y, width and height")
    attributes = mark.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None  # CVAT's.
    return shapes.box(label, Rectangle(*shapes.numbers([*box, degrees or 0]).tolist()), size)


def _decode(coded: Any, size: Size) -> np.ndarray:
    files.check_size(size, *coded["size"])
    if isinstance(coded["counts"], list):
        runs = shapes.numbers(coded["counts"]).astype(int)
        if runs.sum() == size[0] * size[1] and runs.min() >= 0:
            return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size, order="F")
    else:
        from pycocotools import mask as rle

        with suppress(ValueError):
            mask = shapes.decode_rle({"size": list(size), "counts": coded["counts"]})
            # Runs that end too early leave the rest of the mask undefined, and then its area differs.
            if mask.sum() == rle.area({"size": list(size), "counts": coded["counts"]}):
                return mask
    raise InputError("its run lengths do not add up to the image")


class Writer:
    """Collects images in `folder/images`. Only `save` makes the folder a dataset."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._categories: dict[str, int] = {}
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add(self, image: Path, copy: Path, found: Mapping[str, np.ndarray]) -> None:
        """Copy an image, and record the masks that a model found in it, as not yet reviewed."""
        size = files.size_of(image)
        with copied(image, copy):
            self.record(copy, size, [Shape.from_mask(label, mask) for label, mask in found.items()], reviewed=False)

    def record(self, image: Path, size: Size, drawn: Sequence[Shape], reviewed: bool) -> None:
        image_id = len(self._images) + 1
        file_name = image.relative_to(self._folder / "images").as_posix()
        entry = {"id": image_id, "file_name": file_name, "height": size[0], "width": size[1]}
        self._images.append(entry if reviewed else entry | {"reviewed": False})
        for shape in drawn:
            category_id = self._categories.setdefault(shape.label, len(self._categories) + 1)
            ids = {"id": len(self._annotations) + 1, "image_id": image_id, "category_id": category_id}
            self._annotations.append(ids | _geometry(shape, size))

    def save(self) -> None:
        if self._images:
            categories = [{"id": number, "name": name} for name, number in self._categories.items()]
            document = {"images": self._images, "annotations": self._annotations, "categories": categories}
            replace_file(self._folder / "annotations.json", json.dumps(document))


def _geometry(shape: Shape, size: Size) -> dict[str, Any]:
    mask = shape.draw(size)
    area = int(mask.sum())
    if shape.box:
        rotation = {"attributes": {"rotation": shape.box.degrees}} if shape.box.degrees else {}
        return {"segmentation": [], "bbox": shape.box[:4], "area": area, "iscrowd": 0, **rotation}
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    coded = {"size": size, "counts": np.diff([0, *changes, mask.size]).tolist()}
    return {"segmentation": coded, "bbox": shape.bounds, "area": area, "iscrowd": 1}


def write(samples: Sequence[Sample], folder: Path) -> list[Path]:
    copier, writer = Copier(reserved=("annotations",)), Writer(folder)
    copies = [copier.copy(sample.path, folder / "images") for sample in samples]
    for sample, copy in zip(samples, copies, strict=True):
        size = files.size_of(copy)
        writer.record(copy, size, shapes_to_write(sample, size), reviewed=True)
    writer.save()
    return copies


FORMAT = Format("coco", "COCO", find, read, write, rank=Rank.WHOLE_DATASET, opens=opens, lists_its_images=True)
