"""Answers are written by hand here, so that each rate has a known right value."""

import numpy as np
import pytest

from looktwice.core.results import Finding, Inspection
from looktwice.dataset.samples import Sample
from looktwice.dataset.shapes import Shape
from looktwice.evaluation.products import answer_product
from looktwice.evaluation.rates import summarise

THRESHOLDS = {"open": 0.6, "spur": 0.7, "unknown": 0.5, "missing feature": 0.5}


def boxes(*each):
    mask = np.zeros((100, 100), bool)
    for x, y, side in each:
        mask[y : y + side, x : x + side] = True
    return mask


def answer(fault=None, **found):
    findings = [
        Finding(name, name in found, level, threshold, level, mask=found.get(name), fault=fault)
        for name, threshold in THRESHOLDS.items()
        for level in [{"missing feature": 0.99}.get(name, 0.9) if name in found else 0.2]
    ]
    return Inspection("model", "release", tuple(findings))


@pytest.fixture
def judged(tmp_path, write_image):
    """Takes pairs of marks and an answer. A mark of None is a class with no mask."""
    path = write_image(np.zeros((100, 100), np.uint8), tmp_path / "image.png")

    def judge(*cases, boxed=()):
        outcomes = []
        for number, (marks, given) in enumerate(cases):
            drawn = {name: mask for name, mask in marks.items() if mask is not None}
            sample = Sample(path, tuple(marks), lambda _, drawn=drawn: drawn, frozenset(boxed))
            outcomes += answer_product(lambda _, a=given: a, "board", [sample], lambda _, n=number: str(n))
        return outcomes

    return judge


def counts(rows, name):
    return {row["defect"]: (row[name]["count"], row[name]["of"]) for row in rows if name in row}


def test_each_class_has_one_row_and_each_box_counts(judged):
    both = {"open": boxes((0, 0, 20), (40, 0, 20)), "spur": boxes((0, 60, 20))}
    outcomes = judged(
        (both, answer(open=boxes((8, 8, 3)), spur=boxes((8, 68, 3), (90, 90, 5)))),
        ({"spur": boxes((0, 0, 20))}, answer()),
        ({}, answer()),
        ({}, answer(unknown=boxes((0, 0, 5)))),
        boxed=both,
    )
    rows = summarise(outcomes)
    assert {row["defect"]: row["cases"] for row in rows} == {"good": 2, "open": 1, "spur": 2, None: 4}
    assert counts(rows, "escapes") == {"open": (0, 1), "spur": (1, 2), None: (1, 2)}
    assert counts(rows, "false_rejects") == {"good": (1, 2), None: (1, 2)}
    assert counts(rows, "recall") == {"open": (1, 2), "spur": (1, 2), None: (2, 4)}
    assert [mark["named_right"] for mark in outcomes[0].marks] == [True, True]


def test_one_right_name_does_not_hide_a_wrong_one(judged):
    first, second = boxes((0, 0, 20)), boxes((50, 50, 20))
    (outcome,) = judged(({"open": first, "spur": second}, answer(open=first | second)))
    assert [mark["named_right"] for mark in outcome.marks] == [True, False]
    assert outcome.named_right is False


def test_boxes_that_touch_are_two_defects(tmp_path, write_image):
    path = write_image(np.zeros((100, 100), np.uint8), tmp_path / "image.png")
    shapes = [Shape.from_mask("open", boxes((x, 0, 20)), box=(x, 0, 20, 20)) for x in (0, 18)]
    (outcome,) = answer_product(lambda _: answer(open=boxes((2, 2, 5))), "board", [Sample.of(path, shapes)], str)
    assert (outcome.marks[0]["found"], outcome.marks[0]["instances"]) == (1, 2)


def test_a_thin_defect_that_spans_its_box_is_a_catch(judged):
    diagonal = np.eye(100, dtype=bool) & boxes((10, 10, 30))
    case = {"open": boxes((10, 10, 30))}, answer(open=diagonal)
    assert judged(case, boxed=["open"])[0].iou == 1
    assert judged(case)[0].iou == pytest.approx(1 / 30)


@pytest.mark.parametrize(
    ("reported", "found"),
    [(boxes((12, 12, 2)), 1), (boxes((0, 0, 40)), 1), (boxes((19, 19, 10)), 0), (boxes((0, 0, 80)), 0)],
    ids=["inside", "round it", "grazing", "most of the image"],
)
def test_a_region_must_point_at_a_defect_to_find_it(judged, reported, found):
    (outcome,) = judged(({"open": boxes((10, 10, 10))}, answer(unknown=reported)))
    assert (outcome.verdict, outcome.marks[0]["found"]) == ("fail", found)


def test_images_with_no_masks_have_escapes_and_no_catch(judged):
    failing = answer(unknown=boxes((0, 0, 5)))
    total = summarise(judged(({"NG": None}, failing), ({"NG": None}, answer()), ({}, answer())))[-1]
    assert (total["escapes"]["count"], total["escapes"]["of"]) == (1, 2)
    assert (total["false_rejects"]["count"], total["false_rejects"]["of"]) == (0, 1)
    assert not total.keys() & {"catch", "pes", "recall", "named"}


def test_a_frame_fault_rejects_the_part_and_finds_no_defect(judged):
    total = summarise(judged(({"open": boxes((0, 0, 70))}, answer("black", unknown=boxes((0, 0, 100))))))[-1]
    assert (total["frame_faults"], total["escapes"]["count"]) == (1, 0)
    assert (total["recall"]["count"], total["catch"]["value"]) == (0, 0)


def test_cases_hold_the_real_confidences_and_thresholds(judged):
    mask = boxes((0, 0, 9))
    failed, passed = judged(({"spur": mask}, answer(spur=mask, **{"missing feature": mask})), ({}, answer()))
    assert (failed.confidence, failed.threshold, failed.named_right) == (0.99, 0.5, True)
    assert (failed.fails_whole_part, failed.margin) == (True, pytest.approx(np.log(9) - np.log(7 / 3)))
    assert (passed.confidence, passed.threshold, passed.verdict) == (0.2, 0.5, "pass")
    assert {finding["defect"]: finding["threshold"] for finding in passed.findings} == THRESHOLDS


def test_a_margin_counts_the_finding_that_another_explained_away(judged):
    named = Finding("open", True, 0.7, 0.5, 0.7, mask=boxes((0, 0, 9)))
    explained = Finding("unknown", False, 0.0, 0.5, 0.9)
    (outcome,) = judged(({}, Inspection("model", "release", (named, explained))))
    assert outcome.margin == pytest.approx(np.log(9))
