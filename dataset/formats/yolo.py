"""YOLO text files, with boxes or polygons, as Ultralytics, Darknet, labelImg, CVAT and Roboflow lay them out."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from ...core.errors import InputError
from ...core.imaging import images
from .. import files, names, shapes
from ..samples import Sample
from ..shapes import Rectangle, Shape, Size
from ..source import Source
from ..writing import Copier, shapes_to_write
from . import Annotation, Format

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "classes.txt", "obj.names", "_darknet.labels")
NAME_FILES += ("classes.names", "labels.txt", "class_names.txt")
ROW_OF_NUMBERS = re.compile(rb"(?m)^\W*\d[\d.]*([ \t,;]+-?[\d.][\d.eE+-]*){4,}")
OVERHANG = 0.25  # How far a coordinate may lie outside 0 to 1.


class Legend(NamedTuple):
    """The names of the classes, and whether the numbers after a box are keypoints."""

    file: Path | None
    names: dict[int, str]
    has_keypoints: bool = False


def find(source: Source) -> list[Path]:
    texts = [path for path in source.files(".txt") if path.name.lower() not in NAME_FILES]
    texts = [path for path in texts if source.named(path.stem) or not source.is_split_list(path)]
    in_labels = {path for path in texts if "labels" in map(str.casefold, path.relative_to(source.root).parts)}
    with_rows = {path for path in texts if ROW_OF_NUMBERS.search(images.read_bytes(path).replace(b"\0", b""))}
    namesakes = {path for path in texts if source.named(path.stem)}
    if not in_labels and not with_rows & namesakes and not (namesakes and source.nearest(source.root, NAME_FILES)):
        return []
    label_folders = {path.parent for path in in_labels | namesakes}
    return sorted(in_labels | namesakes | {path for path in with_rows if path.parent in label_folders})


def is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def read(source: Source, paths: list[Path]) -> Iterator[Annotation]:
    """An empty file says that its image is good."""
    legend_for = cache(lambda folder: _legend(source, folder))
    for path in paths:
        image = source.image_for(path)
        size, legend = files.size_of(image), legend_for(path.parent)
        drawn, is_prediction = [], False
        for number, line in enumerate(files.read_lines(path), 1):
            if not line or line.startswith("#"):
                continue
            with files.reading(path, f"line {number}"):
                class_number, *values = shapes.numbers(line.split()).tolist()
                if legend.has_keypoints:
                    values = values[:4]
                if len(values) == 5 or (len(values) > 6 and len(values) % 2):  # A model's output ends in a confidence.
                    if not 0 <= values.pop() <= 1:
                        raise InputError("it has an odd number of coordinates")
                    is_prediction = True
                drawn.append(_shape(_name(class_number, legend), values, size))
        yield Annotation(image, shapes=drawn, file=path, reviewed=not is_prediction)


def _name(class_number: float, legend: Legend) -> str:
    if class_number < 0 or not class_number.is_integer():
        raise InputError("it must start with the number of a class")
    if not legend.file:
        return f"class {class_number:.0f}"
    if not legend.names.get(int(class_number)):
        raise InputError(f"class {class_number:.0f} has no name in {legend.file}, where the first name is class 0")
    return legend.names[int(class_number)]


def _shape(label: str, values: list[float], size: Size) -> Shape:
    if len(values) < 4:
        raise InputError("it needs a class, and then the four numbers of a box or the points of a polygon")
    if min(values) < -OVERHANG or max(values) > 1 + OVERHANG:
        raise InputError("its coordinates must be shares of the image, from 0 to 1")
    points = np.reshape(values, (-1, 2)) * size[::-1]
    if len(points) > 2:
        return shapes.polygon(label, [points], size)
    centre, extent = points
    return shapes.box(label, Rectangle(*(centre - extent / 2).tolist(), *extent.tolist()), size)


def _legend(source: Source, folder: Path) -> Legend:
    file = source.chosen or source.nearest(folder, NAME_FILES)
    if not file:  # Ultralytics lets the file have any name.
        others = [path for path in source.files(".yaml", ".yml") if re.search(r"(?m)^names *:", files.read_text(path))]
        if len(others) > 1:
            raise InputError(f"{others[0]} and {others[1]} both name classes: name the one to use")
        file = next(iter(others), None)
    if not file:
        return Legend(None, {})
    if not is_yaml(file):
        return Legend(file, files.read_names(file))
    try:
        document = yaml.load(files.read_text(file), yaml.BaseLoader)  # All text, so that a class can be called `no`.
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{file} is not valid YAML" + (f": see line {mark.line + 1}" if mark else "")) from error
    with files.reading(file):
        listed = document["names"]
        elsewhere = file.parent / document.get("path", "")
        if file == source.chosen and elsewhere.is_dir() and not elsewhere.samefile(file.parent):
            raise InputError(f"it describes the folder {elsewhere}: copy it there, and name the copy")
        numbered = dict(enumerate(listed)) if isinstance(listed, list) else listed
        return Legend(file, {int(number): name.strip() for number, name in numbered.items()}, "kpt_shape" in document)


def write(samples: Sequence[Sample], folder: Path) -> list[Path]:
    classes = sorted({defect for sample in samples for defect in sample.defects})
    copier, copies = Copier(reserved=("classes", "labels", "class_names", *names.SPLITS)), []
    for sample in samples:
        copy = copier.copy(sample.path, folder / "images" / (sample.split or ""))
        size = files.size_of(copy)
        lines = [
            " ".join([str(classes.index(shape.label)), *(f"{value:.7f}" for value in (points / size[::-1]).ravel())])
            for shape in shapes_to_write(sample, size)
            for points in _points(shape, size)
        ]
        label_file = folder / "labels" / (sample.split or "") / f"{copy.stem}.txt"
        label_file.parent.mkdir(parents=True, exist_ok=True)
        label_file.write_text("".join(f"{line}\n" for line in lines))
        copies.append(copy)
    splits = {split: f"images/{split}" for split in names.SPLITS if (folder / "images" / split).is_dir()}
    document = (splits or {"train": "images", "val": "images"}) | {"names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(document, allow_unicode=True, sort_keys=False), encoding="utf-8")
    return copies


def _points(shape: Shape, size: Size) -> list[np.ndarray]:
    """For each line to write, its pairs of numbers in pixels."""
    if not shape.box or shape.box.degrees:  # YOLO has no way to tell a turned box from a polygon.
        return list(shapes.trace(shape.draw(size)))
    x, y, width, height = shape.bounds
    return [np.array([[x + width / 2, y + height / 2], [width, height]])]


FORMAT = Format("yolo", "YOLO", find, read, write, opens=is_yaml)
