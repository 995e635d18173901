"""Reading one crowded scan from each kind of file. The files are in the page cache."""

import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import laspy
import lzf
import numpy as np
import pye57
import tifffile
from PIL import Image
from rosbags.rosbag1 import Writer
from rosbags.typesys import Stores, get_typestore

from benchmarks.scenes import HeightMap, Scene
from benchmarks.serving import message
from benchmarks.timing import race, table
from boltsight.formats import ReadOptions, read_frames
from boltsight.formats.recording import Recorder

_PLY = "ply\nformat {} 1.0\nelement vertex {}\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
_PCD = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH {1}\nHEIGHT 1\nPOINTS {1}\nDATA {0}\n"
_PTX = "1\n{}\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"
_GOCATOR = "Info\nCSV Version,Sensor Count\n2,1\nEnd\n\nPart\nFrame,Row Count,Column Count\n1,{},{}\n"

Write = Callable[[Path], object]


def measure(_: Scene) -> Iterator[str]:
    scan, rows = HeightMap.of_vehicle(0.8), []
    grid, plain = ReadOptions(units="mm", scale=scan.scale, offset=scan.offset), ReadOptions(units="mm")
    files = [(*each, plain) for each in _of_points(scan.points).items()]
    files += [(*each, grid) for each in _of_heights(scan).items()]
    files += [("scan.bin", scan.points.tofile, ReadOptions(units="mm", layout="xyz"))]
    files += [("gocator.csv", partial(_gocator, scan), plain), ("recording.mcap", partial(_recording, scan), plain)]
    with tempfile.TemporaryDirectory() as folder:
        for name, write, options in files:
            write(path := Path(folder, name))
            if (count := _count(path, options)) != scan.count:
                raise RuntimeError(f"{name} gave {count:,} points, and not {scan.count:,}")
            (ms,) = race(lambda path=path, options=options: list(read_frames(path, options)), runs=3)
            rows.append([f"`{name}`", path.stat().st_size / 1e6, ms, scan.count / ms / 1000])
    yield table(f"Reading {scan.count:,} points", ["file", "MB", "ms", "million points/s"], rows)


def _count(path: Path, options: ReadOptions) -> int:
    return sum(int(np.isfinite(frame.points[:, 2]).sum()) for frame in read_frames(path, options))


def _of_points(points: np.ndarray) -> dict[str, Write]:
    count, text, columns = len(points), _text(points, " "), points.T.tobytes()
    packed = lzf.compress(columns, 2 * len(columns))
    contents = {
        "binary.ply": _PLY.format("binary_little_endian", count).encode() + points.tobytes(),
        "ascii.ply": _PLY.format("ascii", count).encode() + text,
        "binary.pcd": _PCD.format("binary", count).encode() + points.tobytes(),
        "compressed.pcd": _PCD.format("binary_compressed", count).encode()
        + np.array([len(packed), len(columns)], "<u4").tobytes()
        + packed,
        "scan.xyz": text,
        "scan.csv": b"x,y,z\n" + text.replace(b" ", b","),
        "scan.ptx": _PTX.format(count).encode() + text.replace(b"\n", b" 0.5\n"),
    }
    return {name: partial(Path.write_bytes, data=content) for name, content in contents.items()} | {
        "scan.npy": partial(np.save, arr=points),
        "scan.npz": partial(np.savez_compressed, points=points),
        "scan.las": partial(_las, points),
        "scan.laz": partial(_las, points),
        "scan.e57": partial(_e57, points),
        "scan.bag": partial(_bag, points),
    }


def _of_heights(scan: HeightMap) -> dict[str, Write]:
    return {"heights.png": Image.fromarray(scan.steps).save, "heights.tif": partial(tifffile.imwrite, data=scan.steps)}


def _text(rows: np.ndarray, delimiter: str) -> bytes:
    np.savetxt(file := io.BytesIO(), rows, "%.3f", delimiter)
    return file.getvalue()


def _gocator(scan: HeightMap, path: Path) -> None:
    (rows, columns), heights = scan.steps.shape, np.where(scan.steps, scan.steps * scan.scale[2], np.nan)
    xs, ys = np.arange(columns)[None] * scan.scale[0], np.arange(rows) * scan.scale[1]
    grid = b"Y\\X," + _text(xs, ",") + _text(np.column_stack([ys, heights]), ",").replace(b"nan", b"")
    path.write_bytes(_GOCATOR.format(rows, columns).encode() + grid + b"End\n")


def _recording(scan: HeightMap, path: Path) -> None:
    with Recorder(path) as recorder:
        recorder.write(message(scan.steps, scan.header("height_map")), 0)


def _las(points: np.ndarray, path: Path) -> None:
    header = laspy.LasHeader(point_format=0)
    header.scales = [0.001] * 3
    data = laspy.LasData(header)
    data.x, data.y, data.z = points.T
    data.write(path)


def _e57(points: np.ndarray, path: Path) -> None:
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw({f"cartesian{axis}": column for axis, column in zip("XYZ", points.T / 1000, strict=True)})


def _bag(points: np.ndarray, path: Path) -> None:
    store, kind = get_typestore(Stores.ROS1_NOETIC), "sensor_msgs/msg/PointCloud2"
    header = store.types["std_msgs/msg/Header"](0, store.types["builtin_interfaces/msg/Time"](0, 0), "laser")
    fields = [store.types["sensor_msgs/msg/PointField"](name, 4 * at, 7, 1) for at, name in enumerate("xyz")]
    data = (points / 1000).view(np.uint8).ravel()
    cloud = store.types[kind](header, 1, len(points), fields, False, 12, len(data), data, True)
    with Writer(path) as bag:
        bag.write(bag.add_connection("/scan", kind, typestore=store), 1, store.serialize_ros1(cloud, kind))
