"""From all that a pass has seen to its verdicts."""

from collections import defaultdict
from collections.abc import Sequence

from boltsight.inspection.fusion import Seen, agree, fused
from boltsight.inspection.measurement import Look
from boltsight.inspection.measurement.height_scale import HeightScale, height_scale_of
from boltsight.inspection.measurement.lift_scatter import with_pooled_scatter
from boltsight.inspection.verdicts.diagnosis import diagnosed
from boltsight.inspection.verdicts.enrolment import judge_enrolment
from boltsight.inspection.verdicts.fastener import judge
from boltsight.inspection.verdicts.records import WORST_FIRST, Judgement, Observation, Verdicts, unseen
from boltsight.reference import Limits, Reference
from boltsight.result import ALARMS, Cause


def decide(seen: Seen, reference: Reference, if_never_seen: Cause | None = None) -> Verdicts:
    """On the fasteners that were seen. With `if_never_seen` it is the whole pass, and lists the others too."""
    corrected, scales = _without_shared_errors(seen.looks, reference)
    looks = defaultdict[str, list[Look]](list)
    for look in seen.looks:
        looks[look.id].append(corrected[look])
    decided = {name: observation_of(fused(own), reference) for name, own in looks.items()}
    if if_never_seen is None:
        observations = sorted(decided.values(), key=lambda each: each.finding.verdict == "unexpected")
    else:
        never_seen = unseen(if_never_seen, "no frame saw it")
        listed = [
            decided.pop(bolt.id)
            if bolt.id in decided
            else Observation(never_seen.finding(bolt.id, bolt.head, reference), bolt.head)
            for bolt in reference.bolts
        ]
        observations = [*listed, *decided.values()]
    verdicts = Verdicts(observations, seen.changes, seen.covered)
    return diagnosed(verdicts, reference, seen.symptoms, scales, is_whole_pass=if_never_seen is not None)


def _without_shared_errors(
    looks: Sequence[Look], reference: Reference
) -> tuple[dict[Look, Look], dict[str | None, HeightScale]]:
    """Each look with what its scanner's other heads tell of its lift, and each scanner's height scale."""
    by_sensor = defaultdict[str | None, list[Look]](list)
    for look in sorted(looks, key=lambda look: look.head.center[reference.travel]):
        by_sensor[look.measurement.sensor].append(look)
    corrected, scales = dict[Look, Look](), dict[str | None, HeightScale]()
    for sensor, own in by_sensor.items():
        measurements = [look.measurement for look in own]
        if scale := height_scale_of(measurements):
            scales[sensor] = scale
            measurements = [scale.corrected(each) for each in measurements]
        for look, measured in zip(own, with_pooled_scatter(measurements), strict=True):
            # It no longer matters which scanner's it is.
            corrected[look] = look.but(measurement=measured.but(sensor=None))
    return corrected, scales


def observation_of(looks: Sequence[Look], reference: Reference) -> Observation:
    """From the looks at one fastener that could not be fused."""
    bolt = reference.by_id.get(looks[0].id)
    look, judgement = _deciding_look(looks, bolt.limits if bolt else reference.limits)
    return Observation(judgement.finding(look.id, look.head, reference), look.head, look)


def _deciding_look(looks: Sequence[Look], limits: Limits) -> tuple[Look, Judgement]:
    """Of looks that could not be fused. An alarm stands, as a bolt can come loose between two frames.

    But a look that is too weak for an alarm still keeps the fastener from being `ok` where it contradicts that.
    """
    judged = [(look, _judge(look, limits)) for look in looks]
    if alarms := [each for each in judged if each[1].verdict in ALARMS]:
        return min(alarms, key=lambda each: WORST_FIRST.index(each[1].verdict))
    unclear = [each for each in judged if each[1].verdict == "unseen"]
    sound = next((each for each in judged if each[1].verdict == "ok"), None)
    if sound is None:
        return max(unclear, key=lambda each: _knowledge(*each))
    for look, judgement in unclear:
        measured = look.measurement
        shows_something = measured.presence not in ("blank", "obscured")
        if shows_something and not agree(measured, sound[0].measurement):
            return look, unseen("conflict", f"two looks disagree: {sound[1].reason}; but {judgement.reason}")
    return sound


def _judge(look: Look, limits: Limits) -> Judgement:
    return (judge_enrolment if look.measurement.enrolment else judge)(look.measurement, limits)


def _knowledge(look: Look, judgement: Judgement) -> tuple[bool, ...]:
    """Of looks that are all `unseen`, the one that has seen most gives the reason."""
    measured = look.measurement
    has_candidate = bool(measured.enrolment and measured.enrolment.candidate)
    return has_candidate, judgement.cause != "unaligned", measured.presence == "there", measured.presence != "blank"
