"""What only the course of a vehicle's passes shows: turns past a flat, slow drifts, and fasteners that stay unseen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from boltsight.inspection.certainty import LEAST_WITNESSES
from boltsight.inspection.verdicts.fastener import ALARM_SIGMAS
from boltsight.reference import Expected, Limits
from boltsight.result import Finding, Verdict

#: A stored verdict is its place here, so new ones go to the end.
VERDICTS: Sequence[Verdict] = ("ok", "loose", "missing", "unseen", "unexpected", "unlocked")
assert set(VERDICTS) == set(get_args(Verdict))
#: One pass's reading of one seat, as it is stored. NaN stands for what was not measured.
READING = np.dtype(
    [("seat", "<i4"), ("verdict", "u1")]
    + [(name, "<f4") for name in ("turn_deg", "total_turn_deg", "lift_mm", "turn_sigma", "lift_sigma")]
)

# A fastener that was not seen in so many passes in a row needs a person's look.
_OVERDUE_PASSES = 5
# A bolt that is `ok` is on its way once it has moved by this share of its limit.
_CREEPING_SHARE = 0.5
# A baseline's own error is in every reading alike, so a drift takes a slope, of so many standard deviations.
_SLOPE_SIGMAS = 4.0


@dataclass(frozen=True)
class Trend:
    cause: Literal["creeping", "overdue"]
    reason: str


def readings_of(seats: np.ndarray, findings: Sequence[Finding]) -> np.ndarray:
    """What a doubted pass has read may be of another specimen, and is left out."""
    readings = np.zeros(len(seats), READING)
    readings["seat"] = seats
    readings["verdict"] = [VERDICTS.index(each.verdict) for each in findings]
    measured = [(f.turn_deg, f.total_turn_deg, f.lift_mm, f.sigma.turn_deg, f.sigma.lift_mm) for f in findings]
    table = np.array(measured, float).reshape(-1, 5)
    table[[each.cause == "doubted" for each in findings]] = np.nan
    for name, column in zip((READING.names or ())[2:], table.T, strict=True):
        readings[name] = column
    return readings


def with_totals(
    findings: Sequence[Finding], bolts: Sequence[Expected], earlier: np.ndarray, *, is_same_specimen: bool
) -> list[Finding]:
    """With each turn followed past its head's symmetry. `earlier` is (passes, bolts) readings, the latest last."""
    now = readings_of(np.zeros(len(findings)), findings)
    totals = _total_turns(earlier, now, 360 / np.array([bolt.head.symmetry for bolt in bolts]))
    followed = list(findings)
    for at in np.flatnonzero(np.isfinite(totals)).tolist():
        followed[at] = replace(findings[at], total_turn_deg=round(float(totals[at]), 3))
        if is_same_specimen:
            followed[at] = _by_its_total(followed[at], bolts[at].limits)
    return followed


def trends_of(findings: Sequence[Finding], bolts: Sequence[Expected], table: np.ndarray) -> Iterator[Trend | None]:
    """For each bolt. `table` is (passes, bolts) readings, and its last row has these findings."""
    turn_limits = np.array([np.inf if bolt.limits.turn_deg == "off" else bolt.limits.turn_deg for bolt in bolts])
    is_turning = creeping(table["total_turn_deg"], table["turn_sigma"], turn_limits)
    is_rising = creeping(table["lift_mm"], table["lift_sigma"], np.array([bolt.limits.lift_mm for bolt in bolts]))
    unseen_passes = (table["verdict"][-_OVERDUE_PASSES:] == VERDICTS.index("unseen")).sum(axis=0)
    for at, found in enumerate(findings):
        if is_turning[at] or is_rising[at]:
            moved = f"{found.total_turn_deg:+.1f}°" if is_turning[at] else f"{found.lift_mm:+.2f} mm"
            yield Trend("creeping", f"it drifts from pass to pass, and is now at {moved}")
        # The pass's diagnosis speaks for the fasteners that it has put in doubt.
        elif unseen_passes[at] == _OVERDUE_PASSES and found.cause != "doubted":
            yield Trend("overdue", f"unseen in {_OVERDUE_PASSES} passes in a row; last, {found.reason}")
        else:
            yield None


def may_be_creeping(found: Finding, limits: Limits) -> bool:
    return limits.share_used(found.turn_deg, found.lift_mm) > _CREEPING_SHARE


def is_creeping(found: Finding, limits: Limits) -> bool:
    """By this reading alone."""
    turn, lift = (
        value if value and abs(value) > ALARM_SIGMAS * (sigma or 0) else None
        for value, sigma in ((found.turn_deg, found.sigma.turn_deg), (found.lift_mm, found.sigma.lift_mm))
    )
    return limits.share_used(turn, lift) > _CREEPING_SHARE


def _total_turns(earlier: np.ndarray, now: np.ndarray, flats_deg: np.ndarray) -> np.ndarray:
    """Each turn with the whole flats that bring it nearest to its last total.

    A reading beyond half a flat was told by marks or by the lift. Those know better, as does a lift that has gone.
    """
    latest = (np.isfinite(earlier["total_turn_deg"]) * np.arange(len(earlier))[:, None]).argmax(axis=0)
    last = earlier[latest, np.arange(len(now))]
    turns = now["turn_deg"]
    had_lifted = abs(last["lift_mm"]) > ALARM_SIGMAS * last["lift_sigma"]
    is_told = (abs(turns) > flats_deg / 2) | (had_lifted & (abs(now["lift_mm"]) < abs(last["lift_mm"]) / 2))
    flats = np.nan_to_num(np.rint((last["total_turn_deg"] - turns) / flats_deg))
    return np.where(is_told, turns, turns + flats_deg * flats)


def _by_its_total(found: Finding, limits: Limits) -> Finding:
    """A head that spins without lifting looks sound again at each flat."""
    total, limit = found.total_turn_deg or 0, limits.turn_deg
    has_no_flats = abs(total - (found.turn_deg or 0)) < 1
    if found.verdict == "loose" or has_no_flats or limit == "off" or abs(total) <= limit:
        return found
    reason = f"turned {total:+.1f}° since its baseline, followed from pass to pass (limit {limit:g}°)"
    return replace(found, verdict="loose", cause=None, reason=reason)


def creeping(values: np.ndarray, sigmas: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Of (passes, seats) readings: which seats drift steadily, and are now past a share of their limit."""
    found = np.zeros(len(limits), bool)
    for seat in np.flatnonzero(abs(values[-1]) > _CREEPING_SHARE * limits):
        is_read = np.isfinite(values[:, seat])
        if is_read.sum() >= LEAST_WITNESSES:
            own = values[is_read, seat] * np.sign(values[-1, seat])
            found[seat] = _rises_past(own, float(np.median(sigmas[is_read, seat])), _CREEPING_SHARE * limits[seat])
    return found


def _rises_past(values: np.ndarray, sigma: float, level: float) -> bool:
    """A bolt may hold for many passes before it moves. So a line is fitted for each onset, and is level up to that."""
    passes = np.arange(len(values))
    onsets = passes[: len(values) - LEAST_WITNESSES + 1]
    ramps = np.maximum(passes - onsets[:, None], 0.0)
    ramps -= ramps.mean(axis=1, keepdims=True)
    ramps /= np.linalg.norm(ramps, axis=1, keepdims=True)
    rises = ramps @ values
    lines = values.mean() + rises[:, None] * ramps
    scatters = np.sqrt(np.square(values - lines).sum(axis=1) / (len(values) - 2))
    # Each onset is one more chance for noise to look like a rise. The nth is given 1 / n² of the first one's chance.
    least_sigmas = np.sqrt(_SLOPE_SIGMAS**2 + 2 * np.log(np.square(onsets + 1)))
    return bool(((rises > least_sigmas * np.maximum(scatters, sigma)) & (lines[:, -1] > level)).any())
