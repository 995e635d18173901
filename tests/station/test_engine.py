import shutil
from pathlib import Path

from boltsight.config import load_config
from boltsight.station import Engine

COVER = Path(__file__).parents[1] / "released/cover.yaml"


def test_a_reload_takes_over_what_has_not_changed_and_only_that(tmp_path):
    parts = {name: shutil.copy(COVER, tmp_path / f"{name}.yaml") for name in ("kept", "edited")}
    settings = {"task": "inspect", "device": "cpu", "inspection": {"parts": parts}}
    first = Engine.load(load_config(None, settings))
    parts["edited"].write_text(COVER.read_text().replace("B1", "A1", 1))
    second = Engine.load(load_config(None, settings), first)
    assert second.pipeline is first.pipeline
    assert second.references["kept"] is first.references["kept"]
    assert "A1" in second.references["edited"].by_id

    third = Engine.load(load_config(None, settings | {"invalid_markers": [7]}), second)
    assert third.pipeline.markers == (7,)
    assert third.references["kept"] is not second.references["kept"]
