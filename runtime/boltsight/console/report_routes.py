"""The API of the report on a period."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from boltsight.console.requests import Answer, Count, OwnDepot, Spreadsheet
from boltsight.errors import InputError
from boltsight.history.periods import ENDINGS, PeriodReport, VehicleFigures, report_of
from boltsight.report.csv import as_csv
from boltsight.report.words import moment

router = APIRouter(tags=["report"])

_USUAL_PERIOD_NS = 30 * 24 * 3600 * 10**9
_COLUMNS = (
    *("from", "until", "vehicle", "parts", "passes", "last_seen", "fasteners", "checked", "checked_share"),
    *("longest_unchecked", "longest_unchecked_count", "unchecked_since", "was_checked", "opened", "still_open"),
    *ENDINGS,
)


def _report(depot: OwnDepot, since_ns: Count | None = None, until_ns: Count | None = None) -> PeriodReport:
    until_ns = time.time_ns() if until_ns is None else until_ns
    since_ns = max(0, until_ns - _USUAL_PERIOD_NS) if since_ns is None else since_ns
    if since_ns >= until_ns:
        raise InputError("a period must begin before it ends")
    with depot.reading() as rows:
        return report_of(rows, since_ns, until_ns)


Asked = Annotated[PeriodReport, Depends(_report)]


@router.get("/report", response_model=PeriodReport)
def get_report(report: Asked) -> Response:
    """From `since_ns` up to `until_ns`. By default it ends now, and is 30 days long."""
    return Answer(report)


@router.get("/report.csv", response_class=Spreadsheet)
def get_report_as_csv(report: Asked) -> Response:
    """A row for each vehicle."""
    period = {"from": moment(report.since_ns), "until": moment(report.until_ns)}
    return Spreadsheet.named("report.csv", as_csv(_COLUMNS, ({**period, **_row(each)} for each in report.vehicles)))


def _row(figures: VehicleFigures) -> Mapping[str, Any]:
    row = {**vars(figures), "parts": ", ".join(filter(None, figures.parts))}
    row |= {ending: figures.ended[ending] for ending in ENDINGS}
    row["last_seen"] = figures.last_seen_ns and moment(figures.last_seen_ns)
    row["checked_share"] = figures.checked / max(1, figures.fasteners)
    if longest := figures.longest_unchecked:
        row |= {"longest_unchecked": longest.bolt, "longest_unchecked_count": longest.count}
        row |= {"unchecked_since": moment(longest.since_ns), "was_checked": str(longest.was_checked).lower()}
    return row
