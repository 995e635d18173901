"""Scans and recordings through a station that inspects, and the files that cover all their passes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from boltsight.config import Config
from boltsight.formats.arrivals import Arrival, Cut, Stop
from boltsight.history import opened
from boltsight.history.baselines import Specimens
from boltsight.history.identities import StoredFleet
from boltsight.history.recording import recorded
from boltsight.reference import Reference
from boltsight.result import ALARMS, Result
from boltsight.station import Engine, Event, FrameDone, FrameJob, PassSummary, Station
from boltsight.tags import name_of

#: `read` holds named vehicles against their baselines, and `write` also stores the passes, as a daemon does.
HistoryUse = Literal["none", "read", "write"]
Feed = Iterable[Arrival | Cut | Stop]


def history_use(reference: Path | None, vehicle: str | None, *, stores: bool) -> HistoryUse:
    """A reference that is given outright is what the scans are to be held against, whichever vehicle they name."""
    if stores:
        return "write"
    return "none" if reference and not vehicle else "read"


class InspectionRun:
    """`with_patches` keeps each bolt's points, which a report's close-ups need. `vehicle` is for frames without one.

    With `only_pass`, frames are grouped into passes as a daemon does, and only that one's summaries count.
    `amend` has the last word on each of those.
    """

    def __init__(
        self,
        engine: Engine,
        config: Config,
        *,
        with_patches: bool = False,
        history: HistoryUse = "none",
        vehicle: str | None = None,
        only_pass: str | None = None,
        amend: Callable[[PassSummary], PassSummary] = lambda summary: summary,
    ) -> None:
        self._engine, self._config, self._with_patches = engine, config, with_patches
        self._history, self._vehicle, self._only_pass = history, vehicle, only_pass
        self._amend = amend
        self._latest: dict[tuple[str, int], PassSummary] = {}
        #: Each frame's result, without what is large; and what the recordings lack.
        self.results: list[Result] = []
        self.cuts: list[str] = []

    @property
    def summaries(self) -> list[PassSummary]:
        """The last revision of each, in the order in which they first ended."""
        return list(self._latest.values())

    @property
    def is_sound(self) -> bool:
        """Whether there was a pass, every one is sound, and nothing was refused or cut short."""
        is_whole = not (self.cuts or any(result.error for result in self.results))
        return is_whole and bool(self.summaries) and all(summary.sound for summary in self.summaries)

    @property
    def is_one_result(self) -> bool:
        """Whether there was one frame, which named no pass, and nothing is amiss but for its verdicts."""
        if self._history == "write" or len(self.results) != 1 or len(self.summaries) != 1:
            return False
        (summary,) = self.summaries
        return summary.pass_label is None and summary.is_whole

    def results_of(self, feed: Feed) -> Iterator[Result]:
        """A lone frame's result lists every bolt. So the first one waits until there is a second, or none."""
        first = None
        for event in self._events(feed):
            if isinstance(event, PassSummary) and self._only_pass in (None, name_of(event.pass_label)):
                self._latest[event.key] = self._amend(event)
            elif isinstance(event, FrameDone):
                self.results.append(replace(event.examined.result.without_rows, inspection=None))
                if len(self.results) == 1:
                    first = event.examined.without_points
                    continue
                yield from (each.result for each in (first, event.examined) if each)
                first = None
        if first and first.inspection and self.is_one_result:
            findings, (summary,) = first.inspection.in_units(first.result.units, listing_all=True)[0], self.summaries
            told = {name: getattr(summary, name) for name in ("outcome", "coverage", "uncompared")}
            yield replace(first.result, inspection=findings, **told)
        elif first:
            yield first.result

    def write(self, report: Path | None, csv: Path | None, picture: Path | None) -> None:
        summaries = sorted(self.summaries, key=_worst_first)
        if csv:
            from boltsight.report.csv import write_findings

            write_findings(csv, summaries)
        if picture:
            from boltsight.report.part_picture import reference_picture
            from boltsight.report.picture import save_picture

            drawable = [(each.reference, each.verdicts) for each in summaries if each.reference]
            # The file must not be left saying an older outcome.
            picture.unlink(missing_ok=True)
            for reference, verdicts in drawable[:1]:
                save_picture(reference_picture(reference, verdicts), picture)
        if report:
            from boltsight.report.page import describe_models, write_inspection_page

            models = describe_models(self._engine.pipeline.models)
            write_inspection_page(report, summaries, self.results, self.cuts, models)

    def _events(self, feed: Feed) -> Iterator[Event]:
        station = Station(self._engine, self._config, self._work, one_pass=self._only_pass is None)
        folder = self._config.history.folder
        with ExitStack() as resources:
            rows = resources.enter_context(opened(folder, create=True)) if self._history == "write" else None
            if self._history != "none":
                specimens = cache(lambda: resources.enter_context(closing(Specimens(folder))))
                fleet = resources.enter_context(closing(StoredFleet(folder)))
                station.tell_vehicles_apart(partial(self._specimen, specimens), fleet)
            events = station.run(self._noted(feed))
            yield from recorded(rows, events) if rows else events

    def _specimen(
        self,
        specimens: Callable[[], Specimens],
        part: str | None,
        vehicle: str | None,
        start_ns: int | None,
        reference: Reference,
    ) -> Reference:
        """Unless asked to write to it, only a named vehicle is a cause to open the history."""
        return specimens()(part, vehicle, start_ns, reference) if vehicle or self._history == "write" else reference

    def _noted(self, feed: Feed) -> Feed:
        """Its cuts are kept, and its frames get the vehicle."""
        for entry in feed:
            self.cuts += [entry.reason] if isinstance(entry, Cut) else []
            if self._vehicle and isinstance(entry, Arrival) and entry.message.tags.vehicle is None:
                entry = replace(
                    entry, message=replace(entry.message, header={**entry.message.header, "vehicle": self._vehicle})
                )
            yield entry

    def _work(self, job: FrameJob) -> None:
        if job.work:
            examined = job.work(False)
            job.settle(examined if self._with_patches else examined.without_points)


def _worst_first(summary: PassSummary) -> tuple[bool, list[int]]:
    counts = summary.counts
    return summary.sound, [-counts[name] for name in (*ALARMS, "changes", "unseen")]
