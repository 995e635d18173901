from dataclasses import replace

import numpy as np
import pytest
from inspection.plates import plate, points_of
from objects.scenery import box, lidar_view, turned

from boltsight import ObjectClassifier, Pipeline
from boltsight.cloud import admit
from boltsight.errors import InputError
from boltsight.objects import ObjectDetector
from boltsight.objects.naming import Namer
from boltsight_training.objects import street
from boltsight_training.objects.meshes import surface_points
from boltsight_training.simulator import pose, random_scan, solids


@pytest.fixture(scope="module")
def classifier():
    return ObjectClassifier()


@pytest.fixture(scope="module")
def both():
    return Pipeline(device="cpu")


def chair():
    legs = [box((0.04, 0.04, 0.45), (x, y, 0)) for x in (-0.2, 0.2) for y in (-0.2, 0.2)]
    parts = [*legs, box((0.45, 0.45, 0.04), (0, 0, 0.45)), box((0.45, 0.04, 0.5), (0, 0.2, 0.45))]
    return surface_points(np.concatenate(parts), 6000, np.random.default_rng(0))


def on_a_floor(thing):
    size = np.ptp(thing, axis=0).max()
    floor = np.random.default_rng(0).uniform(-1.5, 1.5, (30_000, 3)) * [size, size, 0]
    return admit(np.r_[floor, thing] + 100, "m")


def test_a_chair_is_a_chair_at_any_place_scale_heading_and_point_count(classifier):
    clouds = [chair(), 1e3 * chair() + 5e8, turned(chair(), 140), chair()[:64], (chair() * 100).astype(int)]
    probabilities = classifier.probabilities(clouds)
    assert [classifier.classes[best] for best in probabilities.argmax(1)] == ["chair"] * 5
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(probabilities[0], probabilities[1], atol=1e-3)


@pytest.mark.parametrize("cloud", [chair(), chair()[:700], np.argwhere(np.ones((14, 9, 12)))], ids=len)
def test_the_order_of_a_shapes_points_has_no_say(classifier, cloud):
    first, *others = classifier.probabilities([cloud, cloud[::-1], np.random.default_rng(0).permutation(cloud)])
    np.testing.assert_allclose(others, [first] * 2, atol=1e-6)


def test_no_shapes_and_degenerate_ones(classifier):
    assert classifier.probabilities([]).shape == (0, 40)
    assert np.isfinite(classifier.probabilities([np.ones((1, 3)), np.ones((50, 3)), np.eye(3)])).all()


@pytest.mark.parametrize("cloud", [np.empty((0, 3)), np.ones((5, 2)), np.full((5, 3), np.nan), np.ones(3)])
def test_what_is_no_shape_is_refused(classifier, cloud):
    with pytest.raises(InputError, match="a shape"):
        classifier.probabilities([cloud])


def test_a_surely_named_thing_is_not_parted_at_its_creases(detector):
    assert [one.label for one in detector.detect(on_a_floor(0.9 * chair()))] == ["chair"]


@pytest.mark.parametrize("scale", [0.04, 4])
def test_a_chair_of_no_chairs_size_is_unknown(detector, scale):
    assert {one.label for one in detector.detect(on_a_floor(scale * chair()))} == {"unknown"}


@pytest.mark.parametrize(("classes", "label"), [(["chair", "cup"], "chair"), (["stool", "plant"], "unknown")])
def test_narrowed_classes_give_unknown_and_never_the_next_best(classes, label):
    assert [one.label for one in ObjectDetector(classes=classes).detect(on_a_floor(0.9 * chair()))] == [label]


def test_a_class_that_the_model_lacks_is_named_in_the_error():
    with pytest.raises(InputError, match=r"no class 'tram'; it has airplane"):
        ObjectDetector(classes=["car", "tram"])


def test_an_unsure_model_gives_unknown(classifier):
    namer, fits, probabilities = Namer(classifier, None), np.ones(40, bool), np.zeros(41)
    probabilities[[7, 24, 40]] = 0.45, 0.4, 0.15
    assert namer.name(probabilities, fits) == ("unknown", pytest.approx(0.55))
    fits[24] = False
    assert namer.name(probabilities, fits) == ("car", pytest.approx(0.45 / 0.66))


def test_a_person_and_a_car_in_a_lidar_sweep_are_named(detector):
    rng = np.random.default_rng(99)
    person, car = (
        np.add(street.person(rng).triangles, [-3, 10, 0]),
        np.add(turned(street.car(rng).triangles, 80), [3, 9, 0]),
    )
    points, _ = lidar_view([box((90, 90, 1), (0, 0, -1)), person, car])
    assert [one.label for one in detector.detect(admit(points, "m"))] == ["car", "person"]


def test_a_generated_sweep_shows_the_near_side_of_a_body():
    rng = np.random.default_rng(0)
    for _ in range(10):
        points = street.swept(lambda _: street.Figure(box((3, 3, 2.5)), 0, roughness=0), rng)
        assert np.ptp(points[:, 0]) < 1e-3
        assert 0.5 < np.ptp(points[:, 1]) <= 3


def test_nothing_on_a_machined_part_gets_a_name_but_a_piece_of_pipe(detector):
    rng, families = np.random.default_rng(0), ("plate", "cover", "flange", "bracket", "housing", "crowd")
    scans = {family: random_scan(rng, family)[2].points for family in families}
    labels = [(family, one.label) for family in families for one in detector.detect(admit(scans[family], "mm"))]
    assert len(labels) > 30
    # One piece of the flange is round, and has the size of a cup: 90 mm across and 75 mm high.
    assert [(family, label) for family, label in labels if label != "unknown"] in ([], [("flange", "cup")])


@pytest.mark.parametrize("family", ["plate", "cover", "flange", "bracket", "housing", "crowd", "tread", "pockets"])
def test_with_both_tasks_a_part_is_one_thing_and_its_fasteners_are_none(both, family):
    result = both.detect(random_scan(np.random.default_rng(3), family)[2].points, "mm")
    labels = result.labels()
    assert result.bolts
    # The pipe under a flange is taken for the support, and its pieces for things that stand on it.
    assert [one.label for one in result.objects] in ([], ["unknown"] * (4 if family == "flange" else 1))
    assert not (labels["bolt"] * labels["object"]).any()


def test_a_tall_thing_on_a_fastened_part_is_listed(both):
    part = plate(extent=(330, 200))
    points = points_of(
        replace(part, body=(*part.body, replace(solids.box(50, 60, 0, 110), T_part_solid=pose(125, 0)))), 0, tilt_deg=20
    )
    result = both.detect(points, "mm")
    assert len(result.bolts) == 6
    assert [one.center[0] for one in result.objects] == [pytest.approx(125, abs=8)]
