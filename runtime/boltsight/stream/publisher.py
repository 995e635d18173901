"""A station's events are stored, counted and then sent, in that order."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, get_args

from boltsight.formats.wire.results import ALARM, DETECTIONS, PASS
from boltsight.history import summary_key
from boltsight.result import Diagnosis, DiagnosisCause, Outcome, Result, Verdict, published
from boltsight.station import Event, FrameDone, FrameJob, PassSummary, SenderRestarted
from boltsight.station.engine import BEHIND
from boltsight.stream import logs
from boltsight.stream.health import Vitals
from boltsight.stream.history_writer import HistoryWriter
from boltsight.stream.outlet import Outlet
from boltsight.stream.storage import Storage

Reply = Callable[[list[bytes]], None]


class Publisher:
    def __init__(self, outlet: Outlet, vitals: Vitals, counts: Counter[str]) -> None:
        self.outlet, self._vitals, self._counts = outlet, vitals, counts
        self._writer: HistoryWriter | None = None
        #: For jobs whose results are owed to a requester.
        self.replies: dict[FrameJob, Reply] = {}
        self._outcomes = dict.fromkeys(get_args(Outcome), 0)
        self._verdicts = dict.fromkeys(get_args(Verdict), 0)
        self._diagnoses = dict.fromkeys(get_args(DiagnosisCause), 0)
        # Of the last pass that had verdicts.
        self._last_diagnosis: Diagnosis | None = None
        # When a frame last failed and why, and whether a frame with something in view has been done since.
        self._last_error: tuple[float, str | None] | None = None
        self._has_recovered = False

    @property
    def status(self) -> dict[str, Any]:
        sound, last_error = self._outcomes["sound"], None
        if self._last_error:
            failed_at, cause = self._last_error
            last_error = {"age_s": round(time.monotonic() - failed_at, 1), "error": cause}
        return {
            "passes": {"sound": sound, "unsound": sum(self._outcomes.values()) - sound},
            "outcomes": dict(self._outcomes),
            "verdicts": dict(self._verdicts),
            "diagnoses": dict(self._diagnoses),
            "last_diagnosis": published(self._last_diagnosis),
            "last_error": last_error and last_error | {"has_recovered": self._has_recovered},
        }

    def keep(self, storage: Storage) -> None:
        """From now on, and first send what an earlier run could not."""
        self._writer = storage.writer
        for key, body in storage.unsent:
            self.outlet.publish(PASS, body, key)

    def due(self, events: Sequence[Event]) -> Sequence[Event]:
        """Takes new events, and gives those that may now be counted and sent."""
        return self._writer.due(events) if self._writer else events

    @property
    def is_busy(self) -> bool:
        return bool(self._writer and self._writer.is_busy)

    @property
    def unstored(self) -> list[PassSummary]:
        return self._writer.unstored if self._writer else []

    def count(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, FrameDone):
                self._count_frame(event)
            elif isinstance(event, PassSummary):
                self._count_summary(event)
            elif isinstance(event, SenderRestarted):
                logs.warning("sender restarted", **vars(event))

    def send(self, events: Sequence[Event]) -> None:
        told = (event for event in events if isinstance(event, FrameDone | PassSummary))
        for shares, group in groupby(told, self._may_share_a_result):
            if shares:
                for result in merge_dropped(each.examined.result for each in group if isinstance(each, FrameDone)):
                    self.outlet.publish(DETECTIONS, result.to_dict())
                continue
            for event in group:
                if isinstance(event, PassSummary):
                    self.outlet.publish(PASS, event.to_dict(), None if event.pending else summary_key(event))
                else:
                    self._send_frame(event)
        for number, body in self._writer.take_alarms() if self._writer else ():
            self.outlet.publish(ALARM, body, number)
        self.outlet.send_waiting()
        self.note_sent()

    def note_sent(self) -> None:
        if self._writer:
            self._writer.note_sent(self.outlet.take_sent())

    def _may_share_a_result(self, event: FrameDone | PassSummary) -> bool:
        """A request is owed a result of its own."""
        is_dropped = isinstance(event, FrameDone) and event.examined.result.status == "dropped"
        return is_dropped and isinstance(event, FrameDone) and event.job not in self.replies

    def _send_frame(self, done: FrameDone) -> None:
        message = self.outlet.publish(DETECTIONS, done.examined.result.to_dict())
        if reply := self.replies.pop(done.job, None):
            reply(message)

    def _count_frame(self, done: FrameDone) -> None:
        result = done.examined.result
        self._counts[result.status if done.job.received else "missed"] += result.frames or 1
        self._counts["behind"] += result.skipped.get("objects") == BEHIND
        for stage, milliseconds in result.timings_ms.items():
            self._vitals.stages.labels(stage).observe(milliseconds / 1000)
        if result.status != "ok":
            logs.warning(f"frame {result.status}", where=result.reason, seq=result.seq, error=result.error)
        if result.status == "error":
            self._last_error, self._has_recovered = (time.monotonic(), result.error), False
        elif result.points:
            self._has_recovered = True

    def _count_summary(self, summary: PassSummary) -> None:
        if summary.not_ours:  # it is not sound, but neither is anything amiss
            return logs.info("pass ended", **logs.of_a_pass(summary))
        self._outcomes[summary.outcome] += 1
        if summary.verdicts:
            self._last_diagnosis = summary.diagnosis
        if summary.diagnosis:
            self._diagnoses[summary.diagnosis.cause] += 1
        for finding in summary.findings:
            self._verdicts[finding.verdict] += 1
        for name, share in vars(summary.coverage).items():
            self._vitals.coverage.labels(name).observe(share)
        # Not a warning, which would be held back if it followed another.
        (logs.info if summary.sound else logs.error)("pass ended", **logs.of_a_pass(summary))


def merge_dropped(results: Iterable[Result]) -> list[Result]:
    """Each unbroken run of one sender's dropped frames becomes one result."""
    merged: list[Result] = []
    runs: dict[str, int] = {}
    for result in results:
        sender = repr((result.source, result.header, result.reason))
        if sender in runs and _continues(run := merged[runs[sender]], result):
            merged[runs[sender]] = replace(run, frames=(run.frames or 0) + (result.frames or 0))
        else:
            runs[sender] = len(merged)
            merged.append(result)
    return merged


def _continues(run: Result, result: Result) -> bool:
    return result.seq == (None if run.seq is None else run.seq + (run.frames or 0))
