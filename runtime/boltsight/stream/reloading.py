"""Loading models and references while the daemon goes on, and what a reload may not change."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from boltsight.config import NOT_OURS, Config
from boltsight.errors import InputError
from boltsight.station import Engine

_RELOADED = {
    "task",
    "device",
    "threads",
    "invalid_markers",
    "apply_pose",
    "files",
    "bolts",
    "objects",
    "gpu",
    "inspection",
    "sensors",
}


def load_engine(
    get_config: Callable[[], Config], in_use: Engine | None, when_done: Callable[[], None]
) -> Future[tuple[Config, Engine]]:
    """Load and warm up in the background."""
    future: Future[tuple[Config, Engine]] = Future()

    def load() -> None:
        try:
            engine = Engine.load(config := get_config(), in_use)
            engine.warm_up()
            future.set_result((config, engine))
        except Exception as error:
            future.set_exception(error)
        when_done()

    threading.Thread(target=load, name="load", daemon=True).start()
    return future


def reread_config(reread: Callable[[], Config], in_use: Engine) -> Config:
    """A file that is empty, or half saved, is still a valid config. It must not end an inspection unnoticed."""
    config = reread()
    gone = in_use.references.keys() - config.inspection.paths.keys()
    for part in (each for each in gone if not _may_go(each, config)):
        what = "the default reference" if part is None else f"the part {part!r}"
        raise InputError(f"the config no longer has {what}. Is it cut short? If that is meant, restart the daemon")
    return config


def _may_go(part: str | None, config: Config) -> bool:
    """It was never inspected, or a person has taken it back."""
    aside = config.inspection.set_aside_folder(part)
    return bool((part and part.startswith(NOT_OURS)) or (aside and any(aside.glob("*.yaml"))))


def needing_a_restart(running: Config, reread: Config) -> list[str]:
    return [key for key, value in reread if key not in _RELOADED and value != getattr(running, key)]
