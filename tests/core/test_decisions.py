import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from looktwice.core.cache import Cache
from looktwice.core.classifier import Classifier, ClassifierSettings, Scale
from looktwice.core.errors import ModelError
from looktwice.core.imaging.preprocessing import Preprocessing
from looktwice.core.inspection import cycle, instances
from looktwice.core.inspection.settings import Gate
from looktwice.train.classifier.scoring import Passes, as_in_the_paper

UNIT = st.floats(0, 1)
LOGIT = Scale([1, 0, 0, 0], 0.0)
SETTINGS = ClassifierSettings(["a", "b"], Preprocessing(2), None, LOGIT, LOGIT, 0.5, 0.1, doubt=(1, 5), threshold=2.5)


def answers_to(*passes, settings=SETTINGS, both_passes=False):
    prompts = []

    def run(graph, inputs):
        prompts.append(inputs["prompt"].tolist())
        outputs = {"logits": np.array(passes[len(prompts) - 1], float), "nearness": np.zeros((len(prompts[-1]), 2))}
        return outputs | {"seen": inputs["pixels"]}

    return Classifier(run, settings).classify([np.zeros((2, 2, 3), np.uint8)] * len(passes[0]), both_passes), prompts


def test_the_second_pass_runs_only_in_doubt_with_the_winners_prompt_and_decides():
    (confirmed, sure, refuted, strange), prompts = answers_to([[0, 3], [9, 0], [3, 2.9], [0, -1]], [[0, 4], [-2, 2]])
    assert prompts == [[0, 0, 0, 0], [2, 1]]
    assert (confirmed.label, confirmed.plain_score, confirmed.score, confirmed.passes) == ("b", 3, 3.5, 2)
    assert (refuted.label, refuted.preliminary_class, refuted.best_class, refuted.score) == (None, "a", "b", 0.5)
    assert [(each.label, each.score, each.passes) for each in (sure, strange)] == [("a", 9, 1), (None, 0, 1)]


def test_a_request_can_force_the_second_pass_for_itself_alone():
    (left, forced), prompts = answers_to([[9, 0], [0, 9]], [[0, 7]], both_passes=[False, True])
    assert (prompts[1], left.score, forced.score) == ([2], 9, 8)


def test_in_the_papers_mode_the_second_pass_answers_alone():
    known = Passes(*np.random.default_rng(0).uniform(0.6, 1, (2, 50, 4)))
    (answer,), _ = answers_to([[99, 0]], [[0, 2]], settings=as_in_the_paper(SETTINGS, known, 0.95))
    assert (answer.preliminary_class, answer.label, answer.score) == ("a", "b", pytest.approx(0.8808, abs=1e-4))


def test_nan_is_an_error():
    def run(graph, inputs):
        return {"logits": np.array([[9.0, 0]]), "nearness": np.array([np.nan])}

    with pytest.raises(ModelError, match="NaN"):
        Classifier(run, SETTINGS).classify([np.zeros((2, 2, 3), np.uint8)])


@given(st.tuples(*[st.floats(0, 3)] * 3), UNIT, UNIT, UNIT)
def test_the_reverse_pass_can_only_lower_the_confidence(powers, p_forward, p_reverse, iou):
    gate = Gate(powers, 0.5, 0.5)
    assert 0 <= gate.confidence(p_forward, p_reverse, iou) <= gate.confidence(p_forward) <= 1


def test_the_papers_gate_is_the_plain_product():
    assert Gate((1, 1, 1), 0.18, 0.18).confidence(0.977, 0.5, 0.048) == pytest.approx(0.977 * 0.5 * 0.048)


def test_good_images_move_the_threshold_up_to_a_point():
    assert [Gate((1, 1, 1), 0.8, 0.6).threshold_for(good) for good in (0, 2, 4, 30)] == pytest.approx(
        [0.8, 0.7, 0.6, 0.6]
    )


def test_a_hint_keeps_every_sure_instance_and_no_faint_one():
    probabilities = np.full((5, 20), 0.01)
    probabilities[2, [2, 9, 16]] = 0.99, 0.82, 0.3
    assert instances.hint(probabilities)[2, [2, 9, 16]].tolist() == [1, 1, 0]


def test_an_explained_instance_is_dropped_and_another_stays():
    probabilities, explained = np.zeros((3, 9)), np.zeros((3, 9), bool)
    probabilities[1, [1, 2, 7]], explained[1, 1] = 0.9, True
    assert np.flatnonzero(instances.unexplained(probabilities, 0.5, explained)[1]).tolist() == [7]


def test_the_cache_forgets_what_was_used_longest_ago():
    cache, made = Cache(limit=20), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key) or np.zeros(10, np.uint8))
    assert made == list("abcb")


@pytest.mark.parametrize("typical", [-3.5, -2, -1])
def test_more_tiles_do_not_mean_more_false_alarms(typical):
    def false_alarms(tiles):
        peaks = np.random.default_rng(0).gumbel(typical, 1, (3000, tiles))
        return np.mean([frame.max() - cycle.crowding(frame, tiles * cycle.FULL_ODDS_PATCHES) > 1.5 for frame in peaks])

    assert false_alarms(50) < max(false_alarms(1), 0.02) + 0.015


def test_a_quiet_surface_keeps_its_odds():
    assert cycle.crowding([-6.0] * 49 + [3.0], 60_000) == 0
