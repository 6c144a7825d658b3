import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from looktwice.evaluation.open_set import Answer, Answers, summarise

ROWS = st.lists(st.tuples(st.sampled_from("abcxy"), st.sampled_from("abc"), st.integers(0, 5), st.floats(0.1, 3)))


@given(ROWS, st.integers(0, 5))
def test_metrics_match_scikit_learn_and_the_pairwise_oscr(rows, threshold):
    truth, best, score, weight = map(np.array, zip(*rows, ("a", "a", 2, 1.0), ("x", "b", 2, 1.0), strict=True))
    answers = Answers([Answer("", t, "", b, s) for t, b, s in zip(truth, best, score, strict=True)], "abc")
    known, accepted = np.isin(truth, list("abc")), score >= threshold
    pairs = (np.sign(score[known, None] - score[~known]) + 1) / 2 * (truth == best)[known, None]
    labels = np.where(known, truth, "?"), np.where(accepted, best, "?")
    assert answers.metrics(threshold, weight) == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(known, score, sample_weight=weight),
            "oscr": np.average(pairs, weights=np.outer(weight[known], weight[~known])),
            "macro_f1": metrics.f1_score(*labels, average="macro", sample_weight=weight),
            "accuracy": metrics.accuracy_score(truth[known], best[known], sample_weight=weight[known]),
            "accepted": np.average(accepted[known], weights=weight[known]),
            "false_accept": np.average(accepted[~known], weights=weight[~known]),
        }
    )


def test_copies_of_one_part_do_not_narrow_an_interval():
    def width(part_of):
        answers = [Answer("", "a", part_of(index), "a", index % 20) for index in range(400)]
        rate = summarise(answers, "a", 10)["accepted"]
        return rate["high"] - rate["low"]

    assert width(str) == pytest.approx(2 * 1.96 * 0.5 / 400**0.5, rel=0.15)
    assert width(lambda index: str(index % 20)) > 3 * width(str)


def test_few_right_answers_are_no_certainty():
    known = [Answer("", "a", str(index), "a", 1.0) for index in range(21)]
    summary = summarise([*known, Answer("", "x", "only", "a", -1.0)], "a", 0)
    lows = {name: summary[name]["low"] for name in ("accuracy", "accepted", "auroc", "oscr", "macro_f1")}
    assert lows == pytest.approx(
        {"accuracy": 0.839, "accepted": 0.839, "auroc": 0.025, "oscr": 0.025, "macro_f1": 0.513}, abs=0.015
    )
    assert (summary["escapes"]["count"], summary["escapes"]["of"]) == (0, 1)
    assert summary["escapes"]["high"] == pytest.approx(0.975, abs=0.01)


def test_a_faulty_frame_is_rejected_whatever_its_score():
    answers = [Answer("", "a", "1", "a", 9.0, fault="black"), Answer("", "a", "2", "b", 1.0)]
    summary = summarise(answers, "ab", 0)
    assert [summary[name]["count"] for name in ("false_rejects", "wrong_labels")] == [1, 1]
    assert (summary["frame_faults"], summary["accepted"]["value"]) == (1, 0.5)
