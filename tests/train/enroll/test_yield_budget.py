from pathlib import Path

import numpy as np
import pytest

from looktwice.dataset.parts import part_namer
from looktwice.dataset.samples import Sample
from looktwice.train.common import splits
from looktwice.train.enroll import yield_budget


@pytest.mark.parametrize(("parts", "shots", "promised"), [(40, 1, 0.95), (12, 1, 12 / 13), (6, 5, 6 / 7)])
def test_the_promised_yield_holds_on_new_parts(parts, shots, promised):
    rng, results = np.random.default_rng(0), []
    for _ in range(400):
        scores = rng.normal(size=parts).repeat(shots) + rng.normal(0, 0.05, parts * shots)
        level, supported = yield_budget.calibrate(scores, np.arange(parts).repeat(shots), 0.95)
        results.append((supported, (rng.normal(size=500) < level).mean()))
    assert np.mean(results, axis=0) == pytest.approx([promised, promised], abs=0.02)


@pytest.mark.parametrize("scores", [[], [1.0], [2.0] * 50])
def test_one_image_or_ties_do_not_calibrate(scores):
    assert yield_budget.calibrate(np.array(scores), np.arange(len(scores)), 0.95) is None


def test_the_joint_level_fails_exactly_the_images_that_any_threshold_fails():
    peaks, named = np.random.default_rng(0).normal(-3, 2, (300, 4)), yield_budget.Spread(-2, 1.3)
    by_channel = (peaks >= yield_budget.as_logits(1.7, named, 3)).any(axis=1)
    assert 0 < by_channel.mean() < 1
    assert np.array_equal(yield_budget.joint_scores(peaks, named) >= 1.7, by_channel)


def test_splits_keep_parts_whole_and_prefer_unmarked_ones():
    samples = [Sample(Path(f"p{part}_{shot}.png")) for part in range(12) for shot in range(3)]
    samples += [Sample(Path(f"p{part}_{shot}.png"), ("dent",)) for part in range(3) for shot in (8, 9)]
    samples += [Sample(Path("p20_0.png"), ("rare",))]
    parts = [part_namer(r"^p\d+")(sample.path) for sample in samples]
    held_out = splits.calibrating_parts(samples, parts, 0.95, seed=0)
    assert len(held_out) == 8
    assert not held_out & set(parts[36:])
    assert splits.assign_folds(samples, parts)[36:].tolist() == [0, 0, 1, 1, 2, 2, -1]
    assert not splits.calibrating_parts(samples[:9], parts[:9], 0.95, seed=0)
