"""How each mode answers a faulty frame."""

import cv2
import numpy as np
import pytest

from looktwice.client import Embedded
from looktwice.core.errors import InputError
from looktwice.dataset.examples import make_request
from looktwice.dataset.synthetic.drawings import hardware, plate


@pytest.fixture
def rng():
    return np.random.default_rng(8)


def torn(frame):
    return np.concatenate([frame[:100], np.roll(frame[100:], 40, axis=1) // 2])


def belt(frame):
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 60, frame.shape[:2]), (0, 0), 1.5)
    return (grain[..., None] + (40, 90, 60)).clip(0, 255).astype(np.uint8)


WRONG = {
    "defocused": lambda frame: cv2.GaussianBlur(frame, (0, 0), 4),
    "torn": torn,
    "cropped": lambda frame: frame[:120],
    "too small": lambda frame: cv2.resize(frame, (8, 8)),
    "noise": lambda frame: np.random.default_rng(0).integers(0, 256, frame.shape, np.uint8),
    "empty|another product": belt,
    "another product|cropped": lambda frame: hardware(np.random.default_rng(0), "gear"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_one_shot_names_the_fault_in_an_error(embedded, scratch, rng, fault):
    with pytest.raises(InputError, match=f"the frame is ({fault}) "):
        embedded.inspect(WRONG[fault](plate(rng, None, (196, 196))[0]), [scratch])


@pytest.mark.parametrize("fault", WRONG)
def test_an_enrolled_product_fails_the_whole_frame(embedded, rng, fault):
    frame = WRONG[fault](plate(rng, None, (168, 168))[0])
    answer = embedded.inspect(frame, model="plates")
    assert answer.fault in fault.split("|")
    (found,) = (finding for finding in answer.findings if finding.found)
    assert (found.defect, found.mask.all()) == ("unknown", True)


def test_features_tell_another_surface_that_the_pixels_let_through(embedded, scratch, rng):
    support, mask = (each[45:151, 45:151] for each in scratch)  # Without its holes, the plate shows no part.
    assert embedded.inspect(plate(rng, None, (196, 196))[0][45:151, 45:151], [(support, mask)]).verdict == "pass"
    with pytest.raises(InputError, match="another product"):
        embedded.inspect(belt(support), [(support, mask)])
    assert embedded.inspect(belt(support), [(support, mask)], good=[belt(support)[::-1]]).fault is None


def test_a_large_defect_with_straight_edges_is_still_a_defect(embedded, rng):
    support, query = (plate(rng, None, (196, 196))[0] for _ in range(2))
    support[70:120, 60:130] //= 4
    query[55:140, 45:150] //= 4
    (finding,) = embedded.inspect(query, [(support, np.pad(np.ones((50, 70), bool), ((70, 76), (60, 66))))]).findings
    assert finding.mask[55:140, 45:150].mean() > 0.5


def test_a_black_good_image_is_refused(untrained_inspector, scratch):
    with pytest.raises(InputError, match="good image 1 is black"):
        untrained_inspector().decider().inspect(scratch[0], make_request([scratch], good=[scratch[0] // 40]))


def test_a_classifier_keeps_the_score_of_a_faulty_frame_and_answers_unknown(tiny_original, rng):
    nut = hardware(rng, "nut")[::4, ::4]
    half_black = nut * (np.arange(len(nut)) < 28)[:, None, None]
    with Embedded(tiny_original) as runner:
        whole, *faulty = (runner.classify(frame) for frame in (nut, half_black, nut[:8, :8]))
    assert whole.fault is None
    assert [(each.fault, each.label, np.isfinite(each.score)) for each in faulty] == [
        ("torn", None, True),
        ("too small", None, True),
    ]
