"""Drawn products with good images only, enrolled on the real backbone."""

import cv2
import numpy as np
import pytest

from looktwice.cli import enrolment_report
from looktwice.core.imaging import masks
from looktwice.core.inspection.request import Request
from looktwice.core.inspection.settings import Controls
from looktwice.dataset.synthetic import drawings
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.enroll.enrolment import Enrolment, EnrolmentConfig

SIZE = 168
HOLES = ((-30, -12), (25, 10))


def photographed(rng, draw):
    """`draw` paints a part in white round the centre of a canvas."""
    canvas = np.zeros((SIZE, SIZE, 3), np.uint8)
    draw(canvas)
    alpha = cv2.GaussianBlur(canvas / 255, (0, 0), 0.7)
    belt = rng.normal(rng.uniform(50, 65), 3, (SIZE, SIZE, 1))
    return (belt + alpha * (rng.uniform(170, 200) - belt)).clip(0, 255).astype(np.uint8)


def bracket(rng, holes=HOLES, marked=None):
    """A flat part at any angle, and the mask of a hole at `marked`."""
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)
    matrix[:, 2] = SIZE / 2 + rng.uniform(-8, 8, 2)

    def at(*points):
        return (np.array(points) @ matrix[:, :2].T + matrix[:, 2]).round().astype(np.int32)

    def draw(canvas):
        cv2.fillPoly(canvas, [at((-52, -34), (30, -34), (52, -12), (52, 34), (-52, 34))], (255,) * 3)
        for hole in holes:
            cv2.circle(canvas, at(hole)[0].tolist(), 10, (0,) * 3, -1)

    mask = cv2.circle(np.zeros((SIZE, SIZE), np.uint8), at(marked or (0, 0))[0].tolist(), 10, 1, -1) > 0
    return photographed(rng, draw), mask


def cable(rng, plug=True):
    """A part that bends too much to align: a wire with a ring at one end and a red plug at the other."""
    heading = rng.uniform(-0.6, 0.6) + np.cumsum(rng.normal(0, 0.6, 8))
    path = np.cumsum(np.stack([np.cos(heading), np.sin(heading)], axis=1), axis=0) * rng.uniform(9, 16)
    path = (path - (path.max(axis=0) + path.min(axis=0)) / 2 + SIZE / 2).astype(np.int32)

    def draw(canvas):
        cv2.polylines(canvas, [path], False, (255,) * 3, 8)
        cv2.circle(canvas, path[0].tolist(), 12, (255,) * 3, 4)
        if plug:
            cv2.rectangle(canvas, (path[-1] - 13).tolist(), (path[-1] + 13).tolist(), (255, 0, 0), -1)

    return photographed(rng, draw)


def fabric(rng):
    return cv2.GaussianBlur(rng.normal(128, 60, (SIZE, SIZE, 3)), (0, 0), 1.5).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def enroll(tmp_path_factory, write_image, home):
    def run(pictures, **options):
        root = tmp_path_factory.mktemp("product")
        for number, picture in enumerate(pictures):
            write_image(picture, root / "good" / f"{number}.png")
        config = EnrolmentConfig(parts=r"\d+", **options)
        Enrolment(root, config, None, home / "cache" / "looktwice").run().save(root / "checkpoint")
        return Checkpoint.load(root / "checkpoint")

    return run


@pytest.fixture(scope="module")
def brackets(enroll):
    rng = np.random.default_rng(0)
    return enroll([bracket(rng)[0] for _ in range(14)])


def whole_part_findings(checkpoint, picture):
    findings = checkpoint.decider().inspect(picture, Request()).findings
    return {finding.defect: finding.mask for finding in findings if finding.defect.endswith("feature")}


def test_good_parts_pass_at_any_angle(brackets):
    rng, check = np.random.default_rng(1), brackets.manifest["training"]["whole_part"]
    assert (check["shape"], check["poses"], check["reverse_look"], check["held_out_rejects"]) == ("fixed", 1, True, [])
    assert not any(whole_part_findings(brackets, bracket(rng)[0]) for _ in range(8))


@pytest.mark.parametrize(
    ("holes", "marked", "name"),
    [
        (HOLES[:1], HOLES[1], "missing feature"),
        ((*HOLES, (-25, 18)), (-25, 18), "extra feature"),
        ((HOLES[0], (-10, 16)), HOLES[1], "misplaced feature"),
    ],
)
def test_a_wrongly_made_part_fails_by_name_with_a_mask_in_place(brackets, holes, marked, name):
    rng = np.random.default_rng(2)
    for _ in range(3):
        picture, truth = bracket(rng, holes, marked)
        found = whole_part_findings(brackets, picture)
        assert list(found) == [name]
        assert masks.iou(found[name], truth) > 0.2


def test_a_part_that_bends_is_checked_by_the_reverse_look(enroll):
    rng = np.random.default_rng(0)
    checkpoint = enroll([cable(rng) for _ in range(14)])
    assert checkpoint.manifest["training"]["whole_part"]["shape"] == "varying"
    assert not any(whole_part_findings(checkpoint, cable(rng)) for _ in range(4))
    assert all("missing feature" in whole_part_findings(checkpoint, cable(rng, plug=False)) for _ in range(4))


def test_a_web_has_no_shape_and_enroll_says_so(enroll, capsys, tmp_path):
    rng = np.random.default_rng(0)
    checkpoint = enroll([fabric(rng) for _ in range(5)])
    assert checkpoint.manifest["settings"]["product"]["whole_part"] is None
    enrolment_report.report(tmp_path, checkpoint.manifest, None)
    assert "no fixed shape" in capsys.readouterr().out


def test_a_wrong_part_among_the_good_images_is_named_and_blinds_nothing(enroll):
    rng = np.random.default_rng(0)
    checkpoint = enroll([*(bracket(rng)[0] for _ in range(23)), bracket(rng, HOLES[:1])[0]])
    training = checkpoint.manifest["training"]
    assert [path[-6:] for path in training["whole_part"]["set_aside"]] == ["23.png"]
    assert training["supported_yield"] <= 23 / 24 * 19 / 20 + 1e-6
    assert "missing feature" in whole_part_findings(checkpoint, bracket(rng, HOLES[:1])[0])


def test_an_ignored_region_is_not_compared(enroll):
    rng = np.random.default_rng(0)
    plates = [drawings.plate(rng, None, (SIZE, SIZE))[0] for _ in range(4)]
    checkpoint = enroll(plates, controls=Controls(ignore_boxes=[(112, 112, 56, 56)]))
    missing = drawings.plate(rng, "missing hole", (SIZE, SIZE))[0]
    assert not whole_part_findings(checkpoint, missing)
    elsewhere = plates[0].copy()
    elsewhere[10:50, 10:50] = elsewhere[60:100, 60:100]
    assert "missing feature" in whole_part_findings(checkpoint, elsewhere)
