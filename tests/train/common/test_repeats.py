import numpy as np
import pytest

from looktwice.train.classifier.parts import find_parts
from looktwice.train.common.repeats import group_repeats

WIDTH = 400


def pictures(rng, parts, shots, product=None, part_spread=0.05):
    """Descriptors that are nearly all product, with a little of each part and less of each shot."""
    product = rng.normal(size=WIDTH) if product is None else product
    own = rng.normal(0, part_spread, (parts, WIDTH)).repeat(shots, axis=0)
    return product + own + rng.normal(0, part_spread / 4, own.shape)


@pytest.mark.parametrize("shots", [1, 2, 6])
@pytest.mark.parametrize("part_spread", [0.002, 0.5])
def test_parts_are_found_however_alike_the_product_makes_them(shots, part_spread):
    found = group_repeats(pictures(np.random.default_rng(0), 15, shots, part_spread=part_spread))
    assert found.tolist() == (np.arange(15) * shots).repeat(shots).tolist()


def test_a_variant_of_the_product_is_not_one_part():
    rng = np.random.default_rng(0)
    variants = np.concatenate([pictures(rng, 30, 1), pictures(rng, 10, 3)])
    assert group_repeats(variants).tolist() == [*range(30), *np.arange(30, 60, 3).repeat(3)]


def test_pictures_that_vary_in_few_ways_are_seldom_grouped_by_chance():
    rng = np.random.default_rng(0)
    lit = 5 + rng.normal(0, 0.1, (40, 4)) @ rng.normal(size=(4, WIDTH))
    assert len(set(group_repeats(lit))) >= 37
    assert len(set(group_repeats(lit, sure=False))) < 20


@pytest.mark.parametrize("count", [1, 2, 30])
def test_identical_descriptors_tell_nothing(count):
    assert len(set(group_repeats(np.ones((count, WIDTH))))) == count


def test_a_classifiers_parts_stay_within_a_class_and_take_in_any_number_of_copies():
    rng = np.random.default_rng(0)
    features = np.concatenate([pictures(rng, 8, 3), pictures(rng, 4, 1).repeat(20, axis=0)])
    labels = np.repeat([0, 1], [24, 80])
    digests = [str(hash(row.tobytes())) for row in features]
    expected = [*np.arange(0, 24, 3).repeat(3), *np.arange(24, 104, 20).repeat(20)]
    assert find_parts(features, labels, digests, thumbnails=False) == expected
