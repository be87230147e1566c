"""The methods against scipy and statsmodels, and against their own definitions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats import contingency_tables, multitest, proportion

from evaluation import statistics

counts = st.integers(0, 300)


def table(gained, lost, same):
    """A model's and a baseline's scores with that many flips each way."""
    return [1] * gained + [0] * lost + [1] * same, [0] * gained + [1] * lost + [1] * same


@given(counts, counts)
def test_mcnemar_is_statsmodels_exact_test(gained, lost):
    expected = contingency_tables.mcnemar([[0, gained], [lost, 0]], exact=True).pvalue
    assert statistics.mcnemar(gained, lost) == pytest.approx(expected, rel=1e-9)


def test_holm_is_statsmodels():
    p_values = [*np.random.default_rng(0).random(25) ** 6, 0.004, 0.004, 0.0, 1.0]
    expected = multitest.multipletests(p_values, method="holm")[1]
    assert statistics.holm(p_values) == pytest.approx(expected)


@given(counts, st.integers(1, 300))
def test_wilson_is_scipys(right, wrong):
    expected = stats.binomtest(right, right + wrong).proportion_ci(method="wilson")
    assert statistics.wilson(right, right + wrong) == pytest.approx(tuple(expected), abs=1e-12)


@given(counts, counts, st.integers(301, 500))
def test_the_unpaired_interval_is_statsmodels_newcombe(ours, theirs, n):
    found = statistics.unpaired_accuracy(ours, theirs, n)
    expected = proportion.confint_proportions_2indep(ours, n, theirs, n, method="newcomb")
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("gained", "lost", "n"), [(150, 86, 1600), (7, 1, 21), (3, 9, 100)])
def test_the_limits_are_where_a_numerically_fitted_score_test_rejects(gained, lost, n):
    def score(delta):
        def cost(losses):
            shares = [losses + delta, losses, 1 - 2 * losses - delta]
            return -stats.multinomial.logpmf([gained, lost, n - gained - lost], n, shares)

        bounds = max(0, -delta), (1 - delta) / 2
        losses = optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-12}).x
        return (gained - lost - n * delta) / math.sqrt(n * (2 * losses + delta - delta**2))

    low, high = statistics.tango(gained, lost, n)
    z = stats.norm.ppf(0.975)
    assert (score(low), score(high)) == pytest.approx((z, -z), abs=1e-5)


@given(counts, counts, counts)
def test_an_interval_holds_its_estimate_and_mirrors_with_the_models(gained, lost, same):
    model, baseline = table(gained, lost, same + 1)
    found = statistics.paired_accuracy(model, baseline)
    mirrored = statistics.paired_accuracy(baseline, model)
    assert (found.gained, found.lost, found.n) == (gained, lost, len(model))
    assert -1 <= found.low < found.difference < found.high <= 1
    assert (mirrored.low, mirrored.high) == pytest.approx((-found.high, -found.low))
    assert found.p == mirrored.p == statistics.mcnemar(gained, lost)
    if found.p < 0.05:
        assert found.low > 0 or found.high < 0


def test_no_flips_and_all_flips_still_leave_doubt():
    same = statistics.paired_accuracy([1] * 100, [1] * 100)
    assert (same.difference, same.p) == (0, 1)
    assert same.high == pytest.approx(statistics.wilson(0, 100)[1])
    assert same.detectable > 0.06
    swept = statistics.paired_accuracy([1] * 3, [0] * 3)
    assert swept.low < 0 and swept.high == 1 and swept.detectable is None


def test_a_mean_difference_is_the_paired_t_test():
    model, baseline = np.random.default_rng(0).normal([[0.3], [0]], 1, (2, 40))
    found, expected = statistics.paired_mean(model, baseline), stats.ttest_rel(model, baseline)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert found.p == pytest.approx(expected.pvalue)


def test_a_ratio_weighs_documents_by_size_and_agrees_with_the_bootstrap():
    rng = np.random.default_rng(0)
    sizes = rng.integers(100, 5000, 400)
    baseline = sizes * rng.normal(1.1, 0.2, 400)
    model = baseline + sizes * rng.normal(0.01, 0.03, 400)
    found = statistics.paired_mean(model, baseline, sizes=sizes)
    assert found.difference == pytest.approx((model.sum() - baseline.sum()) / sizes.sum())
    expected = stats.bootstrap(
        (model - baseline, sizes),
        lambda bits, size, axis: bits.sum(axis) / size.sum(axis),
        paired=True,
        rng=rng,
    ).confidence_interval
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=2e-4)


def test_one_document_gives_no_interval():
    found = statistics.paired_mean([30.0], [20.0], sizes=[10])
    assert (found.difference, found.low, found.p) == (1, None, None)


def test_where_only_seeds_differ_the_interval_is_the_t_interval_over_seeds():
    gains = np.array([0.1, 0.25, 0.3])
    found = statistics.paired_mean(np.tile(gains[:, None], 50), np.zeros((3, 50)), same_seeds=True)
    expected = stats.ttest_1samp(gains, 0)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert (found.p, found.test) == (pytest.approx(expected.pvalue), "seeds")


@pytest.mark.parametrize("same_seeds", [True, False])
def test_copies_of_one_run_tell_no_more_than_the_run(same_seeds):
    model, baseline = table(40, 25, 500)
    once = statistics.paired_accuracy(model, baseline)
    thrice = statistics.paired_accuracy([model] * 3, [baseline] * 3, same_seeds=same_seeds)
    assert (thrice.low, thrice.high) == pytest.approx((once.low, once.high))


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(2, 4), st.integers(2, 60))
def test_with_seeds_p_and_the_interval_agree(seed, baselines, runs, n):
    rng = np.random.default_rng(seed)
    model, baseline = rng.random((runs, n)) < rng.random(), rng.random((baselines, n)) < 0.5
    same_seeds = runs == baselines
    for found in (
        statistics.paired_accuracy(model, baseline, same_seeds=same_seeds),
        statistics.contrast(model, baseline, np.arange(n) % 2, same_seeds=same_seeds),
    ):
        assert found.low <= found.difference <= found.high
        assert (found.p < 0.05) == (found.low > 0 or found.high < 0)


def seed_totals(model, baseline, **options):
    """Compare runs that differ only in their totals, and not from item to item."""
    return statistics.paired_mean(
        *(np.tile(np.array(totals)[:, None], 50) for totals in (model, baseline)), **options
    )


@pytest.mark.parametrize("same_seeds", [True, False])
def test_welchs_interval_at_half_the_level_is_used_where_it_is_narrower(same_seeds):
    model, baseline = [0.3, 0.4, 0.5], [0.22, 0.1, 0.05]
    result = seed_totals(model, baseline, same_seeds=same_seeds)
    welch = stats.ttest_ind(model, baseline, equal_var=False)
    assert (result.low, result.high) == pytest.approx(tuple(welch.confidence_interval(0.975)))
    assert result.p == pytest.approx(2 * welch.pvalue, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "baseline"),
    [([0.3, 0.62, 0.91], [0.2, 0.5, 0.8]), ([0.3, 0.4], [0.2, 0.1])],
    ids=["a seed moves both arms", "two seeds"],
)
def test_otherwise_runs_are_compared_in_pairs(model, baseline):
    result = seed_totals(model, baseline, same_seeds=True)
    expected = stats.ttest_rel(model, baseline).confidence_interval()
    assert (result.low, result.high) == pytest.approx(tuple(expected))


def test_a_large_contrast_is_welchs_test_on_the_changes():
    rng = np.random.default_rng(0)
    inside = np.arange(14000) < 5600
    model, baseline = rng.random(14000) < 0.4 + 0.03 * inside, rng.random(14000) < 0.4
    changes = model.astype(int) - baseline
    expected = stats.ttest_ind(changes[inside], changes[~inside], equal_var=False)
    found = statistics.contrast(model, baseline, inside)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()), abs=5e-5)
    assert stats.norm.isf(found.p / 2) == pytest.approx(expected.statistic, abs=0.01)


def test_scores_that_cannot_be_paired_are_refused():
    with pytest.raises(ValueError, match="same items"):
        statistics.paired_accuracy([1, 0], [1])
    with pytest.raises(ValueError, match="pairs"):
        statistics.paired_accuracy([[1], [0]], [1], same_seeds=True)
    with pytest.raises(ValueError, match="both of its sides"):
        statistics.contrast([1, 0], [1, 1], [True, True])


def test_equal_clusters_give_the_t_test_on_their_means():
    model, baseline = np.random.default_rng(0).random((2, 5, 12)) < 0.6
    found = statistics.paired_mean(model.ravel(), baseline.ravel(), clusters=[*"abcdefghijkl"] * 5)
    expected = stats.ttest_rel(model.mean(axis=0), baseline.mean(axis=0))
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
    assert (found.n, found.p) == (60, pytest.approx(expected.pvalue, rel=1e-4))
    assert statistics.paired_mean([1, 0], [0, 0], clusters=["a", "a"]).p is None


def test_holm_counts_a_missing_p_as_no_test():
    assert statistics.holm([0.03, None, 0.01]) == [0.03, None, 0.02]
    with pytest.raises(ValueError, match="between 0 and 1"):
        statistics.holm([0.03, math.nan])


@pytest.mark.parametrize(
    ("function", "model", "options", "cause"),
    [
        (statistics.paired_accuracy, [100, 0], {}, "0 or 1"),
        (statistics.paired_accuracy, [1, None], {}, "missing or not finite"),
        (statistics.paired_accuracy, [[[1, 0], [1, 0]]], {}, "a row for each run"),
        (statistics.paired_mean, [1, math.inf], {}, "missing or not finite"),
        (statistics.paired_mean, [1, 0], {"sizes": [1]}, "each of 2 items"),
        (statistics.paired_mean, [1, 0], {"sizes": [2, -1]}, "0 or more"),
        (statistics.paired_mean, [1, 0], {"sizes": [0, 0]}, "not all 0"),
        (statistics.paired_mean, [1, 0], {"clusters": "ab"}, "one label for each"),
    ],
)
def test_scores_that_would_be_misread_are_refused(function, model, options, cause):
    with pytest.raises(ValueError, match=cause):
        function(model, [0, 1], **options)
