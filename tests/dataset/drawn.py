"""One small product, and its labels in the words of each tool. A dataset is a dict from file name to content."""

import json
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from looktwice.core.errors import InputError
from looktwice.core.imaging import masks
from looktwice.dataset.converting import read_any
from looktwice.dataset.reading import ReadOptions

HEIGHT, WIDTH = SIZE = 100, 160
BOXES = {"d0": ("dent", 20, 24, 36, 30), "d1": ("dent", 70, 52, 32, 34), "s0": ("stain", 104, 16, 34, 32)}
GOOD = ["g0", "g1"]
STEMS = [*BOXES, *GOOD]
PYTHONS_OWN = re.compile(r"Error\b|Exception|NoneType|object of|codec|literal|unpack|Errno|<class|indices must")


def picture(seed):
    return np.random.default_rng(zlib.crc32(seed.encode())).integers(60, 200, (*SIZE, 3), np.uint8)


def region(x, y, width, height):
    mask = np.zeros(SIZE, bool)
    mask[y : y + height, x : x + width] = True
    return mask


def mask_of(stem, level=255):
    return (region(*BOXES[stem][1:]) if stem in BOXES else np.zeros(SIZE, bool)) * np.uint8(level)


def corners(stem):
    _, x, y, width, height = BOXES[stem]
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]


def pictures(folder="", stems=STEMS, ending=".png"):
    return {f"{folder}{stem}{ending}": picture(stem) for stem in stems}


def product(name=None):
    """The right reading: each image's defects and their masks. `name` replaces the name of every defect."""
    marked = {stem: {name or box[0]: region(*box[1:])} for stem, box in BOXES.items()}
    return marked | {stem: {} for stem in GOOD}


def own(mask=mask_of, ending=".png"):
    files = pictures("images/good/", GOOD)
    for stem, (defect, *_) in BOXES.items():
        files |= pictures(f"images/{defect}/", [stem], ending) | {f"masks/{defect}/{stem}.png": mask(stem)}
    return files


def coco(stems=STEMS, file_name="{}.png", change=lambda mark: {}, more=()):
    marks = [
        {
            "id": number,
            "image_id": number,
            "category_id": 1 + (BOXES[stem][0] == "stain"),
            "bbox": BOXES[stem][1:],
            "segmentation": [np.ravel(corners(stem)).tolist()],
        }
        for number, stem in enumerate(stems, 1)
        if stem in BOXES
    ]
    return {
        "images": [
            {"id": number, "file_name": file_name.format(stem), "width": WIDTH, "height": HEIGHT}
            for number, stem in enumerate(stems, 1)
        ],
        "categories": [{"id": 1, "name": "dent"}, {"id": 2, "name": "stain"}],
        "annotations": [*(mark | change(mark) for mark in marks), *more],
    }


def coco_folder(document):
    return pictures("images/") | {"result.json": document}


def shape(label, points, kind="polygon"):
    return {"label": label, "points": points, "shape_type": kind}


def labelme(stem, kind="polygon", more=(), **changes):
    drawn = [shape(BOXES[stem][0], corners(stem), kind)] if stem in BOXES else []
    return {"shapes": [*drawn, *more], "imagePath": f"{stem}.png", "imageHeight": HEIGHT, "imageWidth": WIDTH} | changes


def labelme_folder(document=labelme):
    return pictures() | {f"{stem}.json": document(stem) for stem in STEMS}


def yolo(stem, polygon=False):
    if stem not in BOXES:
        return ""
    defect, x, y, width, height = BOXES[stem]
    points = corners(stem) if polygon else [[x + width / 2, y + height / 2], [width, height]]
    return " ".join(map(str, [int(defect == "stain"), *(np.array(points) / (WIDTH, HEIGHT)).ravel()])) + "\n"


def yolo_folder(text=yolo):
    labels = {f"labels/{stem}.txt": text(stem) for stem in STEMS}
    return pictures("images/") | labels | {"data.yaml": "names:\n  0: dent\n  1: stain\n"}


def voc(stem, file_name=None, inside=None):
    if stem in BOXES and inside is None:
        defect, x, y, width, height = BOXES[stem]
        box = f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax>"
        inside = f"<object><name>{defect}</name><bndbox>{box}</bndbox></object>"
    return f"<annotation><filename>{file_name or stem + '.png'}</filename>{inside or ''}</annotation>"


def voc_folder(text=voc):
    return pictures("JPEGImages/") | {f"Annotations/{stem}.xml": text(stem) for stem in STEMS}


def without(files, *names):
    assert set(names) <= set(files)
    return {name: content for name, content in files.items() if name not in names}


def lay_out(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            content = Image.fromarray(content)
        if isinstance(content, Image.Image):
            content.save(path)
        else:
            content = json.dumps(content) if isinstance(content, dict | list) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def reading_of(dataset):
    """As `product` gives it. An image-level label has None for a mask. For a classifier, the stems of each class."""
    if not hasattr(dataset, "samples"):
        return {name: sorted(path.stem for path in paths) for name, paths in dataset.classes.items()}
    found = {}
    for sample in dataset.samples:
        key = sample.path.name if sample.path.stem in found else sample.path.stem
        assert key not in found
        found[key] = dict.fromkeys(sample.defects) | sample.load()[1]
    return found


def assert_same(found, right, least_iou=0.9):
    assert {key: sorted(each) for key, each in found.items()} == {key: sorted(each) for key, each in right.items()}
    for key, marks in right.items():
        for defect, mask in marks.items() if isinstance(marks, dict) else ():
            assert (found[key][defect] is None) == (mask is None)
            assert mask is None or masks.iou(found[key][defect], mask) >= least_iou


@dataclass
class Case:
    """`right` is the reading, or None for a refusal. `says` must be found in the description or the refusal."""

    files: dict
    right: dict | None = field(default_factory=product)
    says: str = ""
    options: ReadOptions = field(default_factory=ReadOptions)
    source: str = ""

    def check(self, root: Path):
        if self.right is None:
            with pytest.raises(InputError, match=self.says) as refusal:
                read_any(root / self.source, self.options)
            assert not PYTHONS_OWN.search(str(refusal.value).replace(str(root), ""))
        else:
            dataset = read_any(root / self.source, self.options)
            assert_same(reading_of(dataset), self.right)
            assert re.search(self.says, "\n".join(dataset.describe()))


def refused(files, says, **more):
    return Case(files, None, says, **more)
