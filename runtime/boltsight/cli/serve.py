"""`boltsight serve`."""

import faulthandler
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

from typer import Option

from boltsight.cli.links import InputSocket, Unencrypted
from boltsight.cli.options import ApplyPose, ConfigFile, DeviceFlag, TaskFlag, UnitsFlag
from boltsight.errors import printable

if TYPE_CHECKING:
    from boltsight.config import Config

# How much longer than a frame the loop itself may be stuck.
_LAST_RESORT_S = 5.0


def serve(
    input: Annotated[str | None, Option(metavar="ENDPOINT", help="[default: tcp://127.0.0.1:5555]")] = None,
    output: Annotated[str | None, Option(metavar="ENDPOINT", help="[default: tcp://127.0.0.1:5556]")] = None,
    units: UnitsFlag = None,
    task: TaskFlag = None,
    device: DeviceFlag = None,
    apply_pose: ApplyPose = None,
    input_socket: InputSocket = None,
    output_socket: Annotated[Literal["pub", "push"] | None, Option(help="[default: pub]")] = None,
    bind_input: Annotated[bool | None, Option("--bind-input/--connect-input", help="[default: connect]")] = None,
    bind_output: Annotated[bool | None, Option("--bind-output/--connect-output", help="[default: bind]")] = None,
    reference: Annotated[Path | None, Option(metavar="REF", help="Inspect each frame against this.")] = None,
    record: Annotated[Path | None, Option(metavar="FILE", help="Store what arrives, as MCAP.")] = None,
    journal: Annotated[Path | None, Option(metavar="FILE", help="Store the results, as JSON Lines.")] = None,
    health: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics.")] = None,
    console: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve the web console and its API.")] = None,
    allow_unencrypted: Unencrypted = None,
    check: Annotated[bool, Option("--check", help="Load the settings, keys, models and references, and exit.")] = False,
    config: ConfigFile = None,
) -> None:
    """Run the daemon: frames in, detections out, over ZeroMQ."""
    if not check:
        # Until the daemon takes them over there is nothing to finish, and nothing to reload.
        signal.signal(signal.SIGTERM, lambda *_: _exit(0))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from boltsight.config import load_config

    flags = {
        "units": units,
        "task": task,
        "device": device,
        "apply_pose": apply_pose,
        "input": {"endpoint": input, "socket": input_socket, "bind": bind_input},
        "output": {"endpoint": output, "socket": output_socket, "bind": bind_output},
        "inspection": {"reference": reference},
        "record": {"path": record},
        "journal": {"path": journal},
        "health": {"address": health},
        "console": {"address": console},
        "security": {"allow_unencrypted": allow_unencrypted},
    }
    if check:
        _check(load_config(config, flags))
    else:
        _run(lambda: load_config(config, flags), f"{config and config.absolute()} {input}")


def _check(config: "Config") -> None:
    from boltsight.cli.terminal import showing_compiles
    from boltsight.station import Engine
    from boltsight.stream.daemon import Daemon

    Daemon(config)
    with showing_compiles():
        engine = Engine.load(config)
    for name, link in (("input", config.input), ("output", config.output)):
        print(f"{name}: {link.socket.upper()} that {'binds' if link.bind else 'connects to'} {link.endpoint}")
    for task, model in engine.models.items():
        print(f"{task}: model {model['sha256'][:12]} on {model['provider']}")
    for part, reference in engine.references.items():
        print(printable(f"{'default' if part is None else part}: {reference.name}, {len(reference.bolts):,} bolts"))
    print("The config is valid.")


def _run(read_config: Callable[[], "Config"], name: str) -> NoReturn:
    config = read_config()
    from boltsight.cli.ahead import helped_compiles
    from boltsight.stream import logs, memory
    from boltsight.stream.daemon import Daemon

    memory.keep_freed_memory()
    logs.to_stderr(config.log)
    daemon = Daemon(config, read_config, name)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: daemon.stop())
    signal.signal(signal.SIGHUP, lambda *_: daemon.reload())
    # The loop needs the GIL back after every socket call, and would wait 5 ms each time for a worker.
    sys.setswitchinterval(0.0005)

    # Neither needs the GIL. A crash, systemd's watchdog and the timer below each print every thread's stack.
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)

    @functools.cache
    def settle_once() -> None:
        # Each full collection would go through all that was loaded for the start, which takes a tenth of a second.
        gc.freeze()
        memory.start_trimming()

    def heartbeat() -> None:
        settle_once()
        signal.setitimer(signal.ITIMER_REAL, config.queue.stuck_s + _LAST_RESORT_S)

    def compiling(name: str) -> None:
        logs.warning("compiling kernels; only the first start waits", kernel=name)

    try:
        with helped_compiles(compiling, inspecting=bool(config.inspection.paths)):
            status = daemon.run(heartbeat)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    _exit(status)


def _exit(status: int) -> NoReturn:
    """A normal exit would wait for the kernels' threads, and one of them may be stuck or compiling."""
    sys.stdout.flush()
    os._exit(status)
