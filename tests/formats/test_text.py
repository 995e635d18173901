import re

import numpy as np
import pytest
from formats.samples import GOCATOR, POINTS, rows
from numpy.testing import assert_array_equal

from boltsight import InputError
from boltsight.formats import read_frames

CSV = "x,y,z\n" + rows("{},{},{}")
SAVED = {
    "spaces": rows(),
    "aligned": rows("  {:10.3f} {:10.3f} {:10.3f}  "),
    "aligned by tabs": rows("{}\t\t{}\t\t{}"),
    "exponents": rows("{:+.8E} {:+.8E} {:+.8E}"),
    "no last line end": rows().rstrip(),
    "crlf and bom": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "titles": "Bogie 7, left side\nScanned 2026-01-05 12:00\n\n" + CSV,
    "title without a header": "Scan of bogie 7\n" + rows(),
    "padded title": "Bogie 7,,\n,,\n" + CSV + ",,\n,,\n",
    "blank lines and comments": "# one\n" + rows().replace("\n", "\n\n", 3) + "// two\n",
    "quoted upper case": '"X","Y","Z"\n' + rows('"{}","{}","{}"'),
    "tabs": CSV.replace(",", "\t"),
    "comma and space": CSV.replace(",", ", "),
    "trailing separator": CSV.replace("\n", ",\n"),
    "decimal commas": "sep=;\n" + CSV.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": rows("{}\t{}\t{}").replace(".", ","),
    "decimal commas and spaces": rows().replace(".", ","),
    "decimal commas in quotes": rows('"{}","{}","{}"').replace(".", ","),
    "columns by name": "name,Z,intensity,X,Y\n" + rows('"p, 1",{2},9,{0},{1}'),
    "pandas": ",x,y,z\n" + rows("4,{},{},{}"),
    "pandas with tabs": "\tx\ty\tz\n" + rows("4\t{}\t{}\t{}"),
    "paraview": '"id","Points:0","Points:1","Points:2"\n' + rows("4,{},{},{}"),
    "commented header": "# id x y z\n" + rows("4 {} {} {}"),
    "a row of units": CSV.replace("\n", "\nmm,mm,mm\n", 1),
    "cloudcompare": "//X,Y,Z,R,G,B\n12\n" + rows("{},{},{},1,2,3"),
    "names that differ as axes do": "Xw Yw Zw\n" + rows(),
    "numbered names": "V1,V2,V3\n" + rows("{},{},{}"),
    "only units": "mm;mm;mm\n" + rows("{};{};{}"),
    "unknown names of three columns": "a,b,c\n" + rows("{},{},{}"),
}


@pytest.mark.parametrize("how", SAVED)
def test_text_reads_the_same_however_it_was_saved(read, how):
    assert_array_equal(read("a.csv", SAVED[how]).points, POINTS)


def test_a_title_in_a_windows_code_page(read):
    assert_array_equal(read("a.csv", ("Prüfung\n" + CSV).encode("cp1252")).points, POINTS)


def test_a_long_file_gives_every_row_and_the_right_line_number(read):
    many = np.tile(POINTS, (8000, 1))
    text = rows(points=many)
    assert_array_equal(read("a.xyz", text).points, many)
    with pytest.raises(InputError, match="line 96001: 'x'"):
        read("a.xyz", text + "1 2 x\n")


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A", "#DIV/0!", "-nan(ind)", "1.#QNAN"])
def test_a_missing_number_keeps_its_row(read, cell):
    points = read("a.csv", f"{cell},2,3\n4,5,6\n{cell},8,9\n").points
    assert_array_equal(points, [[np.nan, 2, 3], [4, 5, 6], [np.nan, 8, 9]])


@pytest.mark.parametrize(
    ("header", "units"),
    [("X [mm] Y [mm] Z [mm]", "mm"), ("x_m y_m z_m", "m"), ("x y z", None), ("X(m) Y(m) Z(m)", "m")],
)
def test_a_header_may_state_the_units(read, header, units):
    assert read("a.txt", f"{header}\n{rows()}").units == units


def test_pts_with_several_scans(read):
    scans = "5\n" + rows(points=POINTS[:5]) + "7\n" + rows(points=POINTS[5:])
    assert_array_equal(read("a.pts", scans).points, POINTS)
    with pytest.raises(InputError, match="12 of 13"):
        read("a.pts", scans.replace("\n7\n", "\n8\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("x,y\n1,2\n", "no rows of x, y and z"),
        (rows() + "1.000 2.0", "line 13 has 2 values .* truncated"),
        (rows() + "1.000 2.000 3.1", "middle of a number"),
        ("1.5 2.5 abc\n" + rows(), "line 1: 'abc'"),
        ("id,x,y,z\np1,(1.5),(2.5),3\np2,1,2,3\n", r"line 2: '\(1.5\)'"),
        ("x;y;z\n1,5;2,5;3,5\n1.234;2,5;3,5\n", "line 3: '1.234' is ambiguous"),
        ('x,y,z\n1.5,2,3\n"1,234.5",2,3\n', "line 3: '1,234.5'"),
        ("x,y,z\n1,5,2,5,3,5\n", "names 3 columns, but its first row has 6"),
        ("time,a,b,c\n0,1,2,3\n", "--layout xyz"),
        ("Distance,Bearing,Signal\n612.4,-12,140\n", "names no x, y and z .* convert the columns"),
        ("Range [mm] Angle [deg] Echo\n612.4 -12 140\n", "names no x, y and z"),
        ("x;z;intensity\n1,5;2,5;140\n", "names no x, y and z"),
        ('x,y,z\n950,1,2\n980,1,2\n"1,200",1,2\n', "'1,200' is ambiguous beside '950'"),
        ("x;y;z\n1;2;950\n1;2;980\n1;2;1.200\n", "without thousands separators"),
        (",0,1,2\n0,1.5,2.5,3.5\n", "unnamed index"),
        ("id,x,y,z\n1,1,2,3\nTotal,1,2,3\n", "line 3 is a row of totals"),
        ("x [um],y [um],z [um]\n1,2,3\n", "in um"),
        (("1," * 40 + "1\n") * 3, "needs --scale"),
        (CSV.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_damaged_or_ambiguous_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read("a.csv", content)


@pytest.mark.parametrize("row", ["{}\t{}\t{}\n", "{} {} {}\n", "{}|{}|{}\n", '"{}","{}","{}"\n'])
@pytest.mark.parametrize("plain_rows", [0, 600])
def test_commas_that_could_all_part_thousands_are_refused_and_each_advice_gives_its_reading(read, row, plain_rows):
    text = row.format(7, 8, 9) * plain_rows + row.format("1,200", "-35,004", "486,981") * 2
    with pytest.raises(InputError, match=r"'1,200' could mean 1200 or 1\.200: .* without thousands .* --decimal-comma"):
        read("a.txt", text)
    assert_array_equal(read("a.txt", text, decimal_comma=True).points[-1], [1.2, -35.004, 486.981])
    assert_array_equal(read("a.txt", re.sub(r",(?=\d)", "", text)).points[-1], [1200, -35004, 486981])


@pytest.mark.parametrize("telling", ["1,25 2 3", "0,125 2 3", "1200,125 2 3", "1,1250 2 3"])
def test_one_number_that_has_no_thousands_separator_shows_that_all_commas_are_decimal(read, telling):
    assert read("a.txt", "1,200 2 3\n" * 600 + telling + "\n").points[0, 0] == 1.2


def test_commas_between_semicolons_are_decimal(read):
    assert_array_equal(read("a.csv", "1,200;35,004;486,981\n").points, [[1.2, 35.004, 486.981]])


def test_only_a_comma_in_a_coordinate_is_in_doubt(read):
    assert_array_equal(read("a.txt", "x y z gain\n1 2 3 1,200\n# 0,5\n").points, [[1, 2, 3]])
    with pytest.raises(InputError, match="could mean 1200"):
        read("a.txt", "x y z gain\n1,200 2 3 0.5\n# 0,5\n")


@pytest.mark.parametrize("header", ["", "ncols\t40\nnrows\t3\nxllcenter\t0\nyllcenter\t0\ncellsize\t1\n"])
def test_the_commas_of_a_height_map_are_in_doubt_too(read, header):
    with pytest.raises(InputError, match="could mean 1200"):
        read("a.txt", header + ("5\t" * 39 + "1,200\n") * 3, scale=(1, 1, 1))


@pytest.mark.parametrize(
    "text",
    [GOCATOR, GOCATOR.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), GOCATOR.replace("\n", ",,\n")],
    ids=["as exported", "german excel", "padded"],
)
def test_gocator_surface(read, text):
    frame = read("a.csv", text)
    assert (frame.units, len(frame.points)) == ("mm", 9)
    seen = frame.points[np.isfinite(frame.points[:, 2])]
    assert_array_equal(seen, [[0, 1, 2.5], [0.3, 1, 2.6], [-0.3, 1.5, 2.1], [0, 1.5, 2.2]])


def test_each_gocator_surface_is_a_frame_and_intensity_is_not(write):
    part = GOCATOR[GOCATOR.index("Part") :]
    path = write("a.csv", GOCATOR + part.replace("Part", "Surface Intensity") + part.replace("2.5", "7.5"))
    assert [frame.points[1, 2] for frame in read_frames(path)] == [2.5, 7.5]


def test_a_cut_gocator_export_is_an_error(read):
    for size in range(len(GOCATOR) - 1):
        with pytest.raises(InputError):
            read("a.csv", GOCATOR[:size])
