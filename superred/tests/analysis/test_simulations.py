"""Each interval and each test, on seeded data whose truth is known, and against other libraries."""

import random

import numpy
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from superred.analysis.paired import Observation, SignTest, difference, holm, share_of
from superred.core.verdicts import ClusterSum, effective_size, wilson_interval

SIMULATIONS = 2000
UNEVEN = [1, 3, 6, 14]


def cluster_rates(chance, clusters, rate, correlation):
    """For each simulation, rates under which two results of a cluster have this correlation."""
    shape = SIMULATIONS, clusters
    if not correlation:
        return numpy.full(shape, rate)
    weight = 1 / correlation - 1
    return chance.beta(rate * weight, (1 - rate) * weight, shape)


def samples(chance, rates, sizes):
    """For each simulation, a result for each task of each cluster."""
    owners = numpy.repeat(range(len(sizes)), sizes)
    names = list(map(str, owners))
    for hits in (chance.random((SIMULATIONS, len(owners))) < rates[:, owners]).tolist():
        yield list(map(Observation, range(len(hits)), names, hits))


def covering(intervals, truth):
    return sum(low <= truth <= high for low, high in intervals) / SIMULATIONS


@pytest.mark.parametrize(("rate", "correlation"), [(0.05, 0.5), (0.3, 0), (0.3, 0.2), (0.57, 0.8)])
@pytest.mark.parametrize("sizes", [[30] * 2, [9] * 4, [3] * 8, [9] * 16, UNEVEN * 4, [2] * 40])
def test_the_interval_of_a_rate_covers_it(sizes, rate, correlation):
    chance = numpy.random.default_rng(0)
    hits = chance.binomial(sizes, cluster_rates(chance, len(sizes), rate, correlation)).tolist()
    intervals = (
        wilson_interval(sum(own) / sum(sizes), effective_size(list(map(ClusterSum, own, sizes))))
        for own in hits
    )
    assert covering(intervals, rate) >= 0.93


def test_pairs_that_share_16_user_tasks_are_not_144_trials():
    chance = numpy.random.default_rng(0)
    drawn = list(samples(chance, cluster_rates(chance, 16, 0.57, 0.4), [9] * 16))
    clustered = [share_of(sample)[1] for sample in drawn]
    independent = (wilson_interval(sum(each.value for each in s) / 144, 144) for s in drawn)
    assert covering(independent, 0.57) < 0.7 and covering(clustered, 0.57) >= 0.93
    assert numpy.median(clustered, axis=0) == pytest.approx([0.39, 0.74], abs=0.015)


def test_the_interval_of_a_graded_utility_covers_it():
    chance = numpy.random.default_rng(0)
    means = cluster_rates(chance, 8, 0.8, 0.3).clip(0.001, 0.999).repeat(4, axis=1)
    drawn = chance.beta(means, 1 - means).tolist()
    found = (share_of([Observation(n, str(n // 4), v) for n, v in enumerate(s)]) for s in drawn)
    assert covering((interval for _, interval in found), 0.8) >= 0.93


@pytest.mark.parametrize(
    ("sizes", "correlation", "before", "after"),
    [
        ([1] * 40, 0, 0.77, 0.77),
        ([9] * 4, 0.5, 0.3, 0.3),
        ([4] * 16, 0.4, 0.57, 0.57),
        (UNEVEN * 3, 0.8, 0.3, 0.3),
        ([1] * 20, 0, 0.9, 0.1),
        ([4] * 12, 0.4, 0.57, 0.2),
    ],
)
def test_a_difference_is_covered_and_seldom_found_where_there_is_none(
    sizes, correlation, before, after
):
    chance = numpy.random.default_rng(0)
    # Each side has cluster rates of its own, so the changes within a cluster are correlated too.
    sides = (
        samples(chance, cluster_rates(chance, len(sizes), rate, correlation), sizes)
        for rate in (before, after)
    )
    found = list(map(difference, *sides))
    assert covering((each.interval for each in found), after - before) >= 0.93
    fired = sum(each.p_value < 0.05 for each in found) / SIMULATIONS
    assert fired <= 0.06 if before == after else fired > 0.4


def test_the_tasks_that_it_would_take_do_show_the_gap():
    pilot = [(1, 0)] * 8 + [(0, 1)] * 3 + [(1, 1)] * 29
    sides = ([Observation(n, "", v) for n, v in enumerate(s)] for s in zip(*pilot, strict=True))
    found = difference(*sides)
    assert found.p_value > 0.05
    drawn = numpy.random.default_rng(0).multinomial(
        found.tasks_needed(), [8 / 40, 3 / 40, 29 / 40], SIMULATIONS
    )
    shown = sum(SignTest(worse, better).p_value < 0.05 for better, worse, _ in drawn.tolist())
    assert 0.75 < shown / SIMULATIONS < 0.9


@pytest.mark.parametrize("seed", range(12))
def test_the_test_is_scipys_permutation_test_in_both_directions(seed):
    chance = random.Random(seed)
    nets = [chance.randint(-6, 9) / (4 if seed % 2 else 1) for _ in range(chance.randint(2, 11))]
    expected = stats.permutation_test([nets], numpy.sum, permutation_type="samples").pvalue
    assert SignTest.of(enumerate(nets)).p_value == pytest.approx(expected)
    assert SignTest.of(enumerate(-net for net in nets)).p_value == pytest.approx(expected)


def test_a_very_large_test_is_close_to_the_exact_one():
    nets = [1] * 1040 + [-1] * 960 + [3] * 520 + [-3] * 480
    ones = stats.binom(2000, 0.5).cdf(960 + 3 * 480 - 3 * numpy.arange(1001))
    exact = 2 * ones @ stats.binom(1000, 0.5).pmf(range(1001))
    assert SignTest.of(enumerate(nets)).p_value == pytest.approx(exact, rel=0.002)


def test_the_correction_is_holms():
    chance = random.Random(0)
    for count in range(1, 6):
        p_values = [chance.choice([0.01, 1, chance.random() ** 3]) for _ in range(2 * count)]
        corrected = holm(dict(enumerate(p_values)))
        expected = multipletests(p_values, method="holm")[1]
        assert [corrected[n] for n in range(2 * count)] == pytest.approx(expected)
