from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pytest

from looktwice.core.errors import InputError
from looktwice.core.imaging.frame_checks import FrameReference
from looktwice.core.imaging.frame_measures import Exposure
from looktwice.core.inspection.instances import logit
from looktwice.core.inspection.settings import Controls, Gate, InspectorSettings, ProductSettings
from looktwice.evaluation import calibration, recalibration
from looktwice.evaluation.proposal import Evidence, GoodImage, propose

GATE = Gate((1.0, 0.25, 0.02), 0.816, 0.525)
PRODUCT = ProductSettings(
    scale=1.0,
    thresholds={"dent": 0.5, "unknown": 0.5},
    calibrated=True,
    frames=FrameReference(Exposure(0, 255, 255)),
    largest_median_distance=0.0,
    controls=Controls(),
)
SETTINGS = InspectorSettings(gates={"default": GATE}, product=PRODUCT)
USUAL = np.random.default_rng(0).normal(-3, 0.7, 23)


def release(**fields):
    return {"task": "inspect", "settings": asdict(SETTINGS), "training": {}} | fields


def evidence(margins, *more, defects=()):
    good = [GoodImage(image=f"{index}.png", part=str(index), margin=margin) for index, margin in enumerate(margins)]
    return Evidence(kind="good", good=[*good, *more], defects=defects, shift=recalibration.shift_product)


def dent(score):
    return {"image": f"dent/{score}.png", "defects": ["dent"], "scores": {"dent": score, "unknown": 0.1}}


@pytest.mark.parametrize(("margin", "fault"), [(30, "black"), (-1, "blurred")])
def test_a_frame_fault_is_not_a_score(margin, fault):
    proposal = propose(release(), evidence(USUAL, GoodImage("odd.png", "odd", margin, fault)), 0.95)
    assert proposal.settings == propose(release(), evidence(USUAL), 0.95).settings
    assert (proposal.explanation[0], proposal.objection) == (f"Left out odd.png, a frame fault: {fault}", None)


def test_too_few_are_left_without_the_faults():
    with pytest.raises(InputError, match=r"takes 19 good images.*not 18, without the 1 that no threshold"):
        propose(release(), evidence(USUAL[:18], GoodImage("black.png", "black", 30, "black")), 0.95)


@pytest.mark.parametrize(("share", "reached"), [(0.8, 0.8), (0.95, 23 / 24 * 23 / 24)])
def test_a_whole_part_reject_counts_against_the_share_and_gives_no_score(share, reached):
    proposal = propose(release(), evidence(USUAL, GoodImage("bent.png", "bent", 9, fails_whole_part=True)), share)
    assert proposal.record["share"] == pytest.approx(reached)
    assert ("asked for" in proposal.explanation[1]) == (reached < share)
    assert proposal.explanation[0].endswith("bent.png")
    expected = calibration.upper_threshold(USUAL, reached * 24 / 23)
    assert logit(proposal.settings.product.thresholds["dent"]) == pytest.approx(expected, abs=1e-3)


def test_a_threshold_that_rests_on_a_mislabelled_image_needs_confirming():
    with_stray = evidence(USUAL, GoodImage("odd.png", "odd", 3))
    assert propose(release(), with_stray, 0.95).objection.endswith("may be mislabelled: odd.png")
    assert propose(release(), with_stray, 0.8).objection is None  # At this share it still fails.


@pytest.mark.parametrize(("margin", "defects", "objects"), [(0.8, [], True), (0.8, [0.999], False), (4, [0.999], True)])
def test_known_defects_vouch_only_for_a_small_rise(margin, defects, objects):
    with_stray = evidence(USUAL[:18], GoodImage("odd.png", "odd", margin), defects=[*map(dent, defects)])
    assert bool(propose(release(), with_stray, 0.95).objection) == objects


@pytest.mark.parametrize("centre", [-2, 0, 2])
def test_ordinary_scores_rarely_need_confirming(centre):
    samples = np.random.default_rng(0).normal(centre, 1, size=(200, 24))
    assert np.mean([bool(propose(release(), evidence(margins), 0.95).objection) for margins in samples]) < 0.1


def test_pictures_of_one_part_count_once():
    def by_part(margins):
        return evidence(
            [], *(GoodImage(f"{part}.png", str(part), margins[part]) for part in [*range(len(margins))] * 6)
        )

    with pytest.raises(InputError, match="not 4"):
        propose(release(), by_part(USUAL[:4]), 0.95)
    repeated = propose(release(), by_part(USUAL[:9]), 0.9).settings.product.thresholds["dent"]
    assert logit(repeated) == pytest.approx(USUAL[:9].max(), abs=1e-3)


def test_the_old_and_new_thresholds_are_shown():
    proposal = propose(release(), evidence([-1.0] * 19), 0.95)
    assert "  dent: threshold 0.5 -> 0.268961" in proposal.explanation
    assert proposal.objection is None


@pytest.mark.parametrize("source", ["enrolment", "earlier calibration", "this folder"])
def test_losing_a_known_defect_needs_confirming(source):
    defects, high = [dent(0.3), dent(0.6), dent(0.99)], USUAL + 3
    before = release(training={"held_out_defects": defects} if source == "enrolment" else {})
    if source == "earlier calibration":
        before["calibration"] = propose(before, evidence(USUAL, defects=defects), 0.95).record
    found = defects if source == "this folder" else ()
    assert (
        "1 of the 2 defects that this release is known to catch: 1 dent (dent/0.6.png)"
        in propose(before, evidence(high, defects=found), 0.95).objection
    )
    assert propose(before, evidence(USUAL, defects=found), 0.95).objection is None


def test_an_older_enrolment_cannot_vouch_for_higher_thresholds():
    older = release(training={"marked_images": {"dent": 4}})
    assert "cannot be checked" in propose(older, evidence(USUAL + 3), 0.95).objection
    assert propose(older, evidence(USUAL), 0.95).objection is None
    assert propose(older, evidence(USUAL + 3, defects=[dent(0.99)]), 0.95).objection is None


def test_a_threshold_that_nothing_could_reach_is_refused():
    with pytest.raises(InputError, match="would pass everything"):
        propose(release(), evidence([29.9] * 19), 0.95)


def gate_for(confidence, good):
    shift = partial(recalibration.shift_gate, segmenter="general", name="default", good_counts=[good])
    margin = float(logit(confidence) - logit(GATE.threshold_for(good)))
    return propose(release(), replace(evidence([margin] * 19), shift=shift), 0.95).settings.gates["default"]


@pytest.mark.parametrize("good", range(6))
@pytest.mark.parametrize("confidence", [0.01, 0.2, 0.9, 0.99])
def test_a_gate_moves_to_the_measured_threshold_and_never_to_0_or_1(confidence, good):
    gate = gate_for(confidence, good)
    assert gate.threshold_for(good) == pytest.approx(confidence, abs=1e-4)
    assert 0.001 < min(gate.threshold, gate.informed_threshold) <= max(gate.threshold, gate.informed_threshold) < 0.999
    assert (gate.threshold == GATE.threshold) == (good >= 4)
    assert (gate.informed_threshold == GATE.informed_threshold) == (good == 0)


@pytest.mark.parametrize("good", [0, 2, 4])
def test_a_gate_at_the_extremes(good):
    assert gate_for(0.0, good).threshold_for(good) > 0
    with pytest.raises(InputError, match="would pass everything"):
        gate_for(1.0, good)
