"""A number such as 1,200 has three decimals or a thousands separator. A file that does not show which is refused."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from boltsight.errors import InputError
from boltsight.formats.rows import Table, is_comment, is_number, split

# Enough to show how the numbers are written.
_SAMPLED_LINES = 100
_HUNDREDS = re.compile(r"[-+]?[1-9][0-9]{2}")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def check_thousands(head: list[str], table: Table, decimal_comma: bool) -> None:
    """In a column with 950, 980 and 1.200, the mark may part thousands, though the file has no other."""
    rows = [cells for line in head[:_SAMPLED_LINES] if len(cells := split(line, table.delimiter)) >= table.width]
    doubted_marks = "." if decimal_comma else ".,"
    for column in table.columns[:3]:
        numbers = [row[column] for row in rows if is_number(row[column])]
        marked = [cell for cell in numbers if any(mark in cell for mark in doubted_marks)]
        # One such number alone may be the marker of a hole.
        hundreds = set(filter(_HUNDREDS.fullmatch, numbers))
        if marked and len(hundreds) > 1 and all(map(_THOUSANDS.fullmatch, marked)):
            raise InputError(
                f"{marked[0]!r} is ambiguous beside {min(hundreds)!r}: save the file without thousands separators,"
                " or with the same number of decimals throughout"
            )


def with_commas_checked(lines: Iterable[str], table: Table, decimal_comma: bool) -> Iterable[str]:
    """The same lines. At their end it raises, if the wanted cells have commas and all could part thousands."""
    if decimal_comma or table.delimiter == ";":  # semicolons go with a decimal comma
        return lines
    source = iter(lines)
    return chain(_until_the_mark_is_known(source, table), source)


def _until_the_mark_is_known(lines: Iterator[str], table: Table) -> Iterator[str]:
    """Most files show their decimal mark in their first row, so the others are not split twice."""
    sign_of_a_comma = '"' if table.delimiter == "," else ","
    ambiguous = None
    for line in lines:
        yield line
        if ("." not in line and sign_of_a_comma not in line) or is_comment(line):
            continue
        cells = split(line, table.delimiter)
        if any("," in cell and is_number(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells):
            return
        wanted = [cells[column] for column in table.columns if column < len(cells) and is_number(cells[column])]
        if any("." in cell for cell in wanted):  # the table itself refuses a comma beside that
            return
        ambiguous = ambiguous or next((cell for cell in wanted if "," in cell), None)
    if ambiguous:
        raise InputError(
            f"{ambiguous!r} could mean {ambiguous.replace(',', '')} or {ambiguous.replace(',', '.')}: for the first,"
            " save the file without thousands separators; for the second, pass --decimal-comma"
        )
