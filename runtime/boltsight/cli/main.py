"""The `boltsight` command. A command's module is imported only when it runs or is listed."""

import atexit
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from boltsight.cli.terminal import complain, describe
from boltsight.errors import FAILED, FOUND, REFUSED, InputError

_ON_FILES = ("detect", "info", "passes", "reference", "inspect", "reinspect", "trial", "label", "calibrate", "foxglove")
_ON_STREAMS = ("serve", "replay", "listen", "record", "probe", "keygen")
_ON_ALARMS = ("alarms", "acknowledge", "accept", "dismiss", "reopen", "undo")
_ON_THE_FLEET = ("history", *_ON_ALARMS, "rebaseline", "parked", "backup")
_ON_VEHICLES = ("rename", "merge", "retire")
_ON_THE_SITE = ("console", "password", "doctor", "compile")
COMMANDS = ("demo", *_ON_FILES, *_ON_STREAMS, *_ON_THE_FLEET, *_ON_VEHICLES, *_ON_THE_SITE)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. That is 1 for a finding, and for nothing else."""
    if argv is None:
        # Python would end by collecting all that Numba has loaded, which takes as long as a small scan.
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except typer.TyperException as error:
        complain(" ".join(error.format_message().split()))
    except (InputError, OSError) as error:
        complain(describe(error))
    except MemoryError:
        complain("there is not enough memory")
    except SystemExit as leaving:  # Typer and Rich leave with 1 when the reader of their output has gone
        if leaving.code != FOUND:
            raise
    except Exception:
        traceback.print_exc()
        return FAILED
    return REFUSED


def _run(words: list[str]) -> int:
    if words and words[0] in COMMANDS:
        # OpenBLAS reads this when NumPy loads. Its idle threads spin, and would take the CPUs from the kernels.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})(_boltsight)
    for name, command in _commands(words[0] if words else None).items():
        app.command(name)(command)
    return app(words or ["--help"], prog_name="boltsight", standalone_mode=False) or 0


def _commands(wanted: str | None) -> dict[str, Callable[..., None]]:
    names = [wanted] if wanted in COMMANDS else COMMANDS
    shared = dict.fromkeys(_ON_THE_FLEET, "fleet") | dict.fromkeys(_ON_VEHICLES, "vehicles")
    modules = {name: shared.get(name, name) for name in names}
    commands = {name: getattr(importlib.import_module(f"boltsight.cli.{each}"), name) for name, each in modules.items()}
    if wanted not in commands:
        from importlib.metadata import entry_points

        commands |= {entry.name: entry.load() for entry in entry_points(group="boltsight.commands")}
    return commands


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("boltsight", version("boltsight"))
        raise typer.Exit


def _boltsight(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find, measure and inspect bolts, and recognise objects, in laser scans."""
