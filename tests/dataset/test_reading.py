import json

import numpy as np
import pytest
from pycocotools import mask as rle

from looktwice.core.errors import InputError
from looktwice.dataset.reading import read_product

IMAGE = np.full((40, 60, 3), 128, np.uint8)
MASK = np.zeros((40, 60), bool)
MASK[10:20, 20:40] = True
POLYGON = [[20, 10, 40, 10, 40, 20, 20, 20]]
CODED = rle.encode(np.asfortranarray(MASK.astype(np.uint8)))


def coco(**annotation):
    return {
        "images": [{"id": 1, "file_name": "shots\\a.png"}, {"id": 2, "file_name": "shots/b.png"}],
        "categories": [{"id": 7, "name": "dent"}],
        "annotations": [{"image_id": 1, "category_id": 7, **annotation}],
    }


SHOTS = {"shots/a.png": IMAGE, "shots/b.png": IMAGE}
LAYOUTS = {
    "own": {"images/dent/a.JPG": IMAGE, "masks/dent/a.png": MASK, "images/Good/b.png": IMAGE},
    "MVTec": {"test/dent/a.png": IMAGE, "ground_truth/dent/a_mask.png": MASK, "train/good/b.png": IMAGE},
    "COCO polygon": {**SHOTS, "coco.json": coco(segmentation=POLYGON)},
    "COCO RLE": {**SHOTS, "coco.json": coco(segmentation={**CODED, "counts": CODED["counts"].decode()})},
    "COCO box": {**SHOTS, "coco.json": coco(bbox=[20, 10, 20, 10])},
    "LabelMe": {
        "a.png": IMAGE,
        "a.json": {"shapes": [{"label": "dent", "shape_type": "rectangle", "points": [[20, 10], [39, 19]]}]},
        "good/b.png": IMAGE,
    },
}


@pytest.fixture
def lay_out(tmp_path, write_image):
    def write(files):
        for number, (name, content) in enumerate(files.items()):
            content = content + number if content is IMAGE else content
            if isinstance(content, dict):
                (tmp_path / name).write_text(json.dumps(content))
            else:
                write_image(content, tmp_path / name)
        return tmp_path

    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_product(lay_out, layout):
    good, marked = sorted(read_product(lay_out(LAYOUTS[layout])), key=lambda sample: sample.defects)
    assert (good.path.stem, good.defects, marked.defects) == ("b", (), ("dent",))
    assert np.array_equal(marked.load()[1]["dent"], MASK)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({**LAYOUTS["own"], "images/loose.png": IMAGE}, "must be in a folder"),
        ({**LAYOUTS["LabelMe"], "forgotten.png": IMAGE}, "neither marked nor"),
    ],
)
def test_an_unmarked_image_is_never_taken_for_good(lay_out, files, cause):
    with pytest.raises(InputError, match=cause):
        read_product(lay_out(files))


def test_real_annotations(shared):
    for product in ("coco", "labelme"):
        samples = read_product(shared("formats") / product)
        assert len(samples) >= 3
        assert all(sample.load()[1] for sample in samples)
