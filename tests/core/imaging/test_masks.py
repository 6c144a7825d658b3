import io
import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from looktwice.core.errors import InputError
from looktwice.core.imaging import masks
from looktwice.core.results import Region
from looktwice.dataset.examples import load_mask
from looktwice.dataset.formats import labelme

SIZE = (60, 80)
MASK = np.zeros(SIZE, bool)
MASK[10:30, 20:50] = True
LEVELS = MASK.astype(np.uint8)


def jpeg(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=70)
    return buffer.getvalue()


def palette():
    image = Image.fromarray(LEVELS).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


FORMS = {
    "bool": MASK,
    "float": MASK.astype(float),
    "int64": MASK.astype(np.int64),
    "0/255": LEVELS * 255,
    "0/1": LEVELS,
    "0/236": LEVELS * 236,
    "16-bit": LEVELS.astype(np.uint16) * 65535,
    "two labels": LEVELS * np.where(np.arange(80) < 35, 1, 5).astype(np.uint8),
    "palette": palette(),
    "blue": np.dstack([0 * LEVELS, 0 * LEVELS, 200 * LEVELS]),
    "alpha only": np.dstack([0 * LEVELS] * 3 + [255 * LEVELS]),
    "opaque RGBA": np.dstack([255 * LEVELS] * 3 + [np.full(SIZE, 255, np.uint8)]),
    "soft edges": cv2.GaussianBlur(LEVELS * 255, (0, 0), 1),
    "JPEG": jpeg(LEVELS * 255),
    "box": masks.Box(20, 10, 30, 20),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_mask(form):
    assert masks.iou(load_mask(FORMS[form], SIZE), MASK) >= 0.99


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros(SIZE, np.uint8), "empty"),
        (np.full(SIZE, 255, np.uint8), "full"),
        (np.pad(np.zeros((4, 4), bool), ((28, 28), (38, 38)), constant_values=True), "inverted"),
        (MASK.T, "60 x 80 but its image, upright, is 80 x 60"),
        (masks.Box(70, 0, 20, 20), "outside"),
        (np.random.default_rng(0).integers(0, 256, SIZE, np.uint8), "photograph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_mask_names_its_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        load_mask(source, SIZE)


@given(arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))))
def test_coding_and_regions_keep_every_pixel(mask):
    assert np.array_equal(masks.decode(masks.encode(mask)), mask)
    assert sum(region.area for region in masks.regions(mask)[1]) == mask.sum()


def test_regions_drop_small_parts_and_notice_the_edge():
    mask = MASK.copy()
    mask[0, 0] = mask[55:, 77:] = True
    kept, regions = masks.regions(mask, min_area=2)
    assert regions == (Region((20, 10, 30, 20), 600, False), Region((77, 55, 3, 5), 15, True))
    assert kept.sum() == 615


def test_labelme(tmp_path):
    shape = {"label": "dent", "shape_type": "rectangle", "points": [[49, 29], [20, 10]]}
    (file := tmp_path / "a.json").write_text(
        json.dumps({"shapes": [shape], "imageHeight": 60, "imageWidth": 80}), "utf-8-sig"
    )
    assert np.array_equal(load_mask(file, SIZE), MASK)
    with pytest.raises(InputError, match="drawn on 80 x 60"):
        load_mask(file, (80, 60))


def test_labelme_draws_every_real_shape(shared):
    file = shared("formats") / "labelme" / "primitives.json"
    drawn = labelme.read(file, Image.open(file.with_suffix(".jpg")).size[::-1])
    assert len(drawn) >= 5
    assert all(mask.any() for mask in drawn.values())
