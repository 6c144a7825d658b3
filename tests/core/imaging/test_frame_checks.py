"""The pixel checks, on drawn frames."""

import json
import tracemalloc
from dataclasses import asdict

import cv2
import numpy as np
import pytest

from looktwice.core.imaging.faults import Fault, fault_named_in
from looktwice.core.imaging.frame_checks import FrameReference, find_outliers
from looktwice.core.imaging.frame_measures import FrameMeasures
from looktwice.dataset.synthetic.drawings import hardware, plate


def surface(seed, size=(224, 224)):
    """A mottled surface, with detail at every scale."""
    rng = np.random.default_rng(seed)
    layers = (cv2.GaussianBlur(rng.normal(0, 20 * sigma, size), (0, 0), sigma) for sigma in (0.7, 2, 5))
    return np.repeat((130 + sum(layers)).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)


def gear(seed):
    return hardware(np.random.default_rng(seed), "gear")


def reference(*examples, **options):
    return FrameReference.of([FrameMeasures.of(each) for each in examples], **options)


def fault(reference, frame):
    found = reference.fault(FrameMeasures.of(np.ascontiguousarray(frame)))
    return found and found.name


def with_rows(frame, rows, start=120, stop=None):
    torn = frame.copy()
    torn[start:stop] = rows
    return torn


def noisy(frame, deviation):
    return (frame + np.random.default_rng(0).normal(0, deviation, (*frame.shape[:2], 1))).clip(0, 255).astype(np.uint8)


def moved(frame, pixels, degrees, border):
    matrix = cv2.getRotationMatrix2D((112, 112), degrees, 1)
    matrix[:, 2] += pixels
    return cv2.warpAffine(frame, matrix, (224, 224), borderMode=border)


def as_jpeg(frame):
    return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], cv2.IMREAD_COLOR)


WRONG = {
    "no light": ("black", lambda frame: frame // 30),
    "blinded": ("saturated", lambda frame: np.full_like(frame, 255)),
    "8 x 8": ("too small", lambda frame: cv2.resize(frame, (8, 8))),
    "one pixel": ("too small", lambda frame: frame[:1, :1]),
    "one row": ("too small", lambda frame: frame[:1]),
    "static": ("noise", lambda frame: np.random.default_rng(0).integers(0, 256, frame.shape, np.uint8)),
    "blur": ("defocused", lambda frame: cv2.GaussianBlur(frame, (0, 0), 4)),
    "blur and sensor noise": ("defocused", lambda frame: noisy(cv2.GaussianBlur(frame, (0, 0), 5), 1.5)),
    "black rows": ("torn", lambda frame: with_rows(frame, 0)),
    "grey rows in a JPEG": ("torn", lambda frame: as_jpeg(with_rows(frame, 128, start=123))),
    "three lost rows": ("torn", lambda frame: with_rows(frame, 0, stop=123)),
    "smeared row": ("torn", lambda frame: with_rows(frame, frame[119])),
    "repeated rows": ("torn", lambda frame: with_rows(frame, frame[:104])),
    "shifted rows": ("torn", lambda frame: with_rows(frame, np.roll(frame[120:], 50, axis=1))),
    "rows of another frame": ("torn", lambda frame: with_rows(frame, surface(9)[120:])),
    "black columns": ("torn", lambda frame: np.rot90(with_rows(frame, 0))),
    "half": ("cropped", lambda frame: frame[:112]),
    "centre": ("cropped", lambda frame: frame[30:-30, 30:-30]),
}
DRIFT = {
    "none": lambda frame: frame,
    "darker": lambda frame: cv2.convertScaleAbs(frame, alpha=0.8),
    "brighter": lambda frame: cv2.convertScaleAbs(frame, alpha=1.2),
    "softer": lambda frame: cv2.GaussianBlur(frame, (0, 0), 1),
    "compressed": as_jpeg,
    "shifted": lambda frame: moved(frame, 20, 0, cv2.BORDER_REPLICATE),
    "shifted, with a black edge": lambda frame: moved(frame, -20, 0, cv2.BORDER_CONSTANT),
    "rolled": lambda frame: np.roll(frame, 20, axis=0),
    "turned": lambda frame: moved(frame, 0, 3, cv2.BORDER_REFLECT),
    "a larger frame": lambda frame: cv2.resize(frame, (290, 250)),
}


@pytest.mark.parametrize("draw", [surface, gear])
@pytest.mark.parametrize("edit", WRONG)
def test_one_example_is_enough_to_name_a_fault(draw, edit):
    name, spoil = WRONG[edit]
    assert fault(reference(draw(0)), spoil(draw(1))) == name


@pytest.mark.parametrize("draw", [surface, gear])
@pytest.mark.parametrize("edit", DRIFT)
def test_drift_is_no_fault(draw, edit):
    assert fault(reference(draw(0)), DRIFT[edit](draw(1))) is None


def test_a_part_on_a_plain_belt_must_be_there_and_whole():
    gears = reference(gear(0))
    assert fault(gears, np.tile(gear(1)[:20], (12, 1, 1))[:224] + surface(1) // 8) == "empty"
    assert fault(gears, cv2.resize(gear(1)[:130, :130], (224, 224))) == "cropped"


def test_an_example_may_show_less_than_the_frame():
    small, large = (plate(np.random.default_rng(side), None, (side, side))[0] for side in (112, 336))
    assert fault(reference(small), large) is None


@pytest.mark.parametrize("softness", [0.1, 12])
def test_a_large_defect_is_never_a_certain_fault(softness):
    blot = np.zeros((224, 224), np.float32)
    blot[50:170, 50:170] = 0.8
    stained = surface(1) * (1 - cv2.GaussianBlur(blot, (0, 0), softness))[..., None]
    found = reference(surface(0)).fault(FrameMeasures.of(stained.astype(np.uint8)))
    assert not (found and found.certain)


@pytest.mark.parametrize("deviation", [0, 1, 2.5, 10])
def test_a_supports_defect_is_not_taken_for_the_product(deviation):
    plain = np.full((224, 224, 3), 170, np.uint8)
    support = plain.copy()
    support[70:140, 60:150] = 30
    examples = FrameReference.of([FrameMeasures.of(noisy(support, deviation), skip=support[..., 0] < 100)])
    assert fault(examples, cv2.convertScaleAbs(noisy(plain, deviation), alpha=0.8)) is None


@pytest.mark.parametrize("draw", [surface, gear])
def test_whatever_lies_in_a_region_to_ignore_raises_no_doubt(draw):
    ignored = np.zeros((224, 224), bool)
    ignored[:40, 40:150] = True
    frame = np.where(ignored[..., None], 255, draw(1)).astype(np.uint8)
    assert fault(reference(draw(0)), frame)
    assert reference(draw(0)).fault(FrameMeasures.of(frame, ignored=ignored)) is None


def test_a_defect_across_the_frame_is_no_tear_if_an_example_shows_one():
    band = np.zeros((224, 224), bool)
    band[100:130] = True
    support, query = (np.where(band[..., None], surface(seed) // 2, surface(seed)) for seed in (0, 1))
    assert fault(reference(surface(0)), query) == "torn"
    assert fault(FrameReference.of([FrameMeasures.of(support, skip=band)]), query) is None


def test_many_examples_of_a_surface_tell_it_from_a_grained_belt():
    belt = noisy(np.full((224, 224, 3), 90), 60)
    assert fault(reference(*map(surface, range(30))), cv2.GaussianBlur(belt, (0, 0), 0.7) // 3 + 60) == "empty"


def test_examples_show_what_may_vary():
    soft, small = cv2.GaussianBlur(surface(2), (0, 0), 3), surface(3, (150, 150))
    assert [fault(reference(surface(0)), frame) for frame in (soft, small)] == ["defocused", "cropped"]
    varied = reference(surface(0), cv2.GaussianBlur(surface(4), (0, 0), 3), surface(5, (160, 140)))
    assert [fault(varied, frame) for frame in (soft, small)] == [None, None]


def test_images_cut_to_their_part_may_be_smaller_than_the_example():
    cut_out = reference(surface(0, (271, 413)))
    assert fault(cut_out, surface(1, (233, 127))) is None
    assert [fault(cut_out, surface(1, size)) for size in ((271, 200), (130, 200))] == ["cropped", "cropped"]


def test_a_classifier_takes_whole_frames_at_other_resolutions():
    gears = reference(gear(0), input_side=112)
    assert [fault(gears, cv2.resize(gear(1), (side, side))) for side in (112, 150, 900)] == [None] * 3


def test_a_faulty_example_is_found_among_the_others():
    frames = [*map(surface, range(6)), with_rows(surface(6), 0), surface(7) // 30]
    outliers = find_outliers([FrameMeasures.of(frame) for frame in frames])
    assert [each and each.name for each in outliers] == [None] * 6 + ["torn", "black"]


def test_a_reference_survives_its_manifest():
    gears = reference(gear(0), gear(1), input_side=112)
    assert FrameReference.from_json(json.loads(json.dumps(asdict(gears), allow_nan=False))) == gears


def test_an_error_names_its_fault():
    assert fault_named_in(f"a.png: {Fault('another product').error()}") == "another product"
    assert fault_named_in("the file is empty") is None


def test_a_large_frame_is_checked_in_less_memory_than_it_takes_itself():
    frame = cv2.resize(surface(0, (1000, 1200)), (4800, 4000), interpolation=cv2.INTER_CUBIC)
    examples = reference(frame)
    torn = with_rows(frame, np.roll(frame[2000:], 900, axis=1), start=2000)
    tracemalloc.start()
    name = fault(examples, torn)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert name == "torn"
    assert peak < frame.nbytes
    assert fault(examples, cv2.blur(frame, (61, 61))) == "defocused"
