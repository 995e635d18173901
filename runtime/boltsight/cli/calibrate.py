"""`boltsight calibrate`."""

import json
from typing import TYPE_CHECKING

from boltsight.cli.options import AsJson, Scans, settings
from boltsight.cli.terminal import showing_compiles

if TYPE_CHECKING:
    from boltsight.config import Config


@settings("pipeline", "read")
def calibrate(paths: Scans, config: "Config", as_json: AsJson = False) -> None:
    """Find where several scanners stand, and print the config's `sensors`.

    It takes a recording of one steady pass, in which each scanner shares some fasteners with another.
    """
    from boltsight.formats import find_scans, read_frames
    from boltsight.inspection.building import calibration

    options = config.read_options()
    scans = find_scans(paths, options)
    with showing_compiles(inspecting=True):
        pipeline = config.for_bolts.pipeline()
        placed = calibration.calibrate(
            pipeline, lambda: (frame for scan in scans for frame in read_frames(scan, options)), config.poses
        )
    poses = {name: (each.pose.round(7) + 0).tolist() for name, each in placed.items()}
    if as_json:
        facts = {n: {"pose": poses[n], "shared": e.shared, "error_mm": round(e.error_mm, 3)} for n, e in placed.items()}
        print(json.dumps({"sensors": facts}))
        return
    print("sensors:")
    for name, each in placed.items():
        how = f"{each.shared} shared fasteners agree to {each.error_mm:.2f} mm" if each.shared else "held still"
        print(f"  {json.dumps(name)}:  # {how}\n    pose:")
        print(*(f"      - [{', '.join(f'{cell:.7f}' for cell in row)}]" for row in poses[name]), sep="\n")
