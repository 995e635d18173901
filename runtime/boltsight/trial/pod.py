"""The probability of detection (POD) from hits and misses, by the hit/miss model of MIL-HDBK-1823A.

The logit of the POD is a straight line in the logarithm of a fault's size. a90 is the size at which the POD is 90%, and
a90/95 its one-sided 95% upper bound, from the profile of the likelihood ratio.

That model takes each trial to be independent. Faults on one fastener are not, as they share its view and its stored
shape. So the fasteners are resampled whole, and the bound is widened by as much as the likelihood ratio then scatters.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

#: The handbook asks for so many hits and misses together.
LEAST_TRIALS = 60
#: Fewer fasteners say too little about how much fasteners differ.
LEAST_SUBJECTS = 5

# The share that is to be found.
_WANTED = 0.9
_WANTED_LOGIT = math.log(_WANTED / (1 - _WANTED))
# Of each bound.
_CONFIDENCE = 0.95
# In logits for each factor e in size: from a curve that hardly rises to a step.
_SLOPES = np.geomspace(0.3, 400, 40)
# So many values of a90 are tried, which puts them under 1% apart.
_A90_STEPS = 400
# They reach this factor beyond the largest size, so that a bound which lies beyond that is not cut short.
_BEYOND = 2.0
# This many resamples give the scatter to 4%.
_RESAMPLES = 300


@dataclass(frozen=True)
class PodCurve:
    """Sizes are in the faults' own unit. Where the data support no figure, all are None and `lacking` says why."""

    a50: float | None = None
    a90: float | None = None
    a90_95: float | None = None
    lacking: str | None = None
    #: Whether there were enough faults and subjects to ask for a figure.
    has_enough: bool = True

    def at(self, sizes: np.ndarray) -> np.ndarray:
        """The fitted POD."""
        assert self.a50 and self.a90
        logits = _WANTED_LOGIT * np.log(sizes / self.a50) / math.log(self.a90 / self.a50)
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def pod_curve(sizes: np.ndarray, hits: np.ndarray, subjects: np.ndarray) -> PodCurve:
    """For each trial: its fault's size, whether that was found, and the fastener or place that it was on."""
    names, subject_of = np.unique(subjects, return_inverse=True)
    if len(sizes) < LEAST_TRIALS:
        return PodCurve(lacking=f"fewer than {LEAST_TRIALS} faults", has_enough=False)
    if len(names) < LEAST_SUBJECTS:
        return PodCurve(lacking=f"faults in fewer than {LEAST_SUBJECTS} places", has_enough=False)
    levels, level_of = np.unique(sizes, return_inverse=True)
    counts = np.zeros((len(names), 2 * len(levels)))
    np.add.at(counts, (subject_of, hits * len(levels) + level_of), 1)

    a90s = np.geomspace(levels[0], _BEYOND * levels[-1], _A90_STEPS)
    table = _log_chances(a90s, levels)
    likelihoods = (table * counts.sum(axis=0)).sum(axis=2)
    best, slope = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
    profile = likelihoods.max(axis=1)
    sigmas = _student(len(names) - 1) * max(1.0, _scatter(table, counts, int(best)))
    first_beyond = np.flatnonzero(2 * (profile.max() - profile) <= sigmas**2)[-1] + 1
    bound = a90s[min(first_beyond, len(a90s) - 1)]

    if bound > levels[-1]:
        return PodCurve(lacking="even the largest faults do not show 90% with confidence")
    # The model lets the POD rise to 100%. Where it levels off instead, the fit means nothing.
    if (share := hits[sizes >= bound].mean()) < _WANTED:
        return PodCurve(lacking=f"it levels off at {share:.0%}")
    a50 = a90s[best] * math.exp(-_WANTED_LOGIT / _SLOPES[slope])
    return PodCurve(round(float(a50), 4), round(float(a90s[best]), 4), round(float(bound), 4))


def least_share(successes: np.ndarray, subjects: np.ndarray) -> float:
    """The 95% lower bound of the share of successes, by Clopper and Pearson. Each subject counts as one trial."""
    _, subject_of = np.unique(subjects, return_inverse=True)
    shares = np.bincount(subject_of, successes) / np.bincount(subject_of)
    trials = len(shares)
    whole = math.floor(shares.sum() + 1e-9)
    if not whole:
        return 0.0
    more = np.arange(whole, trials + 1)
    log_factorials = np.r_[0, np.log(np.arange(1, trials + 1)).cumsum()]
    log_ways = log_factorials[trials] - log_factorials[more] - log_factorials[trials - more]
    low, high = 0.0, 1.0
    while high - low > 1e-6:
        share = (low + high) / 2
        chance = np.exp(log_ways + more * math.log(share) + (trials - more) * math.log1p(-share)).sum()
        low, high = (share, high) if chance < 1 - _CONFIDENCE else (low, share)
    return low


def _log_chances(a90s: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(a90s, slopes, 2 levels): of a miss at each level of size, and then of a hit."""
    logits = (_WANTED_LOGIT + _SLOPES[:, None] * np.log(levels / a90s[:, None])[:, None]).astype(np.float32)
    return -np.logaddexp(0, np.concatenate([logits, -logits], axis=2))


def _scatter(table: np.ndarray, counts: np.ndarray, best: int) -> float:
    """Of the likelihood ratio's root at the best a90, when subjects are resampled. Independent trials give 1."""
    subjects = len(counts)
    draws = np.random.default_rng(0).multinomial(subjects, np.full(subjects, 1 / subjects), _RESAMPLES)
    resampled = (draws @ counts).astype(np.float32)
    profiles = np.tensordot(table, resampled.T, 1).max(axis=1)
    ratios = 2 * (profiles.max(axis=0) - profiles[best])
    return math.sqrt(ratios.mean() * subjects / (subjects - 1))


def _student(freedom: int) -> float:
    """The quantile of Student's t, by Fisher's series. From four degrees of freedom on, it is good to 0.2%."""
    z = NormalDist().inv_cdf(_CONFIDENCE)
    terms = z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return sum(term / freedom**power for power, term in enumerate(terms))
