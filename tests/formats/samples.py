"""Small files of every format, made in memory: the tests' inputs and the fuzzer's seeds."""

import io
import struct

import lzf
import numpy as np
import tifffile
from PIL import Image
from rosbags.typesys import Stores, get_typestore

# Eighths are exact in float32 and in three decimals.
POINTS = np.random.default_rng(7).integers(-800, 800, (12, 3)) / 8
HEIGHTS = np.arange(1, 13, dtype=np.uint16).reshape(3, 4) * 1000
CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"

GOCATOR = """Info
CSV Version,Sensor Count
2,1
End

Part
Frame,Row Count,Column Count
1,3,3
Y\\X,-0.3,0.0,0.3
1.0,,2.5,2.6
1.5,2.1,2.2,
2.0,,,
End
"""

ESRI = "ncols 4\nnrows 2\nxllcorner 10\nyllcorner 20\ncellsize 2\nNODATA_value -9999\n1 2 3 4\n5 -9999 7 8\n"
KEYENCE = (
    '"Model","VR-5200"\n"XY Calibration","47.000","um"\n"Output image data","Height"\n"Horizontal","3"\n'
    '"Vertical","2"\n"Unit","mm"\n\n"Height"\n"1.5","2.5",""\n"4.5","5.5","6.5"\n'
)
OBJ = "# a sheet\nv 0 0 0\nvn 0 0 1\nv 3 0 0 0.5 0.5 0.5\nv 3 2 0\nv 0 2 0\nv 9 9 9\nf 1//1 2//1 3//1 -2//1\n"


def rows(template="{:.3f} {:.3f} {:.3f}", points=POINTS):
    return "".join(template.format(*point) + "\n" for point in points)


def ply(encoding="binary_little_endian", kind="float", faces=(), points=POINTS):
    header = f"ply\nformat {encoding} 1.0\ncomment a test\nelement vertex {len(points)}\n"
    header += "".join(f"property {kind} {axis}\n" for axis in "xyz")
    header += f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    if encoding == "ascii":
        return (header + rows(points=points) + "".join(f"{len(f)} {' '.join(map(str, f))}\n" for f in faces)).encode()
    order = ">" if "big" in encoding else "<"
    body = points.astype(order + kind[0]).tobytes()
    return header.encode() + body + b"".join(struct.pack(f"{order}B{len(f)}i", len(f), *f) for f in faces)


def pcd(encoding="binary", fields=(("x", "F4", 1), ("y", "F4", 1), ("z", "F4", 1)), points=POINTS, height=1):
    """`fields` are (name, TYPE and SIZE, COUNT). Those that are no coordinate hold ones."""
    names, kinds, counts = zip(*fields, strict=True)
    lines = {"VERSION": [".7"], "FIELDS": names, "SIZE": [k[1] for k in kinds], "TYPE": [k[0] for k in kinds]}
    lines |= {"COUNT": counts, "WIDTH": [len(points) // height], "HEIGHT": [height], "POINTS": [len(points)]}
    header = "".join(f"{key} {' '.join(map(str, words))}\n" for key, words in (lines | {"DATA": [encoding]}).items())
    columns = [
        (points[:, ["xyz".index(name)]] if name in "xyz" else np.ones((len(points), count))).astype(kind.lower())
        for name, kind, count in fields
    ]
    if encoding == "ascii":
        body = "".join(" ".join(map("{:.3f}".format, row)) + "\n" for row in np.hstack(columns)).encode()
    elif encoding == "binary":
        body = b"".join(column[row].tobytes() for row in range(len(points)) for column in columns)
    else:
        plain = b"".join(column.tobytes() for name, column in zip(names, columns, strict=True) if name != "_")
        packed = lzf.compress(plain, 2 * len(plain) + 16)
        body = struct.pack("<II", len(packed), len(plain)) + packed
    return header.encode() + body


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def image(kind, heights=HEIGHTS):
    return saved(Image.fromarray(heights).save, kind)


def tiff(values, **how):
    return saved(tifffile.imwrite, values, **how)


def tiff_pages(*pages):
    """A page of booleans is the transparency mask of the one before it."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for page in pages:
            if page.dtype == bool:
                writer.write(page, metadata=None, photometric="mask", subfiletype=4)
            else:
                writer.write(page, metadata=None, photometric="rgb" if page.ndim == 3 else "minisblack")
    return file.getvalue()


def sick(parts):
    """The `.dat` and the `.xml` of these (rows, columns) arrays by name, of which one is `Range`."""

    def parameters(values):
        return "".join(f'<parameter name="{name}">{value}</parameter>' for name, value in values.items())

    traits = {"output mode": "rectified c", "height": len(parts["Range"]), "unit": "millimeter"}
    for axis, scale, offset in zip("abc", (0.5, 2, 0.01), (200, 0, 80), strict=True):
        traits |= {f"{axis} axis range scale": scale, f"{axis} axis range offset": offset}
    xml = f"<icon_data_format>{parameters({'layout': 'SUBCOMPONENT'})}<component>"
    xml += f"<genistreamtraits>{parameters(traits)}</genistreamtraits>"
    for name, values in parts.items():
        kind = {"uint8": "BYTE", "uint16": "WORD", "int32": "INT", "float32": "FLOAT"}[values.dtype.name]
        sizes = parameters({"size": values[0].nbytes, "width": values.shape[1]})
        xml += f'<subcomponent name="{name}" valuetype="{kind}">{sizes}</subcomponent>'
    return b"".join(values.tobytes() for values in parts.values()), xml + "</component></icon_data_format>"


def ptx(points=POINTS, matrix=np.eye(4)):  # noqa: B008
    header = f"1\n{len(points)}\n" + rows(points=[matrix[3, :3], *matrix[:3, :3]])
    return header + rows("{} {} {} {}", matrix) + rows("{:.3f} {:.3f} {:.3f} 0.5", points)


def stl(mesh, kind="stl"):
    content = mesh.export(file_type=kind)
    return content.encode() if isinstance(content, str) else content


def pointcloud2(ros=2, points=POINTS, height=1, point_step=26, row_padding=0, big=False, seq=5):
    """Serialised by rosbags, with z first and none of the three aligned."""
    store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)
    types, offsets, width = store.types, [9, 5, 1], len(points) // height
    layout = {"names": list("xyz"), "formats": [">f4" if big else "<f4"] * 3, "offsets": offsets}
    packed = np.zeros(len(points), np.dtype(layout | {"itemsize": point_step}))
    packed["x"], packed["y"], packed["z"] = points.T
    data = np.pad(packed.view(np.uint8).reshape(height, -1), ((0, 0), (0, row_padding))).reshape(-1)
    stamp = types["builtin_interfaces/msg/Time"](100, 7)
    header = types["std_msgs/msg/Header"](*([seq] if ros == 1 else []), stamp, "laser")
    fields = [types["sensor_msgs/msg/PointField"](name, at, 7, 1) for name, at in zip("xyz", offsets, strict=True)]
    message = types[CLOUD_TYPE](header, height, width, fields, big, point_step, len(data) // height, data, True)
    return bytes((store.serialize_ros1 if ros == 1 else store.serialize_cdr)(message, CLOUD_TYPE))


def e57(points=POINTS):
    """One scan of doubles, in one packet. The format's pages are 1,020 bytes and a CRC-32C."""
    streams = [column.astype("<f8").tobytes() for column in points.T]
    body = struct.pack("<3H", *map(len, streams)) + b"".join(streams)
    packet = struct.pack("<BBHH", 1, 0, len(body) + 5, 3) + body
    section = struct.pack("<B7xQQQ", 1, 32 + len(packet), 80, 0) + packet
    prototype = "".join(f'<cartesian{axis} type="Float"/>' for axis in "XYZ")
    xml = (
        '<?xml version="1.0" encoding="UTF-8"?>'
        '<e57Root type="Structure" xmlns="http://www.astm.org/COMMIT/E57/2010-e57-v1.0">'
        '<formatName type="String">ASTM E57 3D Imaging Data File</formatName><guid type="String">a</guid>'
        '<versionMajor type="Integer">1</versionMajor><versionMinor type="Integer">0</versionMinor>'
        '<data3D type="Vector"><vectorChild type="Structure"><guid type="String">b</guid>'
        f'<points type="CompressedVector" fileOffset="48" recordCount="{len(points)}">'
        f'<prototype type="Structure">{prototype}</prototype></points></vectorChild></data3D></e57Root>'
    ).encode()
    header = struct.pack("<8sIIQQQQ", b"ASTM-E57", 1, 0, 2048, 1024, len(xml), 1024)
    return b"".join(_with_crc(page.ljust(1020, b"\0")) for page in (header + section, xml))


def _with_crc(page):
    crc = 0xFFFFFFFF
    for byte in page:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return page + struct.pack(">I", crc ^ 0xFFFFFFFF)


def las(compress=False, system=None, point_format=3, withheld=()):
    import laspy
    import pyproj

    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.001] * 3, [10, 20, 30]
    if system:
        header.add_crs(pyproj.CRS(system))
    data = laspy.LasData(header)
    data.x, data.y, data.z = POINTS.T
    data.withheld = np.isin(np.arange(len(POINTS)), withheld)
    return saved(data.write, do_compress=compress)


def counted_files():
    """By name, files that hold POINTS and say how many there are, so that a cut anywhere can be noticed."""
    faces = [(0, 1, 2), (3, 4, 5, 6)]
    return {
        "little.ply": ply(),
        "big.ply": ply("binary_big_endian", "double", faces),
        "triangles.ply": ply(faces=faces[:1] * 3),
        "ascii.ply": ply("ascii"),
        "ascii.pcd": pcd("ascii"),
        "binary.pcd": pcd(),
        "compressed.pcd": pcd("binary_compressed"),
        "counted.pts": ("12\n" + rows("{:.3f} {:.3f} {:.3f} -1613 52 70 64")).encode(),
        "rows.npy": saved(np.save, POINTS),
        "points.npz": saved(np.savez_compressed, points=POINTS, intensity=POINTS[:, 0]),
        "scan.las": las(),
        "scan.laz": las(compress=True),
        "scan.e57": e57(),
        "scan.ptx": ptx().encode(),
    }
