import re
from collections import Counter
from pathlib import Path


def test_no_two_of_the_runtimes_classes_share_a_name():
    sources = (Path(__file__).parents[1] / "runtime").rglob("*.py")
    names = Counter(
        name for file in sources for name in re.findall(r"^class ([A-Z]\w*)", file.read_text("utf-8"), re.M)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
