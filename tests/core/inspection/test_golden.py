"""Golden samples, which need no network."""

import json

import cv2
import numpy as np
import pytest

from looktwice.core.errors import InputError
from looktwice.core.imaging import images, masks
from looktwice.core.inspection.golden import GoldenSamples
from looktwice.core.inspection.inspector import Inspector
from looktwice.core.inspection.settings import InspectorSettings
from looktwice.dataset.examples import make_request
from looktwice.dataset.synthetic import drawings


def inspect(query, *good):
    return Inspector(None, InspectorSettings({})).inspect(query, make_request(good=good))


def found(answer):
    return {finding.defect: finding.mask for finding in answer.findings if finding.found}


def board(size=480):
    """Dark tracks and pads on a light board."""
    rng, picture = np.random.default_rng(0), np.full((size, size, 3), 215, np.uint8)
    for row in range(40, size - 30, 50):
        start, end = sorted(rng.integers(20, size - 20, 2).tolist())
        cv2.line(picture, (start, row), (max(end, start + 60), row), (40, 60, 40), 9)
        cv2.circle(picture, (start, row), 13, (40, 60, 40), -1)
    cv2.line(picture, (100, 215), (380, 215), (40, 60, 40), 9)
    return picture


def photographed(picture, degrees=0.0, shift=(0, 0), exposure=1.0, seed=0):
    """The picture as another frame would show it, and the 2 x 3 matrix that took it there."""
    height, width = picture.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    matrix[:, 2] += shift
    moved = cv2.warpAffine(picture, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    noise = np.random.default_rng(seed).normal(0, 3, picture.shape)
    return (cv2.GaussianBlur(moved, (0, 0), 0.7) * exposure + noise).clip(0, 255).astype(np.uint8), matrix


DRIFTS = [(0, (0, 0), 1), (0, (20, -13), 0.8), (3, (-7, 11), 1.15), (-3, (15, 15), 1), (180, (4, 0), 1)]


@pytest.mark.parametrize("drift", DRIFTS, ids=str)
def test_a_spur_is_found_where_it_is_and_drift_alone_passes(drift):
    golden, _ = photographed(board(), seed=1)
    assert inspect(photographed(board(), *drift)[0], golden).verdict == "pass"
    spurred = board()
    spurred[220:230, 240:246] = 40, 60, 40
    query, matrix = photographed(spurred, *drift)
    (region,) = [region for finding in inspect(query, golden).findings for region in finding.regions]
    x, y, width, height = region.box
    assert (x + width / 2, y + height / 2) == pytest.approx(matrix @ (243, 225, 1), abs=4)


def test_a_spur_is_found_in_a_large_frame():
    golden = cv2.resize(board(), (2400, 2400), interpolation=cv2.INTER_NEAREST)
    spurred = golden.copy()
    spurred[1100:1110, 1200:1206] = 40, 60, 40
    assert inspect(photographed(golden, 1, (12, -9))[0], golden).verdict == "pass"
    assert inspect(photographed(spurred, 1, (12, -9))[0], golden).verdict == "fail"


def test_findings_are_named_for_what_is_wrong():
    rng = np.random.default_rng(0)
    golden = [drawings.plate(rng)[0] for _ in range(2)]
    missing, hole = drawings.plate(rng, "missing hole")
    extra, moved = (
        cv2.circle(plate.copy(), (150, 110), 12, (35,) * 3, -1) for plate in (drawings.plate(rng)[0], missing)
    )
    new = cv2.circle(np.zeros(hole.shape, np.uint8), (150, 110), 12, 1, -1) > 0
    assert inspect(drawings.plate(rng)[0], *golden).verdict == "pass"
    for query, name, truth in ((missing, "missing", hole), (extra, "extra", new), (moved, "misplaced", hole | new)):
        ((said, mask),) = found(inspect(query, *golden)).items()
        assert said == f"{name} feature"
        assert masks.iou(mask, truth) > 0.4


def test_each_golden_sample_can_show_another_pose():
    rng = np.random.default_rng(0)
    poses = board(256), drawings.plate(rng)[0]
    assert [inspect(query, *poses).verdict for query in (poses[0], drawings.plate(rng)[0])] == ["pass", "pass"]
    assert inspect(drawings.plate(rng, "missing hole")[0], *poses).verdict == "fail"


def test_a_frame_that_shows_more_than_the_golden_sample_is_an_error():
    with pytest.raises(InputError, match="larger than the golden samples"):
        inspect(np.hstack([board(), board()]), board())


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (20, 20), (700, 9), (40, 50)], ids=str)
def test_odd_sizes_beside_a_support_raise_no_alarm(size):
    good, query, support = np.random.default_rng(0).integers(0, 256, (3, *size, 3), np.uint8)
    for samples in ([good], [good, good[::-1]]):
        golden = GoldenSamples.of(samples, [(support, support[..., 0] > 200)])
        assert golden is None or golden.look(good, None, []) == []
        assert golden is None or golden.look(query[:2, :2], None, []) == []


def test_a_mirror_image_does_not_pass():
    golden = board()
    try:
        assert inspect(golden[:, ::-1], golden).verdict == "fail"
    except InputError as error:
        assert "lines up with no golden sample" in str(error)


def test_a_surface_with_no_fixed_shape_is_an_error_alone_and_left_out_beside_a_support():
    noise = np.random.default_rng(0).normal(128, 90, (4, 200, 200, 1)).repeat(3, axis=3)
    first, second, third, query = (cv2.GaussianBlur(each, (0, 0), 2).clip(0, 255).astype(np.uint8) for each in noise)
    with pytest.raises(InputError, match="lines up with no golden sample"):
        inspect(query, first)
    support = third, np.pad(np.ones((20, 20), bool), 90)
    assert GoldenSamples.of([first, second], [support]) is None
    assert GoldenSamples.of([first], [support]).look(query, None, []) == []


def test_beside_a_support_a_good_image_catches_what_the_support_does_not_show(embedded, scratch):
    rng, size = np.random.default_rng(3), scratch[1].shape
    good = [drawings.plate(rng, None, size)[0]]
    answers = {
        defect: embedded.inspect(drawings.plate(rng, defect, size)[0], [scratch], good=good)
        for defect in (None, "scratch", "missing hole")
    }
    assert [finding.defect for finding in answers[None].findings] == ["defect"]
    assert [list(found(answer)) for answer in answers.values()] == [[], ["defect"], ["missing feature"]]


def test_the_command_and_the_server_take_golden_samples(looktwice, triton, tmp_path, write_image):
    rng = np.random.default_rng(0)
    for name, defect in (("golden", None), ("parts/a", None), ("parts/b", "missing hole"), ("parts/c", None)):
        write_image(drawings.plate(rng, defect)[0], tmp_path / f"{name}.png")
    records = looktwice(
        "inspect", tmp_path / "parts", "--good", tmp_path / "golden.png", "--url", triton.url, "--json"
    ).records
    assert [(record["image"][-5], record["defect"]) for record in records if record["found"]] == [
        ("b", "missing feature")
    ]


def test_real_boards(shared):
    root = shared("products") / "boards" / "fit"
    document = json.loads((root / "boxes.json").read_bytes())
    hits = []
    for entry in document["images"][::5]:
        name = entry["file_name"].split("/")[-1]
        golden = images.to_rgb(images.load(root / "golden" / name), None)
        reported = masks.union(found(inspect(root / "images" / name, golden)).values())
        boxes = [map(round, each["bbox"]) for each in document["annotations"] if each["image_id"] == entry["id"]]
        hits += [reported[y : y + height, x : x + width].any() for x, y, width, height in boxes]
        assert reported.mean() < 0.02
        assert inspect(photographed(golden, 1, (9, -6))[0], golden).verdict == "pass"
    assert np.mean(hits) >= 0.9
