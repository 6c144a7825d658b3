"""Thirty datasets, most from other tools' bug reports: each drawn here, and then as the real data has it."""

import io
import json
import re

import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from looktwice.core.errors import InputError
from looktwice.core.imaging import folders, images
from looktwice.dataset.converting import convert, read_any
from looktwice.dataset.reading import ReadOptions

from .drawn import (
    BOXES,
    GOOD,
    SIZE,
    STEMS,
    Case,
    assert_same,
    coco,
    coco_folder,
    labelme,
    labelme_folder,
    lay_out,
    mask_of,
    own,
    picture,
    pictures,
    product,
    reading_of,
    refused,
    region,
    shape,
    voc_folder,
    without,
    yolo,
)

SPLITS = {"train": ["d0", "g0"], "valid": ["d1", "g1"], "test": ["s0"]}
CLASSES = {"dent": ["d0", "d1", "d2", "d3"], "plain": ["p0", "p1", "p2", "p3"]}
TURNED = cv2.fillConvexPoly(
    np.zeros(SIZE, np.uint8), np.round(cv2.boxPoints(((79.5, 49.5), (80, 29), 60)) * 16).astype(np.int32), 1, shift=4
)


def joined(parts):
    return {name: content for files in parts for name, content in files.items()}


def with_void(stem):
    return np.where(mask_of(stem), 1, cv2.dilate(mask_of(stem), np.ones((9, 9)))).astype(np.uint8)


def with_thumbnail(pixels):
    data = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(data) as pages:
        Image.fromarray(pixels).save(pages, "TIFF")
        pages.newFrame()
        Image.fromarray(pixels[::4, ::4]).save(pages, "TIFF", tiffinfo={254: 1})
        pages.newFrame()
    return data.getvalue()


def flagged(stem):
    return labelme(stem, shapes=[], flags={"dent": stem in BOXES})


def in_gbk(stem):
    return json.dumps(labelme(stem), ensure_ascii=False).replace("dent", "凹痕").encode("gbk")


CASES = {
    "classes_under_splits": Case(
        joined(
            pictures(f"train/{name}/", stems[:3]) | pictures(f"val/{name}/", stems[3:])
            for name, stems in CLASSES.items()
        ),
        CLASSES,
        says=r"train \d+, val \d",
    ),
    "coco_annotations_lost": refused(coco_folder(coco() | {"annotations": []}), r"result\.json .* not one annotation"),
    "coco_empty_annotation": Case(
        coco_folder(coco(more=[{"id": 9, "image_id": 1, "category_id": 2, "segmentation": [], "bbox": [0, 0, 0, 0]}])),
        says="no area on their image: 1 ",
    ),
    "coco_flat_polygon": Case(
        coco_folder(coco(change=lambda mark: {"segmentation": mark["segmentation"][0], "bbox": []}))
    ),
    "coco_no_geometry": refused(
        coco_folder(coco(change=lambda mark: {"segmentation": [], "bbox": []})),
        r"annotation 1 on d0\.png: it has neither an outline nor a box",
    ),
    "coco_rotated_box": Case(
        coco_folder(
            coco(change=lambda mark: {"segmentation": [], "bbox": [40, 35, 80, 30], "attributes": {"rotation": 60.0}})
        ),
        {stem: dict.fromkeys(marks, TURNED > 0) for stem, marks in product().items()},
        says="2 with boxes",
    ),
    "coco_text_image_id": Case(coco_folder(coco(change=lambda mark: {"image_id": str(mark["image_id"])}))),
    "coco_unfinished_task": Case(
        coco_folder(coco() | {"annotations": coco()["annotations"][::2]}),
        product() | {"d1": {}},
        says=r"Good because they have no annotation: \d \(images/d1\.png",
    ),
    "cvat_layout": Case(pictures("images/default/") | {"annotations/instances_default.json": coco()}),
    "label_studio_storage_paths": Case(coco_folder(coco(file_name=r"..\..\label-studio\media\upload\4\{}.png"))),
    "labelme_background_hole": Case(
        labelme_folder()
        | {"d0.json": labelme("d0", more=[shape("_background_", [[26, 30], [49, 47]], kind="rectangle")])},
        product() | {"d0": {"dent": (mask_of("d0") > 0) & ~region(26, 30, 24, 18) | region(20, 54, 37, 1)}},
    ),
    "labelme_flags_only": refused(labelme_folder(flagged), r"d0\.json: it has the flag 'dent' set, and no shapes"),
    "labelme_gbk": refused(labelme_folder(in_gbk), r"d0\.json is not UTF-8 text: save it as UTF-8"),
    "labelme_label_good": Case(
        labelme_folder() | {"g0.json": labelme("g0", more=[shape("good", [[9, 9], [99, 9], [99, 90]])])}
    ),
    "labelme_quadrilateral": Case(labelme_folder(lambda stem: labelme(stem, "quadrilateral"))),
    "labelme_separate_folder": Case(
        pictures("images/")
        | {f"labels/{stem}.json": labelme(stem, imagePath=rf"..\images\{stem}.png") for stem in STEMS}
    ),
    "labelme_size_as_text": Case(labelme_folder(lambda stem: labelme(stem, imageHeight="100", imageWidth="160"))),
    "mask_black_on_white_large": refused(
        own(lambda stem: ~region(30, 20, 70, 50) * np.uint8(255)), r"d0\.png: the mask is full, or inverted"
    ),
    "mask_in_several_files": Case(
        without(own(), "masks/dent/d0.png")
        | {"masks/dent/d0_mask.png": mask_of("d0"), "masks/dent/d0_mask_1.png": mask_of("s0")},
        product() | {"d0": {"dent": (mask_of("d0") | mask_of("s0")) > 0}},
    ),
    "mask_void_border": Case(own(with_void), says="void border: 3 "),
    "ok_ng_mask": Case(
        pictures("OK/", GOOD) | pictures("NG/", BOXES) | {f"MASK/{stem}.png": mask_of(stem) for stem in BOXES},
        product("NG"),
    ),
    "roboflow_layout": Case(
        joined(
            pictures(f"{split}/", stems) | {f"{split}/_annotations.coco.json": coco(stems)}
            for split, stems in SPLITS.items()
        ),
        says="the test split among them",
    ),
    "same_image_in_two_classes": refused(
        pictures("dent/", CLASSES["dent"]) | pictures("stain/", ["d0", "s0", "s1"]),
        r"dent.d0\.png and .*stain.d0\.png are the same picture",
    ),
    "same_stem_two_masks": Case(
        own() | {"images/dent/d0.bmp": picture("other"), "masks/dent/d0.bmp.png": mask_of("s0")},
        product() | {"d0": {"dent": mask_of("s0") > 0}, "d0.png": product()["d0"]},
    ),
    "unread_format_in_product": Case(own(ending=".ppm")),
    "visa_layout": Case(
        pictures("Data/Images/Normal/", GOOD)
        | pictures("Data/Images/Anomaly/", BOXES)
        | {
            f"Data/Masks/Anomaly/{stem}.png": mask_of(stem, level) for stem, level in zip(BOXES, (1, 4, 7), strict=True)
        },
        product("Anomaly"),
    ),
    "voc_xml": Case(voc_folder(), says="Pascal VOC"),
    "yolo_polygons": Case(
        {"data.yaml": "train: train/images\nval: valid/images\ntest: test/images\nnames: [dent, stain]\n"}
        | joined(
            pictures(f"{split}/images/", [stem]) | {f"{split}/labels/{stem}.txt": yolo(stem, polygon=True)}
            for split, stems in SPLITS.items()
            for stem in stems
        ),
        says="YOLO",
    ),
}
# These two are folders of queries: the files, and the pixels that each must give.
QUERIES = {
    "tiff_with_thumbnail": ({"d0.tif": with_thumbnail(picture("d0"))}, [picture("d0")]),
    "unread_format_among_queries": (
        {"d0.ppm": picture("d0"), "d1.pgm": picture("d1")[..., 0], "g0.png": picture("g0")},
        [picture("d0"), picture("d1")[..., :1], picture("g0")],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_drawn_dataset(tmp_path, name):
    CASES[name].check(lay_out(tmp_path, CASES[name].files))


@pytest.mark.parametrize("name", QUERIES)
def test_drawn_queries(tmp_path, name):
    files, right = QUERIES[name]
    for path, pixels in zip(folders.expand([lay_out(tmp_path, files)]), right, strict=True):
        assert np.array_equal(images.load(path), pixels)


def test_every_real_case_is_drawn_here(shared):
    assert {folder.name for folder in folders.subfolders(shared("labels"))} == {*CASES, *QUERIES}


@pytest.mark.parametrize("name", CASES)
def test_real_dataset(shared, tmp_path, name):
    case, given = CASES[name], shared("labels") / name / "given"
    if case.right is None:
        with pytest.raises(InputError, match=case.says):
            read_any(given, ReadOptions())
        return
    dataset = read_any(given, ReadOptions())
    assert re.search(case.says, "\n".join(dataset.describe()))
    right = reading_of(read_any(given.with_name("clean"), ReadOptions()))
    if name == "coco_unfinished_task":  # Nothing in the file tells that this image was skipped.
        right["d1"] = {}
    convert(dataset, tmp_path / "out")
    for each in (dataset, read_any(tmp_path / "out", ReadOptions())):
        found = reading_of(each)
        if name == "same_stem_two_masks":  # The clean copy calls d0.bmp d1.
            bmp, png = sorted((sample for sample in each.samples if sample.defects), key=lambda one: one.path.suffix)
            found = {key: marks for key, marks in found.items() if not marks}
            found |= {"d0": png.load()[1], "d1": bmp.load()[1]}
        assert_same(found, right, least_iou=0.85)


@pytest.mark.parametrize("name", QUERIES)
def test_real_queries(shared, name):
    given = shared("labels") / name / "given"
    assert [images.load(path).shape[:2] for path in folders.expand([given])] == [(128, 128)] * len([*given.iterdir()])
