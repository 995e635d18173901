"""A history of one vehicle's extract judges its pass as the whole history does."""

from contextlib import closing

from trains.line import Line, of, scan

from boltsight.database import writing
from boltsight.history import naming
from boltsight.history.extracts import extract, make_history
from boltsight.history.fleet import list_vehicles


def test_a_vehicle_is_known_by_the_angles_of_one_that_was_merged_into_it(line, engine, tmp_path):
    coaches = {each.name: each.id for each in list_vehicles(line.rows) if each.part == "coach"}
    kept = coaches.pop("car 1")
    with writing(line.rows):
        naming.merge(line.rows, *coaches.values(), kept, "Kim", "")
    make_history(tmp_path / "alone", [extract(line.rows, "coach", "car 1")])
    with closing(Line(engine, tmp_path / "alone")) as alone:
        assert of(alone.train(scan("coach", 2)), "vehicle") == ["car 1"]
