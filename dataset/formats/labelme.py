"""LabelMe and X-AnyLabeling files: one JSON file for each image."""

import base64
import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from ...core.errors import InputError
from ...core.imaging import images, masks
from ...core.store.manifest import replace_file
from .. import files, names, shapes
from ..samples import Sample
from ..shapes import Rectangle, Shape, Size
from ..source import Source
from ..writing import Copier, copied, shapes_to_write
from . import Annotation, Format

STROKE = 5  # Pixels, for the shapes that have no area.
REVIEWED = "reviewed"  # A flag, which the editors show as a box to tick.
PREDICTED = "looktwice_shapes"  # A digest of the shapes as a model wrote them. The editors keep keys that they lack.


def find(source: Source) -> list[Path]:
    found = []
    for path in source.files(".json"):
        keys = files.json_keys(path)
        is_damaged = keys is None and bool(source.named(path.stem))
        if is_damaged or {"shapes", "imagePath"} & (keys or set()):
            found.append(path)
    return found


def read_all(source: Source, paths: list[Path]) -> Iterator[Annotation]:
    for path in paths:
        document = files.read_json(path)
        with files.reading(path):
            image = source.image_for(path, document.get("imagePath") or "")
            drawn = _shapes(path, document, files.size_of(image))
            tags = _tags(document, drawn)
            reviewed = _is_reviewed(document)
        yield Annotation(image, shapes=drawn, tags=tags, file=path, reviewed=reviewed)


def read_shapes(path: Path, size: Size) -> list[Shape]:
    """Every shape in a file, in the order of drawing, for an upright image of `size`."""
    return _shapes(path, files.read_json(path), size)


def read(path: Path, size: Size) -> dict[str, np.ndarray]:
    """A bool mask for each defect in a file."""
    drawn = shapes.without_holes(read_shapes(path, size), size)
    return shapes.draw_by_label((shape for shape in drawn if names.is_defect(shape.label)), size)


def _tags(document: Any, drawn: Sequence[Shape]) -> list[str]:
    """What the file's flags say of the whole image. Another flag may name a defect, or as well say "night shift"."""
    flags = {name: ticked for name, ticked in (document.get("flags") or {}).items() if name != REVIEWED}
    tags = [name for name, ticked in flags.items() if ticked and (names.is_bad(name) or not names.is_defect(name))]
    if any(names.is_defect(label) for label in [*tags, *(shape.label for shape in drawn)]):
        return tags
    advice = "so the image may be defective. Draw the defect, or a rectangle round the whole image. If it is good"
    for name, ticked in flags.items():
        if ticked and name not in tags:
            raise InputError(f"it has the flag {name!r} set, and no shapes, {advice}, clear that flag")
        if not ticked and not tags and names.is_good(name):
            raise InputError(f"it has the flag {name!r} clear, and no shapes, {advice}, set that flag")
    return tags


def _is_reviewed(document: Any) -> bool:
    """Whether a person wrote the file, changed its shapes, or ticked it. X-AnyLabeling's own tick is `checked`."""
    tick = (document.get("flags") or {}).get(REVIEWED)
    if tick or document.get("checked") is True:
        return True
    if PREDICTED in document:
        return document[PREDICTED] != _digest(document["shapes"])
    return tick is None


def _digest(entries: Any) -> str:
    """The same after an editor has saved the shapes again unchanged."""
    content = sorted((str(entry["label"]), np.floor(shapes.numbers(entry["points"])).tolist()) for entry in entries)
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _shapes(path: Path, document: Any, size: Size) -> list[Shape]:
    with files.reading(path):
        files.check_size(size, document.get("imageHeight"), document.get("imageWidth"))
        if not isinstance(document["shapes"], list):
            raise InputError("its shapes are not a list")
    drawn = []
    for number, entry in enumerate(document["shapes"], 1):
        with files.reading(path, f"shape {number}"):
            drawn.append(_shape(entry, size))
    return drawn


def _shape(entry: Any, size: Size) -> Shape:
    """Drawn as LabelMe's own exports draw it: a point stands for its whole pixel, and an outline is inside."""
    label = "" if entry["label"] is None else str(entry["label"])
    points = shapes.points(entry["points"], size)
    kind = entry.get("shape_type") or "polygon"
    if not len(points):
        return Shape(label)
    if kind == "rectangle":
        start, end = points.min(axis=0), points.max(axis=0)
        extent = np.where(end > start, np.floor(end) + 1 - np.floor(start), 0)
        return shapes.box(label, Rectangle(*np.floor(start).tolist(), *extent.tolist()), size)
    if kind in ("rotation", "oriented_rectangle") and len(points) == 4:
        return shapes.box(label, Rectangle.from_corners(points), size)

    canvas = Image.new("1", (size[1], size[0]))
    pen, pairs = ImageDraw.Draw(canvas), [(x, y) for x, y in points.tolist()]
    match kind:
        case "polygon" | "quadrilateral" | "rotation" | "oriented_rectangle" | "cuboid":
            if kind == "cuboid":
                pairs = [(x, y) for x, y in cv2.convexHull(points.astype(np.float32))[:, 0].tolist()]
            if shapes.has_area(points):
                pen.polygon(pairs, fill=1, outline=1)
        case "circle":
            if radius := math.dist(pairs[0], pairs[-1]):
                pen.circle(pairs[0], radius, fill=1)
        case "line" | "linestrip":
            pen.line(pairs, fill=1, width=STROKE, joint="curve")
        case "point" | "points":
            for pair in pairs:
                pen.circle(pair, STROKE / 2, fill=1)
        case "mask":
            patch = Image.fromarray(images.load(base64.b64decode(entry["mask"]))[..., 0] > 0)
            canvas.paste(1, (int(pairs[0][0]), int(pairs[0][1])), patch)
        case _:
            raise InputError(f"the shape type {kind!r} is not known")
    return Shape.from_mask(label, np.asarray(canvas.convert("L")) > 0)


def write(image: Path, copy: Path, found: Mapping[str, np.ndarray]) -> None:
    """Copy an image, and write beside it what a model found, as polygons for a person to correct."""
    entries = [entry for label, mask in found.items() for entry in _polygons(label, mask)]
    document = _document(copy, files.size_of(image), entries)
    document |= {"flags": {REVIEWED: False}, PREDICTED: _digest(entries)}
    with copied(image, copy):
        replace_file(copy.with_suffix(".json"), json.dumps(document))


def write_all(samples: Sequence[Sample], folder: Path) -> list[Path]:
    copier = Copier()
    copies = [copier.copy(sample.path, folder) for sample in samples]
    for sample, copy in zip(samples, copies, strict=True):
        size = files.size_of(copy)
        entries = [entry for shape in shapes_to_write(sample, size) for entry in _entries(shape, size)]
        copy.with_suffix(".json").write_text(json.dumps(_document(copy, size, entries)))
    return copies


def _document(image: Path, size: Size, entries: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "version": "5.0.0",
        "flags": {},
        "shapes": entries,
        "imagePath": image.name,
        "imageData": None,
        "imageHeight": size[0],
        "imageWidth": size[1],
    }


def _entry(label: str, kind: str, points: Any) -> dict[str, Any]:
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}}


def _entries(shape: Shape, size: Size) -> list[dict[str, Any]]:
    """Entries that read back as exactly this shape."""
    x, y, width, height = shape.bounds
    corners = [[x, y], [x + max(width - 1, 0.5), y + max(height - 1, 0.5)]]
    if shape.box and shape.box.degrees:
        return [_entry(shape.label, "oriented_rectangle", shape.box.corners().tolist())]
    if shape.box:
        return [_entry(shape.label, "rectangle", corners)]
    mask = shape.draw(size)
    polygons = list(_polygons(shape.label, mask))
    if np.array_equal(mask, masks.union(_shape(entry, size).draw(size) for entry in polygons)):
        return polygons
    patch = masks.encode(mask[y : y + height, x : x + width])  # It has holes, which a polygon cannot have.
    return [_entry(shape.label, "mask", corners) | {"mask": base64.b64encode(patch).decode()}]


def _polygons(label: str, mask: np.ndarray) -> Iterator[dict[str, Any]]:
    """A polygon round each region."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        ring = contour[:, 0].astype(float)
        if not shapes.has_area(ring):  # A dot or a straight hairline: give it an area within its last pixel.
            ring = np.concatenate([ring, ring[-1] + [[0.75, 0], [0.75, 0.75], [0, 0.75]]])
        yield _entry(label, "polygon", ring.tolist())


FORMAT = Format("labelme", "LabelMe", find, read_all, write_all)
