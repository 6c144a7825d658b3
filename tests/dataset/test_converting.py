"""What we write reads back the same."""

import errno
import json
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, PngImagePlugin

from looktwice.core.errors import InputError
from looktwice.dataset import formats, shapes
from looktwice.dataset.converting import convert
from looktwice.dataset.notes import Notes
from looktwice.dataset.reading import Dataset, read_dataset
from looktwice.dataset.samples import Sample
from looktwice.dataset.shapes import Rectangle, Shape

from .drawn import (
    SIZE,
    assert_same,
    coco,
    coco_folder,
    lay_out,
    own,
    picture,
    pictures,
    product,
    reading_of,
    voc_folder,
)

WRITABLE = [name for name, each in formats.available().items() if each.write]
LABELS = st.sampled_from(
    ["dent", "Riss ä", "凹痕", "a/b", "../up", "no", "1", "test", "masks", "50%", "x: <y>", "ok-ish"]
)
STEMS = st.sampled_from(["x", "X", "x.png", "x_mask", "classes", "train", "annotations", "ü 1"])


@st.composite
def outlines(draw):
    """Any pixels at all: holes, islands in holes, hairlines and single dots."""
    patch = draw(arrays(bool, (6, 6), fill=st.nothing()).filter(np.any)).repeat(draw(st.integers(1, 3)), axis=0)
    x, y = draw(st.sampled_from([0, 33, SIZE[1] - 6])), draw(st.sampled_from([0, SIZE[0] - len(patch)]))
    mask = np.zeros(SIZE, bool)
    mask[y : y + len(patch), x : x + 6] = patch
    return Shape.from_mask(draw(LABELS), mask)


@st.composite
def boxes(draw):
    x, y, width, height = (draw(st.integers(low, high)) for low, high in ((0, 159), (0, 99), (1, 50), (1, 50)))
    return shapes.box(draw(LABELS), Rectangle(x, y, width, height), SIZE)


IMAGES = st.tuples(
    STEMS,
    st.lists(outlines() | boxes(), max_size=3),
    st.lists(LABELS, max_size=1),
    st.sampled_from([None, "train", "test"]),
)


def by_pixels(samples):
    found = {}
    for sample in samples:
        pixels, marks = sample.load()
        drawn = {defect: mask.tobytes() for defect, mask in marks.items()}
        boxed = {(shape.label, shape.bounds) for shape in sample.shapes if shape.box}
        found[pixels.tobytes()] = set(sample.defects), drawn, sample.boxed, boxed, sample.split
    return found


@pytest.mark.parametrize("to", WRITABLE)
@settings(max_examples=40)
@given(st.lists(IMAGES, min_size=1, max_size=3))
def test_any_dataset_reads_back_the_same(tmp_path_factory, to, contents):
    root, samples = tmp_path_factory.mktemp("trip"), []
    for number, (stem, drawn, tags, split) in enumerate(contents):
        lay_out(root, {f"in/{number}/{stem}.png": picture(str(number))})
        samples.append(Sample.of(root / f"in/{number}/{stem}.png", drawn, tags, split))
    convert(Dataset(root / "in", formats.available()[to], samples, Notes(root)), root / "out", to)
    again = read_dataset(root / "out")
    assert again.format.name == to
    assert by_pixels(again.samples) == by_pixels(samples)


@pytest.mark.parametrize("to", WRITABLE)
def test_a_turned_box_stays_one(tmp_path, to):
    turned = coco(change=lambda mark: {"segmentation": [], "attributes": {"rotation": 25}})
    first = read_dataset(lay_out(tmp_path / "in", coco_folder(turned)))
    convert(first, tmp_path / "out", to)
    again = read_dataset(tmp_path / "out")
    assert_same(reading_of(again), reading_of(first), least_iou=0.99)
    assert again.summary()["boxed"] == ({} if to == "yolo" else {"dent": 2, "stain": 1})


def test_a_box_that_is_painted_over_becomes_an_outline(tmp_path):
    convert(read_dataset(lay_out(tmp_path / "in", voc_folder())), tmp_path / "out")
    with Image.open(path := tmp_path / "out/masks/stain/s0.png") as mask:
        painted, text = mask.copy(), mask.text
    painted.putpixel((110, 20), 0)
    kept = PngImagePlugin.PngInfo()
    for key, value in text.items():
        kept.add_text(key, value)
    painted.save(path, pnginfo=kept)
    assert read_dataset(tmp_path / "out").summary()["boxed"] == {"dent": 2}


def test_real_boxes_survive_our_layout(shared, tmp_path):
    def listed(file):
        document = json.loads(file.read_text())
        images, labels = ({each["id"]: each for each in document[key]} for key in ("images", "categories"))
        return sorted(
            (images[each["image_id"]]["file_name"], labels[each["category_id"]]["name"], each["bbox"])
            for each in document["annotations"]
        )

    boards = shared("products") / "boards" / "fit"
    convert(read_dataset(boards), tmp_path / "own")
    convert(read_dataset(tmp_path / "own"), tmp_path / "coco", "coco")
    assert listed(tmp_path / "coco" / "annotations.json") == listed(boards / "boxes.json")


def test_a_conversion_is_whole_or_not_there(tmp_path, monkeypatch):
    dataset = read_dataset(lay_out(tmp_path / "in", own()))
    for out, to, cause in (("in", "coco", "not empty"), ("in/out", "coco", "is inside"), ("out", "x", "one of coco")):
        with pytest.raises(InputError, match=cause):
            convert(dataset, tmp_path / out, to)

    def fill_the_disk(image, copy):
        copy.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        convert(dataset, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


NEW_FORMAT = """
import shutil

from . import Annotation, Format


def read(source, paths):
    return [Annotation(source.image_for(path), tags=path.read_text().split(), file=path) for path in paths]


def write(samples, folder):
    for sample in samples:
        shutil.copy(sample.path, folder)
        (folder / f"{sample.path.stem}.tags").write_text(" ".join(sample.defects))
    return [folder / sample.path.name for sample in samples]


FORMAT = Format("tags", "tag files", lambda source: source.files(".tags"), read, write)
"""


def test_a_new_format_is_one_file(tmp_path, monkeypatch, called, request):
    lay_out(tmp_path, {"formats/tags.py": NEW_FORMAT})
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path / "formats")])
    request.addfinalizer(lambda: sys.modules.pop(f"{formats.__name__}.tags"))
    called("convert", lay_out(tmp_path / "in", own()), "--out", tmp_path / "out", "--to", "tags")
    assert "(tag files)" in called("info", tmp_path / "out").out
    right = {stem: dict.fromkeys(marks) for stem, marks in product().items()}
    assert_same(reading_of(read_dataset(tmp_path / "out")), right)


def test_the_commands(tmp_path, called):
    source = lay_out(tmp_path / "in", voc_folder() | {"manifest.json": {"camera": 1}})
    said = called("convert", source, "--out", tmp_path / "out").err
    assert said.startswith(f"Read 5 images from {source} (Pascal VOC)\n")
    files = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.*")}
    assert files == set(own())
    summary = json.loads(called("info", tmp_path / "out", "--json").out)
    assert (summary["format"], summary["classes"]) == ("looktwice", {"good": 2, "dent": 2, "stain": 1})
    assert summary["boxed"] == {"dent": 2, "stain": 1}


def test_class_folders_are_converted_without_their_test_split(tmp_path, called):
    files = pictures("train/nut/", "ab") | pictures("val/gear\x1b/", "c") | pictures("test/nut/", "d")
    assert "gear\\x1b" in called("info", lay_out(tmp_path / "in", files)).out
    called("convert", tmp_path / "in", "--out", tmp_path / "out")
    assert json.loads(called("info", tmp_path / "out", "--json").out)["classes"] == {"gear\x1b": 1, "nut": 2}
