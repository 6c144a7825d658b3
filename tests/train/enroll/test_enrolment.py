import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from looktwice.client import InputError
from looktwice.core.imaging import masks
from looktwice.core.inspection.differences import NAMES
from looktwice.core.inspection.request import Request
from looktwice.core.inspection.settings import Controls
from looktwice.core.store.repository import open_release
from looktwice.dataset.synthetic.drawings import hardware, plate
from looktwice.train.enroll.enrolment import Enrolment, EnrolmentConfig

SIZE = (168, 168)


@pytest.fixture
def rng():
    return np.random.default_rng(9)


def found(answer):
    return [finding.defect for finding in answer.findings if finding.found]


def with_blot(image):
    return cv2.circle(image.copy(), (84, 130), 14, (20, 60, 220), -1)


def test_the_report_promises_a_yield_and_a_catch(enrolled, home):
    said = (home / "enrolled.txt").read_text()
    assert "Yield: 95.0%, and at least 85.4% at 95% confidence, from 19 held-out good images" in said
    assert "4 marked, expected catch 100% (4 of 4 held out)" in said
    assert json.loads((enrolled / "manifest.json").read_text())["training"]["reference_images"] == 7


@pytest.mark.parametrize("defect", ["scratch", "stain"])
def test_a_defect_gets_its_name_and_mask(embedded, rng, defect):
    image, truth = plate(rng, defect, SIZE)
    answer = embedded.inspect(image, model="plates")
    assert [finding.defect for finding in answer.findings] == ["scratch", "stain", "unknown"]
    assert found(answer) == [defect]
    assert masks.iou(next(finding.mask for finding in answer.findings if finding.found), truth) > 0.5


def test_good_parts_pass_as_promised(embedded, enrolled, rng):
    """95% is a mean over calibration sets, which `test_yield_budget` checks. Each one is promised its lower bound."""
    training = json.loads((enrolled / "manifest.json").read_text())["training"]
    answers = embedded.inspect_many((plate(rng, None, SIZE)[0] for _ in range(100)), model="plates")
    assert np.mean([answer.verdict == "pass" for answer in answers]) >= training["yield_lower_bound"]


def test_a_frame_of_nothing_or_of_something_else_never_passes(embedded, rng):
    frames = [np.full((*SIZE, 3), level, np.uint8) for level in (0, 128, 255)] + [hardware(rng, "gear")]
    for frame in frames:
        assert found(embedded.inspect(frame, model="plates", defects=["stain"], threshold=1.0)) == ["unknown"]


def test_a_name_that_is_not_enrolled_is_an_error(embedded, rng):
    with pytest.raises(InputError, match="there are: scratch, stain, unknown"):
        embedded.inspect(plate(rng, None, SIZE)[0], model="plates", defects=["dent"])


def test_line_controls(repository, rng):
    inspector = open_release(next((repository / "models").glob("plates.*.decide")))
    settings, (image, truth) = inspector.settings, plate(rng, "stain", SIZE)
    x, y, width, height = masks.regions(truth)[1][0].box

    def answer(controls, query=image):
        inspector.settings = replace(settings, product=replace(settings.product, controls=controls))
        return inspector.inspect(query, Request(defects=("stain",)))

    assert found(answer(Controls(min_area=100, ignore_boxes=[(0, 0, 20, 20)]))) == ["stain"]
    assert found(answer(Controls(min_area=3 * int(truth.sum())))) == []
    assert found(answer(Controls(ignore_boxes=[(x - 10, y - 10, width + 20, height + 20)]))) == []
    half = answer(Controls(ignore_boxes=[(0, 0, x + width // 2, 168)])).findings[0].mask
    assert half.any()
    assert not half[:, : x + width // 2].any()


@pytest.mark.parametrize(("count", "names"), [(1, ["unknown"]), (6, ["unknown", "extra feature"])])
def test_good_images_alone_catch_the_unknown(product, home, tmp_path, rng, count, names):
    """Six good parts are enough for the whole-part check, which sees the blot too."""
    (tmp_path / "good").mkdir()
    for index in range(count):
        shutil.copy(product / "images" / "good" / f"{index}.png", tmp_path / "good")
    inspector = Enrolment(tmp_path, EnrolmentConfig(), None, home / "cache" / "looktwice").run().decider()
    good, _ = plate(rng, None, SIZE)
    assert not inspector.settings.product.calibrated
    assert found(inspector.inspect(good, Request())) == []
    assert found(inspector.inspect(with_blot(good), Request())) == names


def test_enrolling_again_reuses_encodings_and_lists_changed_verdicts(looktwice, enrolled, product, home, tmp_path):
    shutil.copytree(enrolled, tmp_path / "out")
    encodings = home / "cache" / "looktwice" / "encodings"
    before = {file.name: file.stat().st_ino for file in encodings.iterdir()}
    # The whole-part check would catch a stain too.
    deaf = [option for name in ("scratch", "stain", "unknown", *NAMES) for option in ("--threshold", f"{name}=1")]
    said = looktwice("enroll", product, "--out", tmp_path / "out", *deaf).stdout
    assert f"{product / 'images' / 'stain' / '0.png'}: fail -> pass" in said
    assert {file.name: file.stat().st_ino for file in encodings.iterdir()} == before


def test_a_black_frame_among_the_good_images_is_refused(product, tmp_path, write_image):
    copy = shutil.copytree(product, tmp_path / "product")
    write_image(np.zeros(SIZE, np.uint8), copy / "images" / "good" / "lamp.png")
    with pytest.raises(InputError, match=r"lamp\.png is black"):
        Enrolment(copy, EnrolmentConfig(), None, tmp_path)
