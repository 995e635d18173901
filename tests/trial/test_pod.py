"""The statistics, against hits and misses that are drawn from a known curve."""

import numpy as np
import pytest
from scipy import stats

from boltsight.trial.pod import least_share, pod_curve

SIZES = np.geomspace(3, 32, 25)
A50, SLOPE = 9.0, 8.0


def chances(sizes, a50):
    return 1 / (1 + (a50 / sizes) ** SLOPE)


def drawn(rng, subjects, each, spread=0.0):
    """`spread` is that of the logarithm of each subject's own a50."""
    own = A50 * np.exp(spread * rng.normal(size=subjects))
    names, sizes = np.repeat(np.arange(subjects), each), rng.choice(SIZES, subjects * each)
    return sizes, rng.random(len(sizes)) < chances(sizes, own[names]), names


def true_a90(spread):
    sizes, own = np.geomspace(5, 40, 2000), A50 * np.exp(spread * stats.norm.ppf(np.arange(0.005, 1, 0.01)))
    return np.interp(0.9, chances(sizes, own[:, None]).mean(axis=0), sizes)


def test_many_trials_give_back_the_curve():
    curve = pod_curve(*drawn(np.random.default_rng(0), 200, 30))
    assert (curve.a50, curve.a90) == pytest.approx((A50, true_a90(0)), rel=0.03)
    assert curve.a90 < curve.a90_95 < 1.06 * curve.a90
    assert curve.at(np.array([curve.a50, curve.a90])) == pytest.approx([0.5, 0.9])


@pytest.mark.parametrize("subjects, each, spread", [(30, 5, 0.0), (12, 60, 0.25)], ids=["alike", "unlike"])
def test_the_bound_holds_nineteen_times_in_twenty_also_where_fasteners_differ(subjects, each, spread):
    rng = np.random.default_rng(1)
    bounds = np.array([pod_curve(*drawn(rng, subjects, each, spread)).a90_95 or np.inf for _ in range(40)])
    # At a true rate of 5%, more than five failures in 40 come once in 70 seeds.
    assert np.count_nonzero(bounds < true_a90(spread)) <= 5
    assert np.median(bounds) < 1.35 * true_a90(spread)


def test_a_clean_step_is_bounded_by_the_sizes_about_it():
    sizes = np.tile(SIZES, 10)
    curve = pod_curve(sizes, sizes > 8, np.repeat(np.arange(10), len(SIZES)))
    assert SIZES[SIZES < 8][-1] < curve.a90_95 < SIZES[SIZES > 8][1]


@pytest.mark.parametrize("subjects, each, lacking", [(10, 5, "fewer than 60 faults"), (4, 50, "fewer than 5 places")])
def test_too_little_gives_no_figure(subjects, each, lacking):
    curve = pod_curve(*drawn(np.random.default_rng(0), subjects, each))
    assert (curve.a90_95, curve.has_enough, lacking in curve.lacking) == (None, False, True)


@pytest.mark.parametrize("blind_share", [0.15, 0.3, 1.0])
def test_no_figure_where_some_fasteners_never_raise_an_alarm(blind_share):
    sizes, hits, names = drawn(np.random.default_rng(0), 40, 40)
    curve = pod_curve(sizes, hits & (names >= 40 * blind_share), names)
    assert (curve.a90_95, curve.has_enough) == (None, True)


@pytest.mark.parametrize("successes, trials", [(29, 29), (1, 1), (1, 7), (45, 46), (990, 1000)])
def test_a_share_is_bounded_as_by_clopper_and_pearson(successes, trials):
    wanted = stats.beta.ppf(0.05, successes, trials - successes + 1)
    assert least_share(np.arange(trials) < successes, np.arange(trials)) == pytest.approx(wanted, abs=1e-5)


def test_repeats_on_one_fastener_add_no_confidence():
    assert least_share(np.ones(300), np.arange(300) % 3) == least_share(np.ones(3), np.arange(3))
    assert least_share(np.zeros(9), np.arange(9)) == 0
