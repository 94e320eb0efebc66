from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from sb3_pg_extras.experiments.comparison import (
    aggregate,
    aggregate_iqm,
    performance_profile,
    probability_of_improvement,
    stratified_interval,
    table,
)
from tests.experiments.comparison.conftest import cells, runs
from tests.experiments.comparison.interval_coverage import coverage

SMALL = [
    *runs("A", [20, 60, 80, 100], "Up-v0"),
    *runs("B", [0, 20, 40, 60], "Up-v0"),
    *runs("A", [-400, -300, -100, -100], "Down-v0"),
    *runs("B", [-500, -300, -300, -200], "Down-v0"),
]
# Few distinct values, so that there are many ties.
task = st.lists(st.integers(-3, 3), min_size=1, max_size=5)


def test_small_table_agrees_with_the_values_worked_out_on_paper():
    # Normalised, A is .2 .6 .8 1 | .25 .5 1 1, and B is 0 .2 .4 .6 | 0 .5 .5 .75.
    result = aggregate(SMALL)
    assert result.references == {"Up-v0": (0, 100), "Down-v0": (-500, -100)}
    assert result.iqm("A")[0] == pytest.approx((0.5 + 0.6 + 0.8 + 1) / 4)
    assert result.iqm("B")[0] == pytest.approx((0.2 + 0.4 + 0.5 + 0.5) / 4)
    assert list(result.profile("A", [0, 0.5, 1])[0]) == [1, 5 / 8, 0]
    # A's runs win 1.5 + 3.5 + 4 + 4 of 16 pairs on the first env, and 1 + 2 + 4 + 4 on the second.
    assert result.improvement("A", "B")[0] == 24 / 32
    _, _, scores, pairs, notes = table(SMALL).split("\n\n")
    assert cells(scores) == [
        ["A", "4", "0.725", "needs 5 seeds", "75%", "62%", "50%"],
        ["B", "4", "0.400", "needs 5 seeds", "62%", "25%", "0%"],
    ]
    assert cells(pairs) == [["A", "B", "0.75", "needs 5 seeds"]]
    assert "the worst and the best run here: Up-v0 from 0 to 100; Down-v0 from -500 to -100" in notes


def test_reference_scores_set_the_scale_and_scores_may_leave_it():
    references = {"Up-v0": (0, 50), "Down-v0": (-300, -200), "Other-v0": (0, 1)}
    # A is .4 1.2 1.6 2 | -1 0 2 2.
    assert aggregate(SMALL, references).iqm("A")[0] == pytest.approx((0.4 + 1.2 + 1.6 + 2) / 4)
    assert "the given reference scores: Up-v0 from 0 to 50" in table(SMALL, references)


@given(st.lists(st.tuples(task, task), min_size=1, max_size=3))
def test_figures_agree_with_counting_in_fractions(tasks):
    ours, theirs = zip(*tasks, strict=True)
    # Repeated up to the same number for each task, the runs all have the same weight.
    n_runs = sum(map(len, ours))
    pooled = sorted(score for scores in ours for score in scores * (60 * n_runs // len(scores)))
    cut = len(pooled) // n_runs * (n_runs // 4)
    assert aggregate_iqm(ours) == pytest.approx(np.mean(pooled[cut : len(pooled) - cut]))
    assert performance_profile(ours, [-1, 2]) == pytest.approx([np.mean(np.array(pooled) > at) for at in (-1, 2)])
    wins = sum(Fraction((x > y) + (x >= y), 2 * len(a) * len(b)) for a, b in tasks for x, y in product(a, b))
    assert probability_of_improvement(ours, theirs) == pytest.approx(float(wins / len(tasks)))


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (2, 7)])
def test_with_equal_seeds_the_iqm_is_scipys_trimmed_mean(shape):
    scores = np.random.default_rng(0).normal(size=shape)
    assert aggregate_iqm(scores) == pytest.approx(scipy.stats.trim_mean(scores, 0.25, axis=None))


def test_bootstrap_keeps_each_tasks_runs_apart():
    # Drawn from one pool, these would give a wide interval.
    assert stratified_interval(aggregate_iqm, [[0] * 6, [1] * 10]) == pytest.approx((0.5, 0.5))
    scores = np.random.default_rng(0).normal(size=(5, 3))
    assert stratified_interval(aggregate_iqm, scores) == stratified_interval(aggregate_iqm, scores[:, ::-1])
    assert stratified_interval(aggregate_iqm, scores[:4]) is None


def test_intervals_cover_the_true_values():
    shares = coverage(n_tasks=2, n_seeds=10, n_trials=400, n_resamples=500)
    assert np.all((shares > 0.93) & (shares < 0.99))


def test_flat_env_missing_env_and_failed_seed_are_handled_and_stated():
    flat = runs("A", [7] * 3, "Flat-v0") + runs("B", [7] * 4, "Flat-v0")
    result = aggregate(SMALL + flat + runs("C", [50], "Up-v0"))
    assert (list(result.scores), list(result.scores["A"][2])) == (["A", "B"], [0.5] * 3)
    assert result.improvement("A", "B")[0] == pytest.approx((13 / 16 + 11 / 16 + 0.5) / 3)
    for words in ("All runs on Flat-v0", "numbers of seeds differ", "on some env: C."):
        assert words in " ".join(result.notes())
    assert "no figures across tasks" in table(runs("A", [1], "Up-v0") + runs("B", [1], "Down-v0"))


@pytest.mark.parametrize(("n_names", "n_pairs"), [(1, 0), (5, 10), (6, 5)])
def test_many_algorithms_are_paired_only_with_the_best(n_names, n_pairs):
    pairs = aggregate([run for i, env in product(range(n_names), "XY") for run in runs(str(i), [i], env)]).pairs()
    assert len(pairs) == n_pairs and all(better > worse for better, worse in pairs)


@pytest.mark.parametrize("scores", [[], [1, 2], [[1], []], [[1, np.nan]]])
def test_scores_of_the_wrong_form_are_refused(scores):
    with pytest.raises(ValueError, match="finite numbers for each task"):
        aggregate_iqm(scores)
