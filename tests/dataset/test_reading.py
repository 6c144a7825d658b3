"""More of what the tools write, and the ways in which a label gets lost."""

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from looktwice.dataset.reading import ReadOptions, read_product

from .drawn import (
    BOXES,
    GOOD,
    SIZE,
    STEMS,
    Case,
    coco,
    coco_folder,
    corners,
    labelme,
    labelme_folder,
    lay_out,
    mask_of,
    own,
    picture,
    pictures,
    product,
    refused,
    region,
    shape,
    voc,
    voc_folder,
    without,
    yolo,
    yolo_folder,
)

INDEX = {"d0": 1, "d1": 1, "s0": 2, "g0": 0, "g1": 0}
COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 0)]
BOTH = product()["d0"] | product()["s0"]
SORTED = {stem: {"defect": None} for stem in BOXES} | {stem: {} for stem in GOOD}
NUMBERED = {stem: {f"class {INDEX[stem]}": mask for mask in marks.values()} for stem, marks in product().items()}


def run_lengths(mark):
    coded = rle.encode(np.asfortranarray(region(*mark["bbox"]), np.uint8))
    return {"segmentation": coded | {"counts": coded["counts"].decode()}, "bbox": []}


def indices(stem):
    return mask_of(stem, INDEX[stem])


def palette(levels, colours=COLOURS):
    image = Image.fromarray(levels).convert("P")
    image.putpalette([*np.ravel(colours).tolist(), *[0] * 3 * (255 - len(colours)), 224, 224, 192])
    return image


def flat(mask=mask_of, images="images/", masks="masks/{}.png"):
    return pictures(images) | {masks.format(stem): mask(stem) for stem in STEMS}


def voided(stem):
    return np.where(mask_of(stem), indices(stem), cv2.dilate(mask_of(stem), np.ones((7, 7)))).astype(np.uint8)


def mark(**changes):
    return {"id": 9, "image_id": 4, "category_id": 1, "bbox": [5, 5, 9, 9]} | changes


def listing(key, *entries):
    return coco_folder(coco() | {key: [*coco()[key], *entries]})


def lost(*stems):
    return without(product(), *stems)


CVAT_LEGEND = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndent:128,0,0::\nstain:0,128,0::\n"
CASES = {
    # Folders.
    "own": Case(own(), says=r"Read 5 images .*\n  good +2\n  dent +2\n  stain +1$"),
    "own, inside an unpacked archive": Case({f"export/plates/{name}": each for name, each in own().items()}),
    "own, with other things beside it": Case(own() | pictures("drawings/", ["plan"]), says="outside the dataset"),
    "own, with a LabelMe file as a mask": Case(
        without(own(), "masks/dent/d0.png") | {"masks/dent/d0.json": labelme("d0")}
    ),
    "own, with an editor's file beside a mask": Case(own() | {"masks/dent/d0.xcf": b"gimp xcf \0\0\1"}),
    "own, a mask missing": Case(
        without(own(), "masks/dent/d1.png"), product() | {"d1": {"dent": None}}, r"no mask, .*: 1 \(images/dent/d1"
    ),
    "own, a mask misnamed": refused(own() | {"masks/dent/dl.png": mask_of("d1")}, r"dl\.png is the mask of no image"),
    "own, a mask under another defect": refused(own() | {"masks/stain/d0.png": mask_of("d0")}, "mask of no image"),
    "own, a void border in colour": Case(own(lambda stem: palette(voided(stem)).convert("RGB"))),
    "own, a large defect in black": refused(own(lambda stem: ~region(10, 10, 140, 80) * np.uint8(255)), "inverted"),
    "own, a large defect in white": Case(
        own(lambda stem: region(0, 0, 130, 100) * np.uint8(255)),
        {stem: dict.fromkeys(marks, region(0, 0, 130, 100)) for stem, marks in product().items()},
    ),
    "own, an empty mask": refused(own() | {"masks/dent/d0.png": mask_of("g0")}, r"d0\.png: the mask is empty"),
    "own, a mask of another size": refused(own() | {"masks/dent/d0.png": mask_of("d0")[:90]}, "is 160 x 90 but"),
    "own, empty masks for good images": Case(own() | {"masks/good/g0.png": mask_of("g0")}),
    "own, a good image with a defect's mask": refused(own() | {"masks/good/g0.png": mask_of("d0")}, "filed as good"),
    "own, a loose image": refused(own() | pictures("images/", ["loose"]), r"loose\.png must be in a folder"),
    "own, one mask for two images": refused(own() | {"images/dent/d0.bmp": picture("x")}, "could be the mask of"),
    "own, an image that cannot be read": refused(own() | {"images/dent/x.heic": b"\0\0\0\x18ftypheic"}, r"x\.heic"),
    "own, one picture under two defects": Case(
        own() | {"images/stain/copy.bmp": picture("d0"), "masks/stain/copy.png": mask_of("s0")},
        product() | {"d0": BOTH},
        says="read as one image",
    ),
    "own, one picture as good and defective": refused(
        own() | {"images/good/copy.png": picture("d0")}, r"copy\.png is good, and the same picture, .*d0\.png"
    ),
    "own, a defect called unknown": Case(
        {name.replace("stain", "unknown"): each for name, each in own().items()},
        product() | {"s0": product("defect")["s0"]},
        says="'unknown' as 'defect'",
    ),
    "MVTec": Case(
        pictures("train/good/", ["g0"])
        | pictures("test/good/", ["g1"])
        | {f"test/{box[0]}/{stem}.png": picture(stem) for stem, box in BOXES.items()}
        | {f"ground_truth/{box[0]}/{stem}_mask.png": mask_of(stem) for stem, box in BOXES.items()},
        says="(?s)MVTec AD.*train 1, test 4",
    ),
    "MVTec LOCO": Case(
        pictures("validation/good/", GOOD)
        | {f"test/{box[0]}/{stem}.png": picture(stem) for stem, box in BOXES.items()}
        | {f"ground_truth/{box[0]}/{stem}/000.png": mask_of(stem) for stem, box in BOXES.items()}
    ),
    "several products": refused(
        {f"{name}/{file}": each for name in ("nut", "screw") for file, each in own().items()}, "name one of nut, screw"
    ),
    "OK and NG": Case(pictures("OK/", GOOD) | pictures("NG/", BOXES), SORTED, says="3 with nothing drawn"),
    "normal and abnormal": Case(pictures("normal_test/", GOOD) | pictures("abnormal/", BOXES), SORTED),
    "ok and not ok": Case(pictures("train/ok/", GOOD) | pictures("train/not ok/", BOXES), SORTED),
    "OK and NG, by day": Case(pictures("2025-03-01/OK/", GOOD) | pictures("2025-03-02/NG/", BOXES), SORTED),
    "OK and NG, with days inside": Case(pictures("OK/03-01/", GOOD) | pictures("NG/03-01/", BOXES), SORTED),
    "OK and NG, with defects inside": Case(
        pictures("OK/", GOOD) | pictures("NG/dent/", ["d0", "d1"]) | pictures("NG/", ["s0"]),
        SORTED | {"d0": {"dent": None}, "d1": {"dent": None}},
    ),
    "OK and NG, with the same names in both": Case(
        pictures("NG/", ["d0"]) | {"OK/d0.png": picture("g0"), "MASK/d0.png": mask_of("d0")},
        {"d0": product("NG")["d0"], "d0.png": {}},
    ),
    "NG inside OK": refused(pictures("OK/", GOOD) | pictures("OK/NG/", BOXES), "for good parts and in one for"),
    "a folder that is not sorted yet": refused(pictures("OK/", GOOD) | pictures("unsorted/", BOXES), "unsorted has no"),
    "a folder that may be good": refused(pictures("ok_front/", GOOD) | pictures("NG/", BOXES), "ok_front has no"),
    "good images alone": Case(pictures("good/", GOOD), lost(*BOXES), source="good"),
    "labels of a format that is not read": refused(
        pictures("images/default/") | {"annotations.xml": "<annotations><image/></annotations>"}, "neither marked nor"
    ),
    "an archive": refused({"export.zip": b"PK\3\4\xff"}, "name the dataset's folder", source="export.zip"),
    "masks alone": refused({"masks/dent/d0.png": mask_of("d0")}, "the mask of no image"),
    "images alone": refused(pictures("images/"), "neither marked nor"),
    # Flat masks.
    "flat": Case(flat(), product("defect"), says="Good because they have no annotation: 2"),
    "flat, with 0 and 1 beside 0 and 255": Case(flat() | {"masks/d0.png": mask_of("d0", 1)}, product("defect")),
    "flat, with soft edges": Case(flat(lambda stem: cv2.blur(mask_of(stem), (3, 3))), product("defect")),
    "flat, as JPEG": Case(flat(masks="masks/{}.jpg"), product("defect")),
    "flat, as opacity": Case(
        flat(lambda stem: np.dstack([np.full_like(picture(stem), 255), mask_of(stem)])), product("defect")
    ),
    "flat, by split": Case(flat(images="train_images/", masks="train_masks/{}.png"), product("defect"), "train 5"),
    "flat, side by side": Case(flat(images="", masks="{}_GT.png"), product("defect")),
    "flat, with indices": Case(flat(indices), NUMBERED),
    "flat, with a black palette": Case(flat(lambda stem: palette(indices(stem), [(0, 0, 0)] * 3)), NUMBERED),
    "flat, with a void border": Case(flat(lambda stem: palette(voided(stem))), NUMBERED, says="void regions"),
    "flat, with a void border in colour": Case(
        flat(lambda stem: palette(voided(stem))) | {"labelmap.txt": CVAT_LEGEND}, says="void regions"
    ),
    "flat, with names from 1": Case(flat(indices) | {"classes.txt": "dent\nstain\n"}),
    "flat, with names from 0": Case(flat(indices) | {"class_names.txt": "_background_\ndent\nstain"}),
    "flat, with two classes in one mask": Case(
        flat(indices) | {"masks/d0.png": indices("d0") + indices("s0"), "classes.txt": "dent\nstain\n"},
        product() | {"d0": BOTH},
    ),
    "flat, with a value that has no name": refused(
        flat(indices) | {"masks/d0.png": mask_of("d0", 3), "classes.txt": "dent\nstain\n"}, "the value 3, which"
    ),
    "flat, from Roboflow": Case(
        flat(indices, "train/", "train/{}_mask.png")
        | {"train/_classes.csv": "Pixel Value, Class\n0, background\n1, dent\n2, stain"}
    ),
    "flat, from CVAT": Case(
        flat(lambda stem: np.uint8(COLOURS)[indices(stem)], "JPEGImages/", "SegmentationClass/{}.png")
        | {"labelmap.txt": CVAT_LEGEND, "SegmentationObject/d0.png": mask_of("d0")}
    ),
    "flat, from CVAT, on white": Case(
        flat(lambda stem: np.uint8([(255, 255, 255), *COLOURS[1:]])[indices(stem)], masks="SegmentationClass/{}.png")
        | {"labelmap.txt": CVAT_LEGEND.replace(":0,0,0", ":255,255,255")}
    ),
    "flat, a mask missing": refused(without(flat(), "masks/d0.png"), r"d0\.png: neither marked nor"),
    "flat, an image missing": refused(without(flat(), "images/d0.png"), "the mask of no image"),
    "flat, inverted": refused(flat(lambda stem: ~mask_of(stem)), "inverted"),
    # COCO.
    "COCO, boxes": Case(coco_folder(coco(change=lambda mark: {"segmentation": []})), says="2 with boxes"),
    "COCO, run lengths": Case(coco_folder(coco(change=run_lengths))),
    "COCO, run lengths cut short": refused(
        coco_folder(coco(change=lambda mark: {"segmentation": {"size": SIZE, "counts": [5, 9]}})), "do not add up"
    ),
    "COCO, pairs of coordinates": Case(
        coco_folder(coco(change=lambda mark: {"segmentation": corners(STEMS[mark["id"] - 1]), "bbox": None}))
    ),
    "COCO, a polygon of two points": Case(coco_folder(coco(change=lambda mark: {"segmentation": [[1, 2, 3, 4]]}))),
    "COCO, numbers as text": Case(
        coco_folder(coco(change=lambda mark: {"segmentation": None, "bbox": [*map(str, mark["bbox"])]}))
    ),
    "COCO, shares for pixels": refused(listing("annotations", mark(bbox=[0.1, 0.2, 0.3, 0.3])), "must be pixels"),
    "COCO, a box off the image": Case(
        listing("annotations", mark(bbox=[300, 5, 9, 9])), lost("g0"), r"only labels have no area.*: 1 \(images/g0"
    ),
    "COCO, a box round everything": Case(
        listing("annotations", mark(bbox=[0, 0, 160, 100])), product() | {"g0": {"dent": None}}
    ),
    "COCO, an image id that matches nothing": refused(listing("annotations", mark(image_id=77)), "image_id 77"),
    "COCO, a category id that matches nothing": refused(listing("annotations", mark(category_id=0)), "category_id 0"),
    "COCO, an id for two images": refused(listing("images", {"id": "1", "file_name": "x.png"}), "both have the id 1"),
    "COCO, an id for two categories": refused(listing("categories", {"id": 1, "name": "pit"}), "dent and pit both"),
    "COCO, an image under two ids": Case(listing("images", {"id": 8, "file_name": "d0.png"})),
    "COCO, two images found as one": refused(listing("images", {"id": 8, "file_name": "b/d0.png"}), "both found as"),
    "COCO, a name that fits two images": refused(
        without(coco_folder(coco()), "images/d0.png") | pictures("a/", ["d0"]) | pictures("b/", ["d0"]),
        "could be any of",
    ),
    "COCO, an image missing": refused(without(coco_folder(coco()), "images/d0.png"), r"image d0\.png is not in"),
    "COCO, an image not listed": Case(coco_folder(coco(STEMS[1:])), lost("d0"), "no COCO file lists them: 1"),
    "COCO, another size": refused(
        coco_folder(coco()) | {"images/d0.png": picture("d0").transpose(1, 0, 2)}, "drawn on 160 x 100"
    ),
    "COCO, cut short": refused(coco_folder('{"images": [{"id": 1,'), r"result\.json is not valid JSON: see line 1"),
    "COCO, annotations twice": refused(coco_folder('{"annotations": [1], "annotations": []}'), "'annotations' twice"),
    "COCO, a model's results": refused(coco_folder([mark()]), "not a COCO file", source="result.json"),
    "COCO, Label Studio's local files": Case(coco_folder(coco(file_name="/data/local-files/?d=line%201%5C{}.png"))),
    "COCO, the same names in two splits": Case(
        {"images/train/x.png": picture("d0"), "annotations/instances_train.json": coco(["d0"], "x.png")}
        | {"images/val/x.png": picture("g0"), "annotations/instances_val.json": coco(["g0"], "x.png")}
        | {"annotations/captions_val.json": {"images": [], "annotations": []}},
        {"x": product()["d0"], "x.png": {}},
        says="train 1, val 1",
    ),
    "COCO, one file of CVAT's": Case(
        pictures("images/day/") | {"annotations/instances_day.json": coco()}, source="annotations/instances_day.json"
    ),
    "COCO, two files for the same images": refused(coco_folder(coco()) | {"old.json": coco()}, "name the one to use"),
    "COCO, one split chosen": Case(
        pictures("images/") | {"train.json": coco(["d0", "g0"]), "test.json": coco(["d1", "s0", "g1"])},
        lost("d1", "s0", "g1"),
        options=ReadOptions(splits=["training"]),
    ),
    "COCO, a split that is not there": refused(
        coco_folder(coco()), "no split called val", options=ReadOptions(["val"])
    ),
    # LabelMe.
    "LabelMe, rectangles of four points": Case(labelme_folder(lambda stem: labelme(stem, "rectangle")), says="boxes"),
    "LabelMe, turned boxes": Case(labelme_folder(lambda stem: labelme(stem, "rotation")), says="boxes"),
    "LabelMe, renamed files": Case(labelme_folder(lambda stem: labelme(stem, imagePath="g0.png"))),
    "LabelMe, files named otherwise": Case(pictures("a/") | {f"b/{stem}-v2.json": labelme(stem) for stem in STEMS}),
    "LabelMe, two spellings": Case(
        labelme_folder() | {"d1.json": labelme("d1", shapes=[shape("Dent ", corners("d1"))])}, says="'Dent ' as 'dent'"
    ),
    "LabelMe, a stray click": Case(
        labelme_folder() | {"d0.json": labelme("d0", more=[shape("stain", [[5, 5]] * 3)])}, says="no area"
    ),
    "LabelMe, only an ignored region": Case(
        labelme_folder() | {"g0.json": labelme("g0", more=[shape("__ignore__", corners("d0"))])}, lost("g0"), "ignore"
    ),
    "LabelMe, a background drawn last": Case(
        labelme_folder(lambda stem: labelme(stem, more=[shape("background", [[0, 0], [159, 99]], "rectangle")]))
    ),
    "LabelMe, flags of OK and NG": Case(
        labelme_folder(lambda stem: labelme(stem, shapes=[], flags={"OK": stem in GOOD, "NG": stem in BOXES})), SORTED
    ),
    "LabelMe, a flag of good beside another": refused(
        labelme_folder() | {"g0.json": labelme("g0", flags={"good": True, "dent": True})}, "flag 'dent' set"
    ),
    "LabelMe, a flag of OK left clear": refused(
        labelme_folder() | {"g0.json": labelme("g0", flags={"OK": False})}, "flag 'OK' clear"
    ),
    "LabelMe, nothing drawn in a defect's folder": Case(
        pictures("good/", GOOD)
        | pictures("dent/", ["d0", "d1"])
        | {"dent/d0.json": labelme("d0"), "dent/d1.json": labelme("g0")},
        lost("s0") | {"d1": {"dent": None}},
    ),
    "LabelMe, in OK and NG": Case(
        pictures("OK/", GOOD) | pictures("NG/", BOXES) | {"NG/d0.json": labelme("d0"), "NG/d1.json": labelme("g0")},
        SORTED | {"d0": product()["d0"]},
    ),
    "LabelMe, a file missing": refused(without(labelme_folder(), "d0.json"), r"d0\.png: neither marked nor"),
    "LabelMe, an image missing": refused(without(labelme_folder(), "d0.png"), r"d0\.json: its image d0\.png is not"),
    "LabelMe, two files for an image": refused(labelme_folder() | {"d0 (2).json": labelme("d0")}, "both label"),
    "LabelMe, an empty file": refused(labelme_folder() | {"d0.json": ""}, r"d0\.json is not valid JSON"),
    "LabelMe, null for shapes": refused(labelme_folder() | {"d0.json": labelme("d0", shapes=None)}, "not a list"),
    "LabelMe, a shape with no label": refused(
        labelme_folder() | {"d0.json": labelme("d0", more=[{"points": []}])}, "shape 2: it has no 'label'"
    ),
    # YOLO.
    "YOLO, boxes": Case(yolo_folder(), says="2 with boxes"),
    "YOLO, by its data.yaml": Case(yolo_folder(), source="data.yaml"),
    "YOLO, by the data.yaml of another folder": refused(
        yolo_folder() | {"other.yaml": "path: images\nnames: [a, b]"}, "describes the folder", source="other.yaml"
    ),
    "YOLO, one split's folder": Case(
        {("" if "yaml" in name else "train/") + name: each for name, each in yolo_folder().items()}, source="train"
    ),
    "YOLO, from labelImg": Case(
        pictures() | {f"{stem}.txt": yolo(stem) for stem in STEMS} | {"classes.txt": "dent\r\nstain\r\n"}
    ),
    "YOLO, from CVAT": Case(
        pictures("obj_train_data/")
        | {f"obj_train_data/{stem}.txt": yolo(stem) for stem in STEMS}
        | {"obj.names": "dent\nstain\n", "train.txt": "data/obj_train_data/d0.png\n"},
        says="train 5",
    ),
    "YOLO, with no names": Case(
        without(yolo_folder(), "data.yaml"),
        {stem: {f"class {INDEX[stem] - 1}": mask for mask in marks.values()} for stem, marks in product().items()},
    ),
    "YOLO, names that YAML would take for other things": Case(
        yolo_folder() | {"data.yaml": "names: [no, 010]"}, product("no") | {"s0": product("010")["s0"]}
    ),
    "YOLO, keypoints": Case(
        yolo_folder(lambda stem: yolo(stem).replace("\n", " 0.1 0.1 2 0.9 0.9 2"))
        | {"data.yaml": "kpt_shape: [2, 3]\nnames: [dent, stain]"}
    ),
    "YOLO, a model's predictions": Case(
        yolo_folder() | {"labels/d0.txt": yolo("d0").replace("\n", " 0.93")}, lost("d0"), "a model labelled them"
    ),
    "YOLO, a class with no name": refused(yolo_folder() | {"data.yaml": "names: [dent]"}, "class 1 has no name"),
    "YOLO, pixels for shares": refused(yolo_folder() | {"labels/d0.txt": "0 38 39 36 30"}, "line 1: .* from 0 to 1"),
    "YOLO, decimal commas": refused(yolo_folder(lambda stem: yolo(stem).replace(".", ",")), "a point for decimals"),
    "YOLO, UTF-16": refused(yolo_folder(lambda stem: yolo(stem).encode("utf-16")), "not UTF-8"),
    "YOLO, an image missing": refused(without(yolo_folder(), "images/d0.png"), r"d0\.txt has no image"),
    "YOLO, a file missing": refused(without(yolo_folder(), "labels/d0.txt"), "--unlabelled good"),
    "YOLO, backgrounds with no file": Case(
        without(yolo_folder(), "labels/g0.txt"), says="no label file: 1", options=ReadOptions(unlabelled="good")
    ),
    "YOLO, an unfinished task": Case(
        without(yolo_folder(), "labels/d0.txt"), lost("d0"), options=ReadOptions(unlabelled="skip")
    ),
    "YOLO, every file empty": Case(
        yolo_folder(lambda stem: ""), {stem: {} for stem in STEMS}, says="not one defect marked"
    ),
    "YOLO, one file for two images": refused(yolo_folder() | {"images/d0.jpg": picture("x")}, "could belong to any"),
    # Pascal VOC.
    "VOC, from labelImg": Case(pictures() | {f"{stem}.xml": voc(stem, "IMG_1.jpg") for stem in STEMS}),
    "VOC, a size of 0": Case(
        voc_folder(lambda stem: voc(stem).replace("</filename>", "</filename><size><width>0</width></size>"))
    ),
    "VOC, lists of splits": Case(
        voc_folder() | {"ImageSets/Main/train.txt": "d0\ng0\n", "ImageSets/Main/trainval.txt": "d0\nd1\ng0\n"},
        lost("d1", "s0", "g1"),
        options=ReadOptions(splits=["train"]),
    ),
    "VOC, polygons only in the masks": Case(
        voc_folder(lambda stem: voc(stem, inside=None if stem == "s0" else ""))
        | {f"SegmentationClass/{stem}.png": palette(indices(stem)) for stem in ("d0", "d1")}
        | {"labelmap.txt": CVAT_LEGEND}
    ),
    "VOC, an object with no box": refused(
        voc_folder(lambda stem: voc(stem, inside="<object><name>dent</name></object>")), "object 1: it has neither"
    ),
    "VOC, a box in no object": refused(voc_folder(lambda stem: voc(stem).replace("object", "defect")), "no <object>"),
    "VOC, accents as macOS writes them": Case(
        voc_folder(lambda stem: voc(stem).replace("dent", "Beule a\u0308").replace("stain", "Beule ä")),
        product("Beule ä"),
    ),
    "VOC, cut short": refused(voc_folder(lambda stem: voc(stem)[:-5]), r"d0\.xml is not valid XML"),
    "VOC, a file missing": refused(without(voc_folder(), "Annotations/d0.xml"), "neither marked nor"),
    "VOC, an image missing": refused(without(voc_folder(), "JPEGImages/d0.png"), r"image d0\.png is not in"),
    "two formats": Case(labelme_folder() | {"d0.txt": yolo("s0")}, says=r"second format \(YOLO\): 1 \(d0\.txt\)"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_dataset_is_read_rightly_or_refused_by_name(tmp_path, name):
    CASES[name].check(lay_out(tmp_path, CASES[name].files))


def test_real_annotations(shared):
    for name in ("coco", "labelme"):
        samples = read_product(shared("formats") / name)
        assert len(samples) >= 3
        assert all(sample.load()[1] for sample in samples)
