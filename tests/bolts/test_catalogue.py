import pytest

from boltsight.fasteners import KINDS, SIZES, fitting_size, nearest_size, shape_of


def name(kind, width, sigma=0.0):
    size = fitting_size(kind, width, sigma)
    return size and size.name


def test_sizes_follow_iso_and_din():
    names = [name("hex_head", width) for width in (16.1, 16.9, 18.1, 18.9, 22.2, 29.4, 31.8)]
    assert names == ["M10", "M10", "M12", "M12", "M14", "M20", "M22"]
    assert name("socket_cap", 44.6) == "M30"


def test_neighbours_are_told_apart():
    assert [name("hex_head", width) for width in (28.5, 30, 46, 50)] == ["3/4in", "M20", "M30", "M33"]


def test_a_metric_size_goes_before_an_inch_one_that_is_closer():
    assert name("nut", SIZES["1/2in"].flats[0]) == "M12"


def test_a_width_of_no_size_has_none_unless_it_is_rough():
    assert (name("hex_head", 25.3), name("hex_head", 25.3, 1.0)) == (None, "M16")
    assert nearest_size("hex_head", 25.3).name == "M16"


@pytest.mark.parametrize("kind", KINDS)
def test_each_metric_size_is_found_by_its_usual_width(kind):
    for size in (each for each in SIZES.values() if each.is_metric):
        assert fitting_size(kind, size.widths(kind)[0]) == size


def test_nothing_is_assumed_of_an_unlisted_kind():
    assert (shape_of("wing_nut").symmetry, name("wing_nut", 24)) == (1, None)
