"""The messages that go out: their topics, and a published result as a record again."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from boltsight.errors import InputError
from boltsight.result import (
    SCHEMA,
    Bolt,
    Change,
    Coverage,
    DetectedObject,
    Diagnosis,
    Finding,
    FindingSigma,
    Result,
    Uncertainty,
)

DETECTIONS, STATUS, PASS, ALARM, RECEIPT = b"detections", b"status", b"pass", b"alarm", b"received"

Record = TypeVar(
    "Record", Result, Bolt, Change, Coverage, DetectedObject, Diagnosis, Finding, FindingSigma, Uncertainty
)


def parse_result(body: Mapping[str, Any]) -> Result:
    """The inverse of `Result.to_dict`, but for the detections' rows, which are not published."""
    if body.get("schema") != SCHEMA:
        raise InputError(f"a result has schema {body.get('schema')!r:.20}, but this release reads {SCHEMA}")
    lists = {
        "bolts": lambda item: _record(Bolt, {**item, "sigma": _record(Uncertainty, item["sigma"])}),
        "objects": lambda item: _record(DetectedObject, item),
        "inspection": parse_finding,
        "changes": _change,
    }
    parsed = {name: list(map(parse, body[name])) for name, parse in lists.items() if body.get(name) is not None}
    coverage = body.get("coverage") and _record(Coverage, body["coverage"])
    diagnosis = body.get("diagnosis") and _record(Diagnosis, body["diagnosis"])
    return _record(Result, {**body, **parsed, "coverage": coverage, "diagnosis": diagnosis})


def parse_verdicts(summary: Mapping[str, Any]) -> tuple[list[Finding], list[Change]]:
    return list(map(parse_finding, summary["inspection"] or ())), list(map(_change, summary["changes"] or ()))


def _change(item: Mapping[str, Any]) -> Change:
    return _record(Change, {**item, "center": tuple(item["center"]), "extent": tuple(item["extent"])})


def parse_finding(item: Mapping[str, Any]) -> Finding:
    sigma = _record(FindingSigma, item.get("sigma", {}))
    return _record(Finding, {**item, "center": tuple(item["center"]), "sigma": sigma})


def _record(kind: type[Record], values: Mapping[str, Any]) -> Record:
    return kind(**{entry.name: values[entry.name] for entry in fields(kind) if entry.name in values})
