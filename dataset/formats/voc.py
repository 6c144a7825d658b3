"""Pascal VOC's XML files, as labelImg, CVAT and Roboflow write them, with the masks in SegmentationClass."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ...core.errors import InputError
from ...core.imaging import images
from .. import files, mask_labels, mask_matching, shapes
from ..samples import Sample
from ..shapes import Rectangle, Shape, Size
from ..source import Source
from ..writing import Copier, shapes_to_write
from . import Annotation, Format

GEOMETRY = ("bndbox", "robndbox", "polygon", "box", "xmin")
OPENING_TAG = re.compile(rb"<(\w+:)?annotation[\s>/]", re.IGNORECASE)


def find(source: Source) -> list[Path]:
    found = []
    for path in source.files(".xml"):
        content = images.read_bytes(path).replace(b"\0", b"")  # UTF-16 has a zero beside each letter.
        if OPENING_TAG.search(content) or (not content.strip() and source.named(path.stem)):
            found.append(path)
    return found


def read(source: Source, paths: list[Path]) -> Iterator[Annotation]:
    """A file with no object says that its image is good, unless the image's mask says otherwise."""
    class_masks = [path for path in mask_matching.find_masks(source) if mask_matching.is_voc_mask(path)]
    masked = mask_labels.read_classes(source, mask_matching.match(source, class_masks))
    for path in paths:
        document = _parse(path)
        with files.reading(path):
            image = source.image_for(path, _text(document, "filename"))
            size = files.size_of(image)
            files.check_size(size, _text(document, "size/height"), _text(document, "size/width"))
        drawn = []
        for number, element in enumerate(document.iter("object"), 1):
            with files.reading(path, f"object {number}"):
                drawn += _shapes(element, size)
        outlines = masked.pop(image, [])
        drawn = [shape for shape in drawn if not any(_is_outlined(shape, outline, size) for outline in outlines)]
        yield Annotation(image, shapes=[*outlines, *drawn], file=path)
    yield from (Annotation(image, shapes=outlines) for image, outlines in masked.items())


def _is_outlined(shape: Shape, outline: Shape, size: Size) -> bool:
    return shape.label == outline.label and bool((shape.draw(size) & outline.draw(size)).any())


def _parse(path: Path) -> Element:
    """The document, with its tags in lower case and without namespaces."""
    try:
        document = ElementTree.fromstring(images.read_bytes(path).lstrip(b" \t\r\n"))
    except ElementTree.ParseError as error:
        files.read_text(path)  # Says so, if the cause is the encoding.
        raise InputError(f"{path} is not valid XML: see line {error.position[0]}") from error
    except (ValueError, LookupError) as error:
        raise InputError(f"{path} declares an encoding that is not read: save it as UTF-8") from error
    for element in document.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if document.tag != "annotation":
        raise InputError(f"{path} is not a Pascal VOC file: it does not start with <annotation>")
    if document.find(".//object") is None and any(each.tag in GEOMETRY for each in document.iter()):
        raise InputError(f"{path} is not a Pascal VOC file: it has shapes that are in no <object>")
    return document


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _numbers(element: Element, *tags: str) -> list[float]:
    if missing := [tag for tag in tags if not _text(element, tag)]:
        raise InputError(f"it has no <{missing[0]}>")
    return shapes.numbers([_text(element, tag) for tag in tags]).tolist()


def _shapes(element: Element, size: Size) -> list[Shape]:
    if _text(element, "deleted") == "1":  # The LabelMe web tool keeps what was deleted.
        return []
    label = _text(element, "name")
    outline, turned, boxes = element.find("polygon"), element.find("robndbox"), element.findall("bndbox")
    if outline is not None:
        values = [child.text for child in outline.iter() if re.fullmatch(r"[xy]\d*", child.tag)]
        shape = shapes.polygon(label, [values], size)
        if not shape.is_empty or not boxes:
            return [shape]
    if turned is not None:  # roLabelImg's.
        centre_x, centre_y, width, height, radians = _numbers(turned, "cx", "cy", "w", "h", "angle")
        rectangle = Rectangle(centre_x - width / 2, centre_y - height / 2, width, height, math.degrees(radians))
        return [shapes.box(label, rectangle, size)]
    if not boxes:
        raise InputError("it has neither a <bndbox> nor a <polygon>")
    attributes = {_text(each, "name"): each for each in element.findall("attributes/attribute")}
    degrees = _numbers(attributes["rotation"], "value")[0] if "rotation" in attributes else 0  # CVAT's.
    return [shapes.box(label, _rectangle(box, degrees, size), size) for box in boxes]


def _rectangle(box: Element, degrees: float, size: Size) -> Rectangle:
    """VOC counts pixels from 1, and a box includes its last ones."""
    corners = shapes.points(_numbers(box, "xmin", "ymin", "xmax", "ymax"), size)
    start, end = corners.min(axis=0), corners.max(axis=0)
    if (start == end).all():  # A stray click.
        return Rectangle(0, 0, 0, 0)
    (left, top), (right, bottom) = start.tolist(), end.tolist()
    return Rectangle(left - 1, top - 1, right - left + 1, bottom - top + 1, degrees)


def write(samples: Sequence[Sample], folder: Path) -> list[Path]:
    copier = Copier()
    copies = [copier.copy(sample.path, folder / "JPEGImages") for sample in samples]
    (folder / "Annotations").mkdir()
    for sample, copy in zip(samples, copies, strict=True):
        size = files.size_of(copy)
        document = Element("annotation")
        _add(document, filename=copy.name)
        _add(SubElement(document, "size"), width=size[1], height=size[0], depth=3)
        for shape in shapes_to_write(sample, size):
            _add_objects(document, shape, size)
        ElementTree.indent(document)
        ElementTree.ElementTree(document).write(folder / "Annotations" / f"{copy.stem}.xml", encoding="utf-8")
    return copies


def _add(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)


def _add_object(document: Element, label: str, box: Rectangle) -> Element:
    if not label.isprintable():
        raise InputError(f"XML cannot hold the class name {label!r}: rename the class")
    element = SubElement(document, "object")
    _add(element, name=label, pose="Unspecified", truncated=0, difficult=0)
    is_one_pixel = box.width == box.height == 1  # Its corners must differ, or it would be read as a stray click.
    right, bottom = box.x + box.width + (0.25 if is_one_pixel else 0), box.y + box.height
    _add(SubElement(element, "bndbox"), xmin=box.x + 1, ymin=box.y + 1, xmax=right, ymax=bottom)
    return element


def _add_objects(document: Element, shape: Shape, size: Size) -> None:
    """An outline is written as Roboflow writes one: a <polygon> beside the box."""
    if shape.box:
        element = _add_object(document, shape.label, shape.box)
        if shape.box.degrees:
            _add(SubElement(SubElement(element, "attributes"), "attribute"), name="rotation", value=shape.box.degrees)
        return
    for ring in shapes.trace(shape.draw(size)):
        start, end = ring.min(axis=0), ring.max(axis=0)
        element = _add_object(document, shape.label, Rectangle(*start.tolist(), *(end - start).tolist()))
        outline = SubElement(element, "polygon")
        for number, (x, y) in enumerate(ring.tolist(), 1):
            _add(outline, **{f"x{number}": x, f"y{number}": y})


FORMAT = Format("voc", "Pascal VOC", find, read, write)
