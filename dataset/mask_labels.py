"""Masks that hold several classes: their levels, indices or colours, and the files that name those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ..core.errors import InputError
from ..core.imaging import images, masks
from . import files, names
from .formats import labelme
from .shapes import Shape, Size
from .source import Source
from .tables import read_table

Value = int | tuple[int, ...]  # A grey level or a palette index, or else a colour.
LEGENDS = ("labelmap.txt", "_classes.csv", "class_dict.csv", "mask_color_map.json", "mask_grayscale_map.json")
LEGENDS += ("class_names.txt", "classes.txt", "labels.txt")
VOID_LABEL = "void"
WHITE = 255


def find_legend(source: Source, mask: Path) -> Path | None:
    return source.nearest(mask.parent, LEGENDS)


def read_classes(source: Source, matched: Mapping[Path, Sequence[Path]]) -> dict[Path, list[Shape]]:
    """For each image, a shape for each class in its masks. An empty mask has none."""
    drawn: dict[Path, list[Shape]] = {image: [] for image in matched}
    nameless: list[tuple[Path, Value, Shape]] = []
    for image, paths in matched.items():
        size = files.size_of(image)
        for path in paths:
            if path.suffix.lower() == ".json":
                drawn[image] += labelme.read_shapes(path, size)
                continue
            legend_file = find_legend(source, path)
            legend = _read_legend(legend_file) if legend_file else {}
            with files.reading(path):
                for value, mask in _separate(path, size, legend).items():
                    label = VOID_LABEL if value is None else _name(value, legend, legend_file)
                    if label:
                        drawn[image].append(Shape.from_mask(label, mask))
                    elif value is not None:
                        nameless.append((image, value, Shape.from_mask("", mask)))
    values = {value for _, value, _ in nameless}
    has_void = any(shape.label == VOID_LABEL for each in drawn.values() for shape in each)
    is_binary = len(values) == 1 or values == {1, WHITE}
    for image, value, shape in nameless:
        if value == masks.VOID and has_void:
            label = VOID_LABEL
        else:
            label = names.UNNAMED if is_binary else f"class {_spelt(value)}"
        drawn[image].append(replace(shape, label=label))
    return drawn


def _spelt(value: Value) -> str:
    return str(value) if isinstance(value, int) else "-".join(map(str, value))


def _name(value: Value, legend: Mapping[Value, str], legend_file: Path | None) -> str | None:
    if not legend or value in legend:
        return legend.get(value)
    defects = {name for name in legend.values() if names.is_defect(name)}
    if len(defects) == 1:
        return defects.pop()
    if value == masks.VOID:
        return None  # Void, or else the white of a mask that has no classes.
    raise InputError(f"it has the value {_spelt(value)}, which {legend_file} does not name")


def _separate(path: Path, size: Size, legend: Mapping[Value, str]) -> dict[Value | None, np.ndarray]:
    """The pixels of each value other than the background. Those of a void border are under None."""
    data = images.read_bytes(path)
    marked = masks.decode(data)
    if marked.shape != size:
        masks.check(marked, size)
    by_value = _by_value(data, marked, prefer_colours=any(isinstance(value, tuple) for value in legend))
    if by_value and all(value in legend for value in by_value):  # The background may then have any colour.
        return {value: mask for value, mask in by_value.items() if not names.is_background(legend[value])}
    if not marked.any():
        return {}
    masks.check(marked, size)
    found: dict[Value | None, np.ndarray] = {}
    if masks.has_void([value for value in by_value if isinstance(value, int)]):
        found[None] = by_value.pop(masks.VOID)
    elif masks.VOID_COLOUR in by_value and len(by_value) > 2:
        found[None] = by_value.pop(masks.VOID_COLOUR)
    if not by_value:
        return {WHITE: marked}
    if _is_soft_edge(by_value):
        return {WHITE: masks.union(mask for value, mask in by_value.items() if np.max(value) > WHITE / 2)}
    background = max(by_value, key=lambda value: np.count_nonzero(by_value[value] & ~marked))
    return found | {value: mask for value, mask in by_value.items() if value != background}


def _by_value(data: bytes, marked: np.ndarray, prefer_colours: bool) -> dict[Value, np.ndarray]:
    """Nothing, if the values are too many or too noisy to be labels."""
    indices = None if prefer_colours else masks.palette_indices(data)
    pixels = images.load(data) if indices is None else indices[..., None]
    if pixels.shape[2] in (2, 4):
        pixels, opacity = pixels[..., :-1], pixels[..., -1]
        if opacity.min() < opacity.max():
            if not pixels[marked].any(axis=1).all():  # Black paint could not be told from the background.
                return {}
            pixels = pixels * marked[..., None]
    if pixels.shape[2] == 3 and not prefer_colours and not np.ptp(pixels, axis=2).any():
        pixels = pixels[..., :1]
    packed = pixels.astype(np.int64) @ (65536 ** np.arange(pixels.shape[2]))
    codes, first_pixels = np.unique(packed, return_index=True)
    if len(codes) > masks.MOST_LABELS or data.startswith(b"\xff\xd8"):
        return {}
    values = pixels.reshape(-1, pixels.shape[2])[first_pixels].tolist()
    return {
        tuple(value) if len(value) > 1 else value[0]: packed == code for value, code in zip(values, codes, strict=True)
    }


def _is_soft_edge(by_value: Mapping[Value, np.ndarray]) -> bool:
    """Whether it is white on black, with greys only along the edge."""
    if 0 not in by_value or WHITE not in by_value:
        return False
    near_white = cv2.dilate(by_value[WHITE].view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    return bool((near_white | by_value[0]).all())


def _read_legend(file: Path) -> dict[Value, str]:
    with files.reading(file):
        if file.suffix == ".json":  # X-AnyLabeling's.
            colours = files.read_json(file)["colors"]
            return {tuple(value) if isinstance(value, list) else value: name for name, value in colours.items()}
        lines = files.read_lines(file)
        if file.suffix == ".csv":
            if rows := read_table(lines, ["pixel_value", "class"]):  # Roboflow's.
                return {int(row["pixel_value"]): row["class"] for row in rows.values()}
            if rows := read_table(lines, ["name", "r", "g", "b"]):
                return {tuple(int(row[channel]) for channel in "rgb"): row["name"] for row in rows.values()}
            raise InputError("it needs the columns Pixel Value and Class, or else name, r, g and b")
        if file.name == "labelmap.txt":  # CVAT's, with lines of name:r,g,b:parts:actions.
            rows = [line.rsplit(":", 3) for line in lines if line and not line.startswith("#")]
            by_index: dict[Value, str] = {index: row[0] for index, row in enumerate(rows)}
            return by_index | {tuple(map(int, row[1].split(","))): row[0] for row in rows if row[1]}
        listed = [name for name in files.read_names(file).values() if name != "__ignore__"]  # LabelMe numbers it -1.
        return dict(enumerate(listed, start=1 if listed and names.is_defect(listed[0]) else 0))
