"""Training learns what its frames look like, and never from a faulty one."""

import cv2
import numpy as np
import pytest

from looktwice.core.errors import InputError
from looktwice.core.imaging.frame_measures import FrameMeasures
from looktwice.dataset.samples import Sample
from looktwice.dataset.synthetic.drawings import hardware, plate
from looktwice.train.common import frames


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def saved(write_image, tmp_path):
    return lambda name, pictures: [write_image(each, tmp_path / name / f"{n}.png") for n, each in enumerate(pictures)]


def defocused(frame):
    return cv2.GaussianBlur(frame, (0, 0), 5)


def test_a_faulty_good_image_is_refused_and_a_marked_one_teaches_nothing(saved, rng):
    *sharp, soft = saved("plates", [*(plate(rng)[0] for _ in range(6)), defocused(plate(rng)[0])])
    good = [Sample(path) for path in sharp]
    with pytest.raises(InputError, match=r"6\.png is defocused"):
        frames.of_product([*good, Sample(soft)], None)
    reference = frames.of_product([*good, Sample(soft, ("stain",))], None)
    assert reference.fault(FrameMeasures.of(defocused(plate(rng)[0]))).name == "defocused"


def test_a_classifier_leaves_out_a_faulty_image_but_not_a_class_of_them(saved, rng, capsys):
    nuts = saved("nut", [*(hardware(rng, "nut") for _ in range(5)), hardware(rng, "nut") // 40])
    blurred = saved("blurred", [defocused(hardware(rng, "gear")) for _ in range(4)])
    kept, reference = frames.of_classes({"nut": nuts, "blurred": blurred}, None, 224)
    assert kept == {"nut": nuts[:5], "blurred": blurred}
    assert "5.pngisblack" in "".join("".join(capsys.readouterr()).split())
    assert reference.fault(FrameMeasures.of(defocused(hardware(rng, "gear")))) is None


def test_photographs_may_have_any_size_and_focus(saved, rng):
    def photograph(height, width):
        return cv2.resize(rng.integers(0, 256, (4, 4, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)

    classes = {name: saved(name, [photograph(128, 128) for _ in range(10)]) for name in ("cat", "ship")}
    _, reference = frames.of_classes(classes, None, 224)
    faults = [
        reference.fault(FrameMeasures.of(photograph(*size))) for size in ((32, 32), (60, 128), (900, 700), (8, 8))
    ]
    assert [fault and fault.name for fault in faults] == [None, None, None, "too small"]
