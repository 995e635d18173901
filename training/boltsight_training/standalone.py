"""Commands that run as `python -m`."""

import sys
from collections.abc import Callable

import typer

from boltsight.errors import InputError


def run_alone(*commands: Callable[..., None]) -> None:
    """Run commands without the rest of the command line, as on a machine that only trains."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    for command in commands:
        app.command()(command)
    try:
        app()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
