"""How often the intervals hold a known truth. `pytest -s` prints the figures in the docs."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from evaluation import statistics
from evaluation.seed_noise import SeedNoise, Spread, z_value

tango = cache(statistics.tango)


def flips(n, gained, lost, draws):
    """Counts of gains and losses in simulated test sets, where those are their true shares."""
    shares = [gained, lost, 1 - gained - lost]
    return np.random.default_rng(0).multinomial(n, shares, draws)[:, :2].tolist()


def share(hits, what):
    found = float(np.mean(hits))
    print(f"{what}: {found:.1%}")
    return found


@pytest.mark.parametrize("n", [4, 20, 40, 100, 230, 3000, 14042])
def test_coverage_with_one_seed(n):
    for gained, lost in ((0.025, 0.02), (0.06, 0.02), (0.05, 0.05), (0.15, 0.1), (0.3, 0.1)):
        intervals = (tango(*pair, n) for pair in flips(n, gained, lost, 10_000))
        hits = [low <= gained - lost <= high for low, high in intervals]
        covered = share(hits, f"n {n}, gained {gained}, lost {lost}")
        assert 0.94 <= covered <= 0.96 if n >= 3000 else covered >= 0.93


@pytest.mark.parametrize(("n", "flipped"), [(40, 0.5), (100, 0.3), (3000, 0.1), (14042, 0.05)])
def test_the_detectable_gain_is_found_four_times_in_five(n, flipped):
    half = round(n * flipped / 2)
    same = [0] * (n - 2 * half)
    observed = [1] * half + [0] * half + same, [0] * half + [1] * half + same
    gain = statistics.paired_accuracy(*observed).detectable
    planted = flips(n, (flipped + gain) / 2, (flipped - gain) / 2, 4000)
    power = share([statistics.mcnemar(*pair) < 0.05 for pair in planted], f"power, n {n}")
    assert power == pytest.approx(0.8, abs=0.02)


def arms(rng, n, runs, gain, spread):
    """Two arms that differ on some questions in every run, and whose runs differ among themselves.

    `spread` is the standard deviation of a run's true accuracy from seed to seed.
    """
    common = rng.random(n) < 0.45
    rewritten = np.where(rng.random(n) < 0.1, rng.random(n) < 0.45, common)
    return [
        np.where(
            rng.random((runs, n)) < 0.15,
            rng.random((runs, n)) < 0.45 + (shift + rng.normal(0, spread, (runs, 1))) / 0.15,
            start,
        )
        for start, shift in ((rewritten, gain), (common, 0))
    ]


@pytest.mark.parametrize(("n", "spread"), [(100, 0.01), (2000, 0), (2000, 0.02)])
def test_coverage_with_three_seeds(n, spread):
    rng = np.random.default_rng(0)
    found = [
        statistics.paired_accuracy(*arms(rng, n, 3, 0.01, spread), same_seeds=True)
        for _ in range(1000)
    ]
    covered = share([d.low <= 0.01 <= d.high for d in found], f"3 seeds, n {n}, spread {spread}")
    # Three seeds cannot show that seeds do not matter, so where they do not, the interval is wide.
    assert 0.94 <= covered <= (0.97 if spread == 0.02 else 0.998)


def chance_of_significance(seeds, variances, lasting, gain=0.0):
    """For normal totals. `variances` are of each arm's mean over runs, and of the shared effect.

    The item-by-item variance of the difference is 1, and `lasting` is the rest of the items'.
    """
    draws = np.random.default_rng(0).normal(size=(3, seeds, 8000))
    model, baseline, shared = draws * np.sqrt(variances)[:, None, None]
    *models, paired = (
        Spread(totals.var(axis=0, ddof=1), seeds - 1)
        for totals in (model + shared, baseline + shared, model - baseline)
    )
    needed = SeedNoise(1, models, paired).widen(lambda a: z_value(a) * (1 + lasting) ** 0.5, 0.05)
    error = (lasting + sum(variances[:2])) ** 0.5
    return (stats.norm.sf(needed, gain, error) + stats.norm.cdf(-needed, gain, error)).mean()


@pytest.mark.parametrize("seeds", [2, 3, 5, 8])
def test_false_alarms_stay_under_six_per_cent_whatever_the_seeds_do(seeds):
    noises = [(0.5, 0.5, 0), (4, 4, 0), (60, 60, 0), (4, 4, 60), (15, 0.5, 0), (200, 10, 0)]
    rates = [
        chance_of_significance(seeds, noise, lasting) for noise in noises for lasting in (0, 5)
    ]
    assert 0.045 < max(rates) < 0.06


def test_three_seeds_have_more_power_than_the_paired_t_test():
    t = stats.t.isf(0.025, 2)
    assert stats.nct.sf(t, 2, 3) < 0.4
    assert chance_of_significance(3, (2, 2, 0), 0, gain=3 * 2) > 0.45
    assert chance_of_significance(3, (2, 2, 100), 0, gain=3 * 2) > stats.nct.sf(t, 2, 3) - 0.01


def test_leaving_seeds_out_would_fail_where_they_matter():
    rng = np.random.default_rng(0)
    found = [statistics.paired_accuracy(*arms(rng, 2000, 1, 0.01, 0.02)) for _ in range(500)]
    assert share([d.low <= 0.01 <= d.high for d in found], "1 seed, spread 0.02") < 0.7


def test_a_planted_gain_is_recovered_with_seeds():
    rng = np.random.default_rng(0)
    found = [
        statistics.paired_accuracy(*arms(rng, 14042, 3, 0.02, 0.001), same_seeds=True)
        for _ in range(100)
    ]
    assert np.mean([d.difference for d in found]) == pytest.approx(0.02, abs=0.001)
    assert share([d.low > 0 for d in found], "power, 3 seeds, 2 points") >= 0.9


@pytest.mark.parametrize("n", [60, 3000])
def test_coverage_of_a_contrast(n):
    rng, inside = np.random.default_rng(0), np.arange(n) < 0.4 * n
    found = [statistics.contrast(*arms(rng, n, 1, 0.03 * inside, 0), inside) for _ in range(2000)]
    covered = share([d.low <= 0.03 <= d.high for d in found], f"contrast, n {n}")
    assert 0.94 <= covered <= 0.96 if n >= 3000 else covered >= 0.93


@pytest.mark.parametrize("n", [16, 256])
def test_coverage_of_bits_per_byte_on_documents_of_very_unequal_size(n):
    rng, hits = np.random.default_rng(0), []
    for _ in range(4000):
        sizes = np.ceil(stats.lognorm.rvs(1.1, scale=1300, size=n, random_state=rng))
        extra = sizes * rng.normal(0.02, np.hypot(0.02, 1 / np.sqrt(sizes)))
        found = statistics.paired_mean(extra, np.zeros(n), sizes=sizes)
        hits.append(found.low <= 0.02 <= found.high)
    covered = share(hits, f"bits per byte, {n} documents")
    assert 0.94 <= covered <= 0.96 if n >= 256 else covered >= 0.93


def test_coverage_on_clustered_questions_needs_their_labels():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(40), 25)
    hits = {"with": [], "without": []}
    for _ in range(2000):
        model = rng.random(1000) < rng.uniform(0.25, 0.85, 40)[labels]
        baseline = rng.random(1000) < 0.5
        for name, clusters in (("with", labels), ("without", None)):
            found = statistics.paired_mean(model, baseline, clusters=clusters)
            hits[name].append(found.low <= 0.05 <= found.high)
    assert 0.935 <= share(hits["with"], "40 clusters, with labels") <= 0.965
    assert share(hits["without"], "40 clusters, without labels") < 0.85
