import numpy as np
import pytest
from scipy import stats

from looktwice.evaluation.intervals import Bootstrap, Estimate
from looktwice.evaluation.output import fraction, percentage


def count(hits, parts=None):
    hits = np.array(hits, bool)
    parts = range(len(hits)) if parts is None else parts
    return Bootstrap([[part] for part in parts]).count(hits, np.ones_like(hits))


@pytest.mark.parametrize(("hits", "tries"), [(21, 21), (1, 1), (0, 1), (0, 50), (19, 20), (3, 7), (150, 300)])
def test_independent_cases_get_the_clopper_pearson_interval(hits, tries):
    exact = stats.binomtest(hits, tries).proportion_ci(method="exact")
    rate = count(np.arange(tries) < hits)
    assert (rate["count"], rate["of"], rate["value"]) == (hits, tries, pytest.approx(hits / tries))
    assert (rate["low"], rate["high"]) == pytest.approx(exact, abs=0.02)  # The noise of 2,000 draws.


def test_many_pictures_of_one_part_are_worth_one():
    assert count([True] * 60, ["one"] * 60)["low"] == pytest.approx(0.025, abs=0.01)
    agreeing = count([True, False] * 30, [index // 30 for index in range(60)])
    assert agreeing["high"] - agreeing["low"] > 0.7


@pytest.mark.parametrize(("parts", "rate"), [(3, 0.9), (7, 0.95), (20, 0.98), (7, 0.5)])
def test_intervals_cover_the_true_rate_with_few_unequal_parts(parts, rate):
    generator, covered = np.random.default_rng(1), []
    for _ in range(200):
        part = np.repeat(np.arange(parts), generator.integers(1, 9, parts))
        own_rates = generator.beta(rate, 1 - rate, parts)
        found = count(generator.random(len(part)) < own_rates[part], part)
        covered.append(found["low"] <= rate <= found["high"])
    assert np.mean(covered) >= 0.95


def test_a_mean_of_rates_is_as_doubtful_as_its_least_known_one():
    bootstrap, first = Bootstrap([[index] for index in range(501)]), np.arange(501) == 0
    mean = Estimate.mean([bootstrap.mean(np.ones(501), among) for among in (first, ~first)])
    assert mean.interval() == pytest.approx({"value": 1, "low": (1 + 0.025) / 2, "high": 1}, abs=0.01)


def test_rounding_adds_no_certainty():
    assert fraction({"value": 1.0, "low": 0.997, "high": 1.0}) == "1.000 (0.99-1.00)"
    assert percentage({"value": 1 / 4000, "low": 0.000006, "high": 0.00139}) == "0.03% (0.00-0.14)"
