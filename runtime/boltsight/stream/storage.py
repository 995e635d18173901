"""All that a daemon keeps or serves from its history, opened and closed together."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from boltsight.config import Config
from boltsight.history import History
from boltsight.history.baselines import Specimens
from boltsight.history.identities import StoredFleet
from boltsight.station import Station
from boltsight.stream.evidence import EvidenceKeeper
from boltsight.stream.history_writer import HistoryWriter
from boltsight.stream.webhook import Webhook


class Storage:
    """Making one opens the file. `name` is what a daemon has in common with its next start."""

    def __init__(
        self, config: Config, name: str, webhook: Webhook | None, wake: Callable[[], None], on_edit: Callable[[], None]
    ) -> None:
        folder, self._webhook = config.history.folder, webhook
        with ExitStack() as unowned:
            self.history = unowned.enter_context(closing(History(folder, name)))
            self._progress, self.unsent = self.history.progress(), self.history.unsent()
            self.writer = HistoryWriter(self.history, config.history, wake, on_edit)
            self._specimens = unowned.enter_context(closing(Specimens(folder)))
            self._identifier = unowned.enter_context(closing(StoredFleet(folder)))
            if webhook:
                webhook.start(folder, self.history.station)
            unowned.pop_all()
        self.writer.start()

    @property
    def status(self) -> dict[str, Any]:
        return {"open_alarms": self.writer.open_alarms, "webhook": self._webhook and self._webhook.status}

    def hand_to(self, station: Station, evidence: EvidenceKeeper | None) -> None:
        """It goes on with the passes that were open, and holds each vehicle against its own baselines."""
        station.restore(self._progress)
        specimens = evidence.noting(self._specimens) if evidence else self._specimens
        station.tell_vehicles_apart(specimens, self._identifier)

    def close(self) -> None:
        if self._webhook:
            self._webhook.close()
        self.writer.close()
        self._specimens.close()
        self._identifier.close()
