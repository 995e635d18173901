"""`boltsight compile`."""

import time

from boltsight.cli.ahead import warm_up_ahead
from boltsight.cli.terminal import showing_compiles


def compile() -> None:
    """Compile all kernels now, so that no later run waits for that."""
    from boltsight.pipeline import Pipeline
    from boltsight.threads import set_thread_count, thread_count

    start = time.monotonic()
    with showing_compiles(inspecting=True):
        _warm_up_the_rest()
        set_thread_count(max(2, thread_count()))  # some kernels only join the threads' work
        Pipeline("both", device="cpu").warm_up()
        warm_up_ahead(inspecting=True)
    print(f"All kernels are compiled. That took {time.monotonic() - start:.0f} s.")


def _warm_up_the_rest() -> None:
    """The kernels that no pipeline and no inspection warms up."""
    import numpy as np

    from boltsight import geometry
    from boltsight.formats.mesh_scan import scan_mesh
    from boltsight.formats.wire import profiles
    from boltsight.report.render import View, render
    from boltsight.station import views

    points = np.random.default_rng(0).uniform(-9, 9, (20_000, 3)).astype(np.float32)
    render(points, View(np.zeros(3), np.eye(3), 1.0, (32, 32)))
    scan_mesh(np.eye(3)[None], 0.1, 1000)
    views.warm_up()
    profiles.warm_up()
    geometry.fit_plane(points, geometry.spacing(points))
