"""What the API's routes share."""

import json
from typing import Annotated, Any, Self

from fastapi import Depends, Path, Query, Request, Response
from pydantic import Field

from boltsight.console.site import Depot
from boltsight.history.actions import Shown, check_all_shown
from boltsight.history.alarms import MOST_NAME, MOST_NOTE
from boltsight.history.schema import Rows
from boltsight.yaml_file import Strict

_MOST = (1 << 63) - 1


def _depot(request: Request) -> Depot:
    return request.app.state.depot


def _user(request: Request) -> str | None:
    return request.scope["user"]


OwnDepot = Annotated[Depot, Depends(_depot)]
User = Annotated[str | None, Depends(_user)]
Id = Annotated[int, Path(ge=0, le=_MOST)]
Count = Annotated[int, Query(ge=0, le=_MOST)]


class Signed(Strict):
    by: str = Field("", max_length=MOST_NAME, description="Who did it. Where there is a login, that name stands.")
    note: str = Field("", max_length=MOST_NOTE)


class ShownAlarm(Strict):
    id: int | str = Field(description="Its id or its uid.")
    version: int | None = Field(None, description="If it has another one by now, nothing is done to it.")

    @property
    def shown(self) -> Shown:
        return Shown(self.id, self.version)


class ClosingAll(Signed):
    """An action that closes all alarms of a vehicle."""

    alarms: list[ShownAlarm] | None = Field(None, description="Those that were shown. Any other is a 409.")

    def check_alarms(self, rows: Rows, parts: list[int]) -> None:
        if self.alarms is not None:
            check_all_shown(rows, parts, [each.shown for each in self.alarms])


class Answer(Response):
    """Records as they are: to validate a train's worth again would take longer than to read them."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content, default=vars, separators=(",", ":")).encode()


class Picture(Response):
    media_type = "image/jpeg"


class Spreadsheet(Response):
    media_type = "text/csv"

    @classmethod
    def named(cls, name: str, content: bytes) -> Self:
        return cls(content, headers={"Content-Disposition": f'attachment; filename="{name}"'})
