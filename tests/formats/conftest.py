import pytest

from boltsight.formats import ReadOptions, read_frame


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """The one frame of a file with this name and content."""
    return lambda name, content, **options: read_frame(write(name, content), ReadOptions(**options))
