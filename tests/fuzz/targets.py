"""Every parser and decoder behind one function of bytes. Anything but points or an InputError is a fault."""

import base64
import io
import json
import sqlite3
import tempfile
import warnings
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import trimesh
from formats import samples
from formats.samples import HEIGHTS, POINTS
from formats.stacking import Stacking

from boltsight import InputError
from boltsight.formats import ReadOptions, read_entries
from boltsight.formats.labelled import read_labelled
from boltsight.formats.recording import Recorder
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire_options import WireOptions
from boltsight.history.store import FILE, History
from boltsight.reference import Limits, block, storage
from boltsight.result import Finding
from boltsight.station import PassSummary, Progress
from boltsight.station.events import OpenFinding
from boltsight.station.state import PartState, PassState, SenderState

MAX_POINTS = 100_000
PART, MESSAGE = b"<PART>", b"<MESSAGE>"
REFERENCE = (Path(__file__).parents[1] / "released/cover.yaml").read_text()

_folder = tempfile.TemporaryDirectory()


def _file(name, data):
    path = Path(_folder.name, name)
    path.write_bytes(data)
    return path


def _check(frame):
    assert frame.points.ndim == 2 and frame.points.shape[1] == 3 and frame.points.dtype.kind in "fiu"
    assert len(frame.points) <= MAX_POINTS
    json.dumps(dict(frame.header), allow_nan=False)


def _read(name, data, **options):
    entries = list(read_entries(_file(name, data), ReadOptions(max_points=MAX_POINTS, **options)))
    frames = [entry for entry in entries if not isinstance(entry, InputError)]
    for frame in frames:
        _check(frame)
    return len(frames)


def _read_sick(data):
    numbers, _, xml = data.partition(PART)
    _file("sick.xml", xml)
    return _read("sick.dat", numbers)


def _read_labelled(data):
    with suppress(InputError):
        points, is_bolt = read_labelled(_file("labelled.txt", data))
        assert points.shape == (len(is_bolt), 3)
        return 1
    return 0


def _decode(data, **options):
    decoder, frames = Stacking(Decoder(WireOptions(**options), "mm", max_points=MAX_POINTS), MAX_POINTS), []
    for message in data.split(MESSAGE):
        with suppress(InputError):
            frames += decoder.decode(message.split(PART))
    for frame in (frames := frames + decoder.flush()):
        _check(frame)
    return len(frames)


def _read_history(data):
    with tempfile.TemporaryDirectory(dir=_folder.name) as folder, suppress(InputError):
        Path(folder, FILE).write_bytes(data)
        with closing(History(Path(folder), "")) as history:
            return len(history.progress().passes) * len(history.unsent())
    return 0


def _history():
    parts = [PartState(3, "car", "cover.yaml", None, "mm")]
    passes = [PassState("k", "A", "A", 1, 2, {}, {"train": 7}, parts, finished=[(None, "left")])]
    findings = {("k", 0): [OpenFinding(Finding("1", (0, 1, 2), "loose", 0.5), [])]}
    with closing(History(Path(_folder.name), "")) as history:
        history.note_progress(Progress(passes, findings, [SenderState((None, "left"), 4, ("k",), (), ())]))
        history.note_summary(PassSummary(("k", 0), "A", 3, 1, "flag", 1, 2, {}, {}, None, None, 0, 0, 0, False))
    # Small pages, so that most mutations meet a row.
    with closing(sqlite3.connect(history.path)) as rows:
        rows.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
    return history.path.read_bytes()


def _read_reference(blob):
    """`blob` is the packed block of a file whose other lines are sound."""
    lines = REFERENCE.partition("measured: |")[0] + f"measured: '{base64.b64encode(blob).decode()}'"
    with suppress(InputError):
        return len(storage.read(_file("a.yaml", lines.encode()))[1])
    return 0


def _recording():
    with Recorder(Path(_folder.name, "seed.mcap"), settings={"units": "mm"}) as recorder:
        recorder.write(_recipe(POINTS).split(PART), 1)
    return recorder.paths[0].read_bytes()


def _recipe(array, **header):
    header |= {"dtype": array.dtype.name, "shape": array.shape, "seq": 3, "units": "mm", "viewpoint": [0, 0, 9]}
    return PART.join([b"scan", json.dumps(header).encode(), array.tobytes()])


def _targets():
    files, data = samples.counted_files(), POINTS.tobytes()
    texts = ['"id";"X [mm]";"Y [mm]";"Z [mm]"\n' + samples.rows("p;{};{};{}").replace(".", ","), samples.rows()]
    padded = samples.pcd("binary_compressed", [("_", "U1", 3), ("x", "F8", 1), ("y", "F4", 1), ("z", "I2", 1)])
    clouds = [samples.pointcloud2(1), samples.pointcloud2(2, height=3, row_padding=2)]
    array = {"type": "<f8", "shape": [12, 3], "data": data}
    packed = {"cloud": {b"nd": True, b"kind": b"", **{key.encode(): value for key, value in array.items()}}, "seq": 1}
    open3d = [{"msg_id": "set_mesh_data"}, {"path": "a", "time": 1, "layer": "", "data": {"vertices": array}}]
    profiles = MESSAGE.join(_recipe(POINTS[:, :2], content="profile", y=y) for y in (0, 300, 600, 20))
    heights = _recipe(HEIGHTS, content="height_map", scale=[1, 1, 0.1], offset=[0, 0, 1], invalid=[5])
    blocks = MESSAGE.join([_recipe(HEIGHTS, content="profiles", scale=[1, 90, 0.1], offset=[0, 5, 1])] * 3)
    first_format = base64.b64decode(REFERENCE.partition("measured: |")[2])
    second_format = block.pack(block.unpack(io.BytesIO(first_format), "", Limits()))
    glued = b"scan|" + (12).to_bytes(4, "little") + data

    depths = _recipe(HEIGHTS, content="height_map", intrinsics=[90, 90, 2, 1, 0.1], order="F")
    tiffs = [samples.tiff(HEIGHTS, byteorder=">", compression="zlib"), samples.tiff(POINTS[None], photometric="rgb")]
    pages = [samples.tiff_pages(HEIGHTS / 8, HEIGHTS > 2000), samples.tiff_pages(HEIGHTS, HEIGHTS + 1, HEIGHTS + 2)]
    numbers, xml = samples.sick({"Range": HEIGHTS, "Intensity": HEIGHTS.astype(np.uint8)})
    box = trimesh.creation.box()

    def ending(suffix):
        return [content for name, content in files.items() if name.endswith(suffix)]

    return {
        "ply": (partial(_read, "a.ply"), ending(".ply")),
        "pcd": (partial(_read, "a.pcd"), [*ending(".pcd"), padded]),
        "text": (partial(_read, "a.pts"), [*ending(".pts"), *map(str.encode, texts)]),
        "gocator": (partial(_read, "a.csv"), [samples.GOCATOR.encode()]),
        "grid": (partial(_read, "a.csv", layout="grid", scale=(1, 1, 1)), [b"title\n1,,3\n,,\n4,5,6\n"]),
        "stated grids": (partial(_read, "a.asc"), [samples.ESRI.encode(), samples.KEYENCE.encode()]),
        "tiff": (partial(_read, "a.tif", intrinsics=(9, 9, 1, 1)), tiffs),
        "tiff pages": (partial(_read, "a.tif", scale=(1, 1, 1)), pages),
        "png": (partial(_read, "a.png", scale=(1, 1, 1)), [samples.image("PNG")]),
        "raw grid": (
            partial(_read, "a.raw", layout="float32x40", scale=(1, 1, 1)),
            [np.arange(80, dtype="<f4").tobytes()],
        ),
        "sick": (_read_sick, [numbers + PART + xml.encode()]),
        "ptx": (partial(_read, "a.ptx"), ending(".ptx")),
        "stl": (partial(_read, "a.stl", units="mm"), [samples.stl(box), samples.stl(box, "stl_ascii")]),
        "obj": (partial(_read, "a.obj", units="mm"), [samples.OBJ.encode()]),
        "las": (partial(_read, "a.las"), [samples.las(system="EPSG:2263")]),
        "history": (_read_history, [_history()]),
        "reference": (_read_reference, [first_format, second_format]),
        "labelled": (_read_labelled, [samples.rows("{} {} {} 0 0 1 0").encode(), b"//X,Y,Z,label\n1\n1,2,3,1\n"]),
        "npy": (
            partial(_read, "a.npy"),
            [*ending(".npy"), samples.saved(np.save, np.rec.fromarrays(POINTS.T, names="x,y,z"))],
        ),
        "npz": (partial(_read, "a.npz"), [samples.saved(np.savez, points=POINTS)]),
        "pointcloud2": (partial(_read, "a.bin", layout="pointcloud2"), clouds),
        "recording": (
            partial(_read, "a.mcap"),
            [(Path(samples.__file__).parent / "version-1.mcap").read_bytes(), _recording()],
        ),
        "wire numpy": (_decode, [_recipe(POINTS), heights, profiles, blocks, depths]),
        "wire msgpack": (partial(_decode, format="msgpack"), [msgpack.packb(packed)]),
        "wire open3d": (partial(_decode, format="open3d"), [b"".join(map(msgpack.packb, open3d))]),
        "wire pointcloud2": (partial(_decode, format="pointcloud2"), clouds),
        "wire raw": (partial(_decode, format="raw", layout="float64x3", counted=True, separator="|"), [glued]),
    }


#: By name: a function that returns how many frames it read, and sound inputs for it.
TARGETS = _targets()


def feed(name, data):
    with warnings.catch_warnings(action="error"):
        return TARGETS[name][0](data)
