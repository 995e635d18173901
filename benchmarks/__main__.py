"""Time boltsight on this machine, and print the figures as Markdown. docs/methods/performance.md gives the method."""

import argparse
import importlib
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.scenes import Scene
from boltsight.errors import InputError
from boltsight.threads import thread_count

SECTIONS = (
    "peers",
    "papers",
    "scaling",
    "frames",
    "crowds",
    "readers",
    "inspection",
    "passes",
    "profiles",
    "trains",
    "fleet",
    "daemon",
    "start",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--scan", type=Path, help="a scan of yours, in place of the simulated one")
    parser.add_argument("--units", choices=["mm", "m"], help="the scan's units, if its format has none")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    try:
        # Imported first, so that a missing peer shows before minutes have passed.
        sections = [importlib.import_module(f"benchmarks.{name}") for name in options.sections or SECTIONS]
        scene = Scene.read(options.scan, options.units) if options.scan else Scene.simulate()
    except ImportError as error:
        parser.error(f"{error}; install the peers with: pip install -e '.[bench]'")
    except (InputError, OSError) as error:
        parser.error(str(error))
    print(f"{_machine()} Input: {scene.name}, {len(scene.points):,} points.", flush=True)
    for section in sections:
        for table in section.measure(scene):
            print(f"\n{table}", flush=True)


def _machine() -> str:
    cpus = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    tools = ", ".join(f"{name} {version(name)}" for name in ("boltsight", "numba", "numpy"))
    return (
        f"{named[1] if named else platform.machine()}, {thread_count()} threads, load {os.getloadavg()[0]:.1f} at the "
        f"start; Python {sys.version.split()[0]}, {tools}."
    )


if __name__ == "__main__":
    main()
